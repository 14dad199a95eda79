/* Saving is atomic, the newest is the last committed, and pruning takes only its own. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/unit/checkpoint_support.h"

static void the_newest_is_the_last_committed(void)
{
    static const struct {
        uint64_t step;
        const char *name;
    } saves[] = {{10, "step-0000000010"},   {20, "step-0000000020"},
                 {20, "step-0000000020.1"}, {10, "step-0000000010.2"},
                 {15, "step-0000000015.2"}, {12345678901, "step-12345678901.2"}};
    CHECK(!gw_ckpt_exists("order/deep"));
    for (uint32_t i = 0; i < sizeof saves / sizeof *saves; i++) {
        sample job;
        sample_init(&job, saves[i].step, 2, 8);
        job.salt = i;
        path saved = sample_save(&job, "order/deep/", 0);
        CHECK(strcmp(saved.text, in(in(scratch.text, "order/deep").text, saves[i].name).text) == 0);
        CHECK(gw_ckpt_exists("order/deep") && count_entries("order/deep") == i + 1);
        expect_sample("order/deep", &job);
    }
    CHECK(!gw_ckpt_exists("order"));
    REFUSED(open_and_verify("order"), "holds no checkpoint");
}

static void pruning_follows_the_order_of_commits(void)
{
    sample job;
    for (uint64_t step = 12; step > 0; step--) {
        sample_init(&job, step, 1, 8);
        sample_save(&job, "falling", 2);
    }
    CHECK(count_entries("falling") == 2 && exists("falling/step-0000000002.10"));
    expect_sample("falling", &job);
}

static void pruning_leaves_what_others_wrote(void)
{
    sample job;
    sample_init(&job, 3, 2, 8);
    path elsewhere = sample_save(&job, "elsewhere", 0);
    sample_save(&job, "shared", 0);
    put_file("shared/step-0000000003/model.safetensors", "mine", 4);
    put_file("shared/notes", "mine", 4);
    CHECK(mkdir("shared/step-0000000001", 0777) == 0);
    put_file("shared/step-0000000001/manifest.json", "{}", 2);
    put_file("shared/step-0000000001/engine-00000.safetensors", "mine", 4);
    CHECK(symlink(elsewhere.text, "shared/step-0000000002") == 0);
    CHECK(symlink(elsewhere.text, "shared/.gradwire-staging-link") == 0);

    job.manifest.step = 4;
    sample_save(&job, "shared", 1);
    CHECK(count_entries("shared") == 6 && count_entries("shared/step-0000000001") == 2);
    CHECK(count_entries("shared/step-0000000003") == 1);
    CHECK(exists("shared/step-0000000003/model.safetensors"));
    gw_ckpt_discard(elsewhere.text);
    OK(open_and_verify(elsewhere.text));
}

/* Saves step 1 in `directory`, and prepares `next` for step 2. */
static void begin_second_save(const char *directory, sample *first, sample *next, path *staging)
{
    sample_init(first, 1, 2, 8);
    sample_save(first, directory, 1);
    sample_init(next, 2, 2, 8);
    next->salt = 1;
    OK(gw_ckpt_begin(directory, staging->text, &err));
}

static bool die(void *context, const gw_ckpt_chunk *chunk)
{
    (void)context;
    return chunk->index < 2 || raise(SIGKILL) == 0;
}

static void a_killed_writer_harms_nothing(void)
{
    sample first, next;
    path staging, saved;
    begin_second_save("killed", &first, &next, &staging);
    pid_t child = fork();
    if (child == 0) {
        next.written = die;
        _exit(sample_write(&next, staging.text, 0));
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    REFUSED(gw_ckpt_commit("killed", staging.text, &next.manifest, (gw_retention){.keep = 1},
                           saved.text, &err),
            "engine-00000.safetensors");
    expect_sample("killed", &first);

    sample_save(&next, "killed", 1);
    CHECK(count_entries("killed") == 1);
    expect_sample("killed", &next);
    REFUSED(sample_write(&next, staging.text, 1), "must share the checkpoint directory");
}

static void limit_files(rlim_t bytes)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

static bool fill_disk(void *context, const gw_ckpt_chunk *chunk)
{
    (void)context, (void)chunk;
    limit_files(100);
    return true;
}

static void a_full_disk_harms_nothing(void)
{
    sample first, next;
    path staging, saved;
    begin_second_save("full", &first, &next, &staging);
    limit_files(100); /* SIGXFSZ would end the test */
    REFUSED(sample_write(&next, staging.text, 0), "engine-00000.safetensors: File too large");

    limit_files(RLIM_INFINITY);
    signal(SIGXFSZ, SIG_IGN);
    next.written = fill_disk;
    REFUSED(sample_write(&next, staging.text, 0), "engine-00000.safetensors: File too large");
    CHECK(count_entries(staging.text) == 0);

    limit_files(RLIM_INFINITY);
    next.written = NULL;
    OK(sample_write(&next, staging.text, 0));
    OK(sample_write(&next, staging.text, 1));
    limit_files(100);
    REFUSED(gw_ckpt_commit("full", staging.text, &next.manifest, (gw_retention){.keep = 1},
                           saved.text, &err),
            "manifest.json: File too large");
    limit_files(RLIM_INFINITY);
    gw_ckpt_discard(staging.text);
    CHECK(count_entries("full") == 1);
    expect_sample("full", &first);
}

static size_t released, release_limit;

/* Spoils the chunk, as the next update would. */
static bool release(void *context, const gw_ckpt_chunk *chunk)
{
    (void)context;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (chunk->planes[plane])
            *(unsigned char *)chunk->planes[plane] ^= 0xff;
    return ++released < release_limit;
}

static void each_chunk_is_released_once_and_then_left_alone(void)
{
    enum { CHUNKS = 5 + 3 + 2 + 1 + 1 + 1 + 1 + 2 };
    sample job;
    sample_init(&job, 1, 1, 8);
    job.written = release;
    release_limit = SIZE_MAX;
    expect_sample(sample_save(&job, "released", 0).text, &job);
    CHECK(released == CHUNKS);

    path staging;
    OK(gw_ckpt_begin("released", staging.text, &err));
    released = 0;
    release_limit = 3;
    REFUSED(sample_write(&job, staging.text, 0), "cancelled");
    CHECK(released == 3 && count_entries(staging.text) == 0);
}

static void an_unusable_directory_is_named(void)
{
    path staging;
    put_file("plain", "", 0);
    REFUSED(gw_ckpt_begin("plain/below", staging.text, &err), "plain: Not a directory");
    REFUSED(gw_ckpt_begin("", staging.text, &err), "empty");
}

int main(void)
{
    enter_scratch();
    the_newest_is_the_last_committed();
    pruning_follows_the_order_of_commits();
    pruning_leaves_what_others_wrote();
    a_killed_writer_harms_nothing();
    a_full_disk_harms_nothing();
    each_chunk_is_released_once_and_then_left_alone();
    an_unusable_directory_is_named();
    return 0;
}
