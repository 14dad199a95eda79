/* Made-up jobs to save, and checks of what comes back, for the checkpoint tests and fuzzers. */
#ifndef GW_TESTS_CHECKPOINT_SUPPORT_H
#define GW_TESTS_CHECKPOINT_SUPPORT_H

#include <dirent.h>
#include <ftw.h>
#include <inttypes.h>
#include <unistd.h>

#include "common/config/options.h"
#include "server/checkpoint/commit.h"
#include "server/checkpoint/directory.h"
#include "server/checkpoint/offline.h"
#include "server/checkpoint/open.h"
#include "server/checkpoint/part.h"
#include "server/checkpoint/part_write.h"
#include "server/checkpoint/read.h"
#include "tests/unit/check.h"

static gw_error err;

#define OK(call) CHECK_THAT((call) == GW_OK, "%s", err.text)

#define REFUSED(call, words)                                                                       \
    do {                                                                                           \
        CHECK((call) == GW_ERR_STORAGE);                                                           \
        CHECK_HAS(err.text, words);                                                                \
    } while (0)

/* ---- Files ---- */

typedef struct path {
    char text[PATH_MAX];
} path;

static inline path in(const char *directory, const char *name)
{
    path joined;
    snprintf(joined.text, sizeof joined.text, "%s/%s", directory, name);
    return joined;
}

static inline int remove_entry(const char *name, const struct stat *info, int kind, struct FTW *at)
{
    (void)info, (void)kind, (void)at;
    return remove(name);
}

static path scratch;

