/* What is saved comes back, in any pieces, and so do the committed samples. */
#include <pthread.h>
#include <sys/resource.h>

#include "server/checkpoint/manifest_read.h"
#include "server/checkpoint/open.h"
#include "server/checkpoint/read.h"
#include "tests/unit/checkpoint_support.h"

static void version_1_stays_readable(void)
{
    sample job;
    sample_init(&job, 7, 3, 8);
    expect_sample(GW_FIXTURES "/checkpoint-v1", &job);
}

/* Some tensors are further than the checkpoint's step. */
static void sample_with_descent(sample *job)
{
    sample_init(job, 7, 3, 8);
    job->manifest.step = 3;
    job->manifest.id = UINT64_C(0xfedcba9876543211);
    job->manifest.parent = 5;
    job->manifest.job = UINT64_C(0x0123456789abcdef);
    job->manifest.mid_iteration = true;
}

static void version_3_stays_readable(void)
{
    sample job;
    sample_with_descent(&job);
    expect_sample(sample_save(&job, "descent", 0).text, &job);
    expect_sample(GW_FIXTURES "/checkpoint-v3", &job);
    job.manifest.lacks_local_state = true;
    expect_sample(sample_save(&job, "lacking", 0).text, &job);
}

static void rewrite(const char *name, const char *text, const char *mark, const char *line_end)
{
    FILE *file = fopen(name, "w");
    CHECK(file);
    fputs(mark, file);
    for (; *text; text++)
        fputs(*text == '\n' ? line_end : (char[]){*text, '\0'}, file);
    CHECK(fclose(file) == 0);
}

static void line_ends_and_a_byte_order_mark_do_not_matter(void)
{
    static const char *const marks[] = {"", "\xef\xbb\xbf"}, *const ends[] = {"\n", "\r\n", "\r"};
    sample job;
    sample_with_descent(&job);
    path saved = sample_save(&job, "text", 0), manifest = in(saved.text, GW_MANIFEST_NAME);
    size_t bytes;
    char *text = get_file(manifest.text, &bytes);
    for (size_t i = 0; i < 6; i++) {
        gw_manifest head;
        rewrite(manifest.text, text, marks[i % 2], ends[i / 2]);
        expect_sample(saved.text, &job);
        CHECK(gw_manifest_peek(manifest.text, &head) && head.mid_iteration);
        CHECK(head.id == job.manifest.id && head.parent == 5 && head.job == job.manifest.job);
    }
    free(text);
    put_file(manifest.text, "\xff\xfe{\0\n\0", 6);
    REFUSED(open_and_verify(saved.text), "converted to UTF-16");
}

static void every_layout_comes_back(void)
{
    static const uint32_t chunk_sizes[] = {1, 8, 39, 65536};
    for (size_t servers = 1; servers <= 4; servers++)
        for (size_t i = 0; i < sizeof chunk_sizes / sizeof *chunk_sizes; i++) {
            sample job;
            sample_init(&job, UINT64_C(1) << 60, servers, chunk_sizes[i]);
            expect_sample(sample_save(&job, "layouts", 1).text, &job);
        }
}

static void a_job_may_have_no_tensors(void)
{
    sample job;
    sample_init(&job, 0, 2, 8);
    job.manifest.tensor_count = job.manifest.attached_count = 0;
    expect_sample(sample_save(&job, "nothing", 0).text, &job);
}

static void the_longest_name_and_attachment_come_back(void)
{
    static char name[GW_MAX_NAME + 1], attached[GW_MAX_ATTACHED];
    memset(name, '\x01', GW_MAX_NAME);
    for (size_t i = 0; i < sizeof attached; i++)
        attached[i] = (char)(i * 7);
    sample job;
    sample_init(&job, 1, 2, 8);
    job.tensors[1].spec.name = name;
    job.attached[1] = (gw_ckpt_attached){1, sizeof attached, attached};
    expect_sample(sample_save(&job, "longest", 0).text, &job);
}

typedef struct opened {
    sample job;
    gw_ckpt *ckpt;
} opened;

static void *read_every_range(void *context)
{
    const opened *both = context;
    for (size_t tensor = 0; tensor < 2; tensor++) {
        uint64_t elements = gw_spec_elements(&both->job.tensors[tensor].spec);
        for (uint64_t first = 0; first <= elements; first++)
            for (uint64_t count = 0; count <= elements - first; count++) {
                expect_range(both->ckpt, &both->job, tensor, GW_PLANE_VALUES, first, count);
                expect_range(both->ckpt, &both->job, tensor, GW_PLANE_STATE1, first, count);
            }
    }
    return NULL;
}

static void threads_read_any_range(void)
{
    opened both;
    sample_init(&both.job, 5, 4, 8);
    OK(gw_ckpt_open(sample_save(&both.job, "ranges", 0).text, &both.ckpt, &err));
    pthread_t other;
    CHECK(pthread_create(&other, NULL, read_every_range, &both) == 0);
    read_every_range(&both);
    CHECK(pthread_join(other, NULL) == 0);

    const gw_ckpt_tensor *weight = gw_ckpt_find(both.ckpt, "weight");
    float out[2];
    CHECK(gw_ckpt_read(both.ckpt, weight, GW_PLANE_VALUES, 38, 2, out, NULL, &err) ==
          GW_ERR_INVALID);
    CHECK(gw_ckpt_read(both.ckpt, weight, GW_PLANE_MASTER, 0, 1, out, NULL, &err) ==
          GW_ERR_INVALID);
    CHECK(!gw_ckpt_find(both.ckpt, "weigh"));
    gw_ckpt_close(both.ckpt);
}

/* One file spans writeback windows, and a chunk is longer than the reader's scratch buffer. */
static void a_large_tensor_comes_back(void)
{
    sample job;
    sample_init(&job, 5, 1, 300000);
    job.tensors[0].spec.shape[0] = 1000001;
    expect_sample(sample_save(&job, "large", 0).text, &job);
    gw_ckpt *ckpt;
    OK(gw_ckpt_open("large", &ckpt, &err));
    expect_range(ckpt, &job, 0, GW_PLANE_STATE0, 450000, 3);
    expect_range(ckpt, &job, 0, GW_PLANE_VALUES, 299999, 600002);
    gw_ckpt_close(ckpt);
}

static void an_index_may_have_many_rows(void)
{
    sample job;
    sample_init(&job, 5, 3, 2);
    job.tensors[0].spec.shape[0] = 701;
    expect_sample(sample_save(&job, "rows", 0).text, &job);
}

static void many_parts_need_few_descriptors(void)
{
    struct rlimit before, few;
    CHECK(getrlimit(RLIMIT_NOFILE, &before) == 0);
    few = (struct rlimit){count_entries("/proc/self/fd") + 16, before.rlim_max};
    CHECK(setrlimit(RLIMIT_NOFILE, &few) == 0);
    sample job;
    sample_init(&job, 5, 100, 1);
    job.tensors[0].spec.shape[0] = 50;
    expect_sample(sample_save(&job, "many", 0).text, &job);
    CHECK(setrlimit(RLIMIT_NOFILE, &before) == 0);
}

int main(void)
{
    enter_scratch();
    version_1_stays_readable();
    version_3_stays_readable();
    line_ends_and_a_byte_order_mark_do_not_matter();
    every_layout_comes_back();
    a_job_may_have_no_tensors();
    the_longest_name_and_attachment_come_back();
    threads_read_any_range();
    a_large_tensor_comes_back();
    an_index_may_have_many_rows();
    many_parts_need_few_descriptors();
    return 0;
}