static inline void remove_scratch(void)
{
    nftw(scratch.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Makes `scratch` a new directory, which is removed at exit. */
static inline void make_scratch(void)
{
    char *pattern;
    CHECK(asprintf(&pattern, "%s/gradwire-test-XXXXXX", getenv("TMPDIR") ?: "/tmp") > 0);
    CHECK(mkdtemp(pattern) && realpath(pattern, scratch.text));
    free(pattern);
    atexit(remove_scratch);
}

static inline void enter_scratch(void)
{
    make_scratch();
    CHECK(chdir(scratch.text) == 0);
}

static inline void put_file(const char *name, const void *data, size_t bytes)
{
    unlink(name); /* ext4 flushes a file that is truncated and written again */
    FILE *file = fopen(name, "w");
    CHECK(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

/* The caller frees the contents, which end with an extra 0. */
static inline char *get_file(const char *name, size_t *bytes)
{
    struct stat info;
    FILE *file = fopen(name, "r");
    CHECK_THAT(file && stat(name, &info) == 0, "%s", name);
    *bytes = (size_t)info.st_size;
    char *data = calloc(*bytes + 1, 1);
    CHECK(data && fread(data, 1, *bytes, file) == *bytes && fclose(file) == 0);
    return data;
}

static inline bool exists(const char *name)
{
    struct stat info;
    return lstat(name, &info) == 0;
}

static inline size_t count_entries(const char *directory)
{
    DIR *entries = opendir(directory);
    CHECK(entries);
    size_t count = 0;
    while (readdir(entries))
        count++;
    closedir(entries);
    return count - 2;
}

static inline bool has_checkpoint(const char *directory)
{
    gw_ckpt_latest latest;
    OK(gw_ckpt_find_latest(directory, &latest, &err));
    return *latest.committed;
}

/* ---- The sample job. tests/fixtures/checkpoint-v[13] hold it, so its values must stay. ---- */

enum { SAMPLE_TENSORS = 8, MAX_SERVERS = 128 };

typedef struct sample {
    gw_manifest manifest;
    gw_ckpt_tensor tensors[SAMPLE_TENSORS];
    gw_ckpt_part parts[MAX_SERVERS];
    gw_ckpt_attached attached[2];
    uint32_t salt; /* makes two saves of one step differ */
    /* Whether a server saves a chunk. By default the last server of several has nothing. */
    bool (*owns)(const struct sample *job, uint32_t server, size_t tensor, uint64_t chunk);
    bool (*written)(void *context, const gw_ckpt_chunk *chunk);
} sample;

static inline bool spread(const sample *job, uint32_t server, size_t tensor, uint64_t chunk)
{
    size_t busy = job->manifest.part_count > 1 ? job->manifest.part_count - 1 : 1;
    return (tensor + chunk) % busy == server;
}

static inline void sample_tensors(gw_ckpt_tensor tensors[SAMPLE_TENSORS], uint64_t step)
{
    static const struct {
        gw_spec spec;
        const char *declared, *changed;
    } rows[SAMPLE_TENSORS] = {
        {{"weight", GW_F32, 2, {13, 3}, .options = {0}},
         "rule=adam schedule=cosine steps=100",
         "lr=0.25"},
        {{"half", GW_F16, 1, {17}, .options = {0}}, "rule=adamw amsgrad=true betas=0.8,0.9", ""},
        {{"brain", GW_BF16, 3, {3, 1, 3}, .options = {0}},
         "rule=sgd lr=0.1 momentum=0.9",
         "momentum=0.5"},
        {{"scalar", GW_F32, 0, {0}, .options = {0}}, "rule=adagrad", ""},
        {{"empty", GW_F32, 2, {4, 0}, .options = {0}}, "rule=adam", ""},
        {{"__metadata__", GW_F16, 1, {3}, .options = {0}}, "rule=average nonfinite=pass", ""},
        {{"a \"b\"\\/../\n\x1b[2J \xc3\xa9\xf0\x9f\x99\x82", GW_F32, 1, {8}, .options = {0}},
         "",
         ""},
        {{"index/weight", GW_F32, 1, {9}, .options = {0}}, "rule=sgd lr=1", ""},
    };
    for (size_t i = 0; i < SAMPLE_TENSORS; i++) {
        gw_row_set named = 0;
        tensors[i] = (gw_ckpt_tensor){.spec = rows[i].spec, .step = i % 2 ? step / 2 : step};
        OK(gw_options_parse(rows[i].declared, &tensors[i].spec.options, &err));
        gw_options current = tensors[i].spec.options;
        OK(gw_options_change(rows[i].changed, &current, &named, &err));
        tensors[i].hyper = current.hyper;
    }
}

static inline void sample_init(sample *job, uint64_t step, size_t servers, uint32_t chunk_elements)
{
    *job = (sample){.manifest = {.step = step,
                                 .chunk_elements = chunk_elements,
                                 .trainers = 3,
                                 .tensor_count = SAMPLE_TENSORS,
                                 .part_count = servers,
                                 .attached_count = 2,
                                 .tensors = job->tensors,
                                 .parts = job->parts,
                                 .attached = job->attached},
                    .attached = {{0, 6, "\0\xff\"\n\x80z"}, {2, 0, ""}},
                    .owns = spread};
    sample_tensors(job->tensors, step);
}

static inline uint64_t sample_updates(const sample *job, size_t tensor, uint64_t chunk)
{
    return job->tensors[tensor].step + 1000 * chunk;
}

static inline size_t sample_size(const sample *job, size_t tensor, gw_plane plane)
{
    return gw_dtype_size(gw_plane_dtype(&job->tensors[tensor].spec, plane));
}

/* The caller frees the bytes, which depend on every argument. */
static inline unsigned char *sample_range(const sample *job, size_t tensor, gw_plane plane,
                                          uint64_t first, uint64_t count)
{
    size_t size = sample_size(job, tensor, plane);
    unsigned char *data = malloc(count * size + 1);
    CHECK(data);
    for (uint64_t i = 0; i < count; i++) {
        uint64_t key = (first + i) << 16 | job->salt << 8 | tensor << 4 | plane;
        uint32_t bits = (uint32_t)((key + 1) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
        memcpy(data + i * size, &bits, size);
    }
    return data;
}

static inline gw_ckpt_slice sample_slice(const sample *job, uint32_t server, size_t tensor)
{
    const gw_spec *spec = &job->tensors[tensor].spec;
    uint64_t elements = gw_spec_elements(spec), full = job->manifest.chunk_elements;
    gw_ckpt_chunk *chunks = calloc(elements / full + 1, sizeof *chunks);
    CHECK(chunks);
    size_t count = 0;
    for (uint64_t index = 0; index == 0 || index * full < elements; index++) {
        if (!job->owns(job, server, tensor, index))
            continue;
        uint64_t first = index * full, size = elements - first < full ? elements - first : full;
        gw_ckpt_chunk *chunk = &chunks[count++];
        *chunk = (gw_ckpt_chunk){.index = index, .updates = sample_updates(job, tensor, index)};
        for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
            if (gw_plane_name(spec, plane))
                chunk->planes[plane] = sample_range(job, tensor, plane, first, size);
    }
    return (gw_ckpt_slice){spec, count, chunks};
}

static inline gw_status sample_write(sample *job, const char *draft, uint32_t server)
{
    gw_ckpt_slice slices[SAMPLE_TENSORS];
    size_t count = job->manifest.tensor_count;
    for (size_t i = 0; i < count; i++)
        slices[i] = sample_slice(job, server, i);
    gw_ckpt_job work = {draft,        server, job->manifest.chunk_elements, count, slices,
                        job->written, job};
    gw_status status = gw_ckpt_write_part(&work, &job->parts[server], &err);
    for (size_t i = 0; i < count; i++) {
        for (size_t chunk = 0; chunk < slices[i].chunk_count; chunk++)
            for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
                free((void *)slices[i].chunks[chunk].planes[plane]);
        free((void *)slices[i].chunks);
    }
    return status;
}

/* Everything up to the commit. Returns the draft. */
static inline path sample_draft(sample *job, const char *directory)
{
    path draft;
    OK(gw_ckpt_begin(directory, draft.text, &err));
    for (uint32_t server = 0; server < job->manifest.part_count; server++)
        OK(sample_write(job, draft.text, server));
    return draft;
}

static inline path sample_save(sample *job, const char *directory, uint64_t keep)
{
    path draft = sample_draft(job, directory), saved;
    OK(gw_ckpt_commit(directory, draft.text, &job->manifest, keep, saved.text, &err));
    return saved;
}

static inline void expect_range(const gw_ckpt *ckpt, const sample *job, size_t tensor,
                                gw_plane plane, uint64_t first, uint64_t count)
{
    const gw_ckpt_tensor *found = gw_ckpt_find(ckpt, job->tensors[tensor].spec.name);
    size_t bytes = count * sample_size(job, tensor, plane);
    unsigned char *wanted = sample_range(job, tensor, plane, first, count),
                  *got = malloc(bytes + 1);
    uint64_t updates;
    CHECK(found && got);
    got[bytes] = 0xa5;
    gw_error failure; /* several threads may be here */
    CHECK_THAT(gw_ckpt_read(ckpt, found, plane, first, count, got, &updates, &failure) == GW_OK,
               "%s", failure.text);
    CHECK_THAT(memcmp(got, wanted, bytes) == 0 && got[bytes] == 0xa5,
               "tensor %zu, plane %d, %" PRIu64 " from %" PRIu64, tensor, plane, count, first);
    if (first < gw_spec_elements(&found->spec))
        CHECK(updates == sample_updates(job, tensor, first / job->manifest.chunk_elements));
    free(wanted);
    free(got);
}

static inline void expect_tensor(const gw_ckpt *ckpt, const sample *job, size_t tensor)
{
    const gw_ckpt_tensor *wanted = &job->tensors[tensor];
    const gw_ckpt_tensor *got = &gw_ckpt_manifest(ckpt)->tensors[tensor];
    CHECK(gw_ckpt_find(ckpt, wanted->spec.name) == got);
    CHECK(got->step == wanted->step && got->spec.dtype == wanted->spec.dtype);
    CHECK(got->spec.ndim == wanted->spec.ndim);
    CHECK(memcmp(got->spec.shape, wanted->spec.shape, sizeof got->spec.shape) == 0);
    gw_options a = got->spec.options, b = wanted->spec.options;
    CHECK(gw_options_diff(&a, &b) == 0);
    a.hyper = got->hyper;
    b.hyper = wanted->hyper;
    CHECK(gw_options_diff(&a, &b) == 0);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (gw_plane_name(&wanted->spec, plane))
            expect_range(ckpt, job, tensor, plane, 0, gw_spec_elements(&wanted->spec));
}

/* Opens `where`, and compares all that it holds with the job. */
static inline void expect_sample(const char *where, const sample *job)
{
    gw_ckpt *ckpt;
    OK(gw_ckpt_open(where, &ckpt, &err));
    const gw_manifest *got = gw_ckpt_manifest(ckpt), *wanted = &job->manifest;
    CHECK(!gw_ckpt_is_model(ckpt) && got->step == wanted->step);
    CHECK(got->chunk_elements == wanted->chunk_elements && got->trainers == wanted->trainers);
    CHECK(got->tensor_count == wanted->tensor_count && got->part_count == wanted->part_count);
    CHECK(got->id == wanted->id && got->parent == wanted->parent && got->job == wanted->job);
    CHECK(got->mid_iteration == wanted->mid_iteration);
    CHECK(got->lacks_local_state == wanted->lacks_local_state);
    CHECK(got->attached_count == wanted->attached_count);
    for (size_t i = 0; i < got->attached_count; i++) {
        const gw_ckpt_attached *a = &got->attached[i], *b = &wanted->attached[i];
        CHECK(a->rank == b->rank && a->bytes == b->bytes && !memcmp(a->data, b->data, a->bytes));
    }
    for (size_t i = 0; i < got->tensor_count; i++)
        expect_tensor(ckpt, job, i);
    gw_ckpt_close(ckpt);
}

static inline gw_status open_and_verify(const char *where)
{
    gw_ckpt *ckpt;
    gw_status status = gw_ckpt_open(where, &ckpt, &err);
    if (status == GW_OK)
        status = gw_ckpt_verify(ckpt, &err);
    gw_ckpt_close(ckpt);
    return status;
}

#endif
