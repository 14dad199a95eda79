#include "perf/kernels/kernels.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/config/options.h"
#include "common/config/rules.h"
#include "perf/support/benchmark.h"
#include "perf/support/spread.h"
#include "server/optim/kernels.h"

enum { CHUNK = 65536, SUMMANDS = 2, MAX_PLANES = 1 + GW_STATE_PLANES, ROUNDS = 15 };

typedef struct request {
    uint64_t size;
    uint32_t kernels;
    char tensor_settings[GW_SETTING_TEXT];
    bool json;
} request;

static const gw_setting rows[] = {
    GW_LONG_OPTION(request, size, SIZE, "64MiB",
                   "Bytes of fp32 parameters, in whole chunks of 256KiB.",
                   .min = CHUNK * sizeof(float), .max = 0x1p36),
    GW_LONG_OPTION(request, kernels, CHOICE, "auto", "auto, scalar, avx2, avx512 or neon.",
                   .choices = gw_kernel_names),
    GW_LONG_OPTION(request, tensor_settings, TEXT, "rule=adam",
                   "The optimizer to time in fp32 and bf16, such as 'rule=rmsprop centered=true'.",
                   .min = 0),
    GW_LONG_OPTION(request, json, BOOL, NULL, "Print JSON.", .min = 0),
};

typedef struct workload {
    char name[GW_SETTING_WORD];
    bool accumulates;
    gw_options options;
    gw_dtype dtype;
    int planes; /* fp32 arrays that are read and written */
} workload;

enum { WORKLOADS = 4 };

typedef struct arrays {
    size_t count;
    size_t mapped;
    float *planes[MAX_PLANES];
    float *gradients[SUMMANDS];
    uint16_t *halves[SUMMANDS];
    uint16_t *published;
} arrays;

typedef struct trial {
    const gw_kernels *kernels;
    const arrays *data;
    const workload *work;
    bool cached; /* every chunk uses the first chunk's gradients */
} trial;

typedef struct result {
    double kernel, stream; /* bytes per second */
} result;

/*
 * Maps and fills the arrays, in huge pages like an engine's store. The gradients are positive
 * because the streaming loop adds them to Adam's squares, which must not go negative.
 */
static bool arrays_create(arrays *data, size_t count)
{
    data->count = count;
    data->mapped =
        count * ((MAX_PLANES + SUMMANDS) * sizeof(float) + (SUMMANDS + 1) * sizeof(uint16_t));
    float *base =
        mmap(NULL, data->mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return false;
    madvise(base, data->mapped, MADV_HUGEPAGE);

    for (size_t i = 0; i < (MAX_PLANES + SUMMANDS) * count; i++)
        base[i] = (float)(i % 251 + 1) / 256;
    for (int i = 0; i < MAX_PLANES; i++)
        data->planes[i] = base + i * count;
    data->published = (uint16_t *)(base + (MAX_PLANES + SUMMANDS) * count);
    for (int i = 0; i < SUMMANDS; i++) {
        data->gradients[i] = base + (MAX_PLANES + i) * count;
        data->halves[i] = data->published + (1 + i) * count;
        gw_kernels_find("auto")->narrow(GW_BF16, data->gradients[i], data->halves[i], count);
    }
    return true;
}

typedef float lanes __attribute__((vector_size(32), may_alias));

#define INLINE static inline __attribute__((always_inline))

INLINE void stream_planes(const trial *test, size_t at, int planes)
{
    const arrays *data = test->data;
    const lanes *a = (const lanes *)(data->gradients[0] + (test->cached ? 0 : at));
    const lanes *b = (const lanes *)(data->gradients[1] + (test->cached ? 0 : at));
    lanes *x = (lanes *)(data->planes[0] + at);
    lanes *y = (lanes *)(data->planes[1] + at);
    lanes *z = (lanes *)(data->planes[2] + at);
    lanes *w = (lanes *)(data->planes[3] + at);
#pragma GCC unroll 4
    for (size_t i = 0; i < CHUNK * sizeof(float) / sizeof(lanes); i++) {
        lanes sum = a[i] + b[i];
        x[i] += sum;
        if (planes > 1)
            y[i] += sum;
        if (planes > 2)
            z[i] += sum;
        if (planes > 3)
            w[i] += sum;
    }
}

/* One loop for each number of planes, so that none has a branch. */
INLINE void stream_chunk(const trial *test, size_t at)
{
    if (test->work->planes == 1)
        stream_planes(test, at, 1);
    else if (test->work->planes == 2)
        stream_planes(test, at, 2);
    else if (test->work->planes == 3)
        stream_planes(test, at, 3);
    else
        stream_planes(test, at, 4);
}

#if defined(__x86_64__)
__attribute__((target("avx"))) static void stream_chunk_avx(const trial *test, size_t at)
{
    stream_chunk(test, at);
}
#endif

static void run_stream(const trial *test, size_t at)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx")) {
        stream_chunk_avx(test, at);
        return;
    }
#endif
    stream_chunk(test, at);
}

static void run_update(const trial *test, const gw_sum *sum, size_t at)
{
    const gw_options *options = &test->work->options;
    /* The weight is no power of two, so the mean takes a real division. */
    gw_update update = {.options = options, .step = 100, .updates = 100, .weight = 3};
    gw_plane master = sum->dtype == GW_F32 ? GW_PLANE_VALUES : GW_PLANE_MASTER;
    update.out[GW_PLANE_VALUES] = test->data->published + at;
    update.out[master] = test->data->planes[0] + at;
    for (int plane = GW_PLANE_STATE0, used = 1; plane < GW_PLANE_COUNT; plane++)
        if (gw_state_in_use(options, plane))
            update.out[plane] = test->data->planes[used++] + at;
    for (int i = 0; i < GW_PLANE_COUNT; i++)
        update.in[i] = update.out[i];
    test->kernels->update(sum, &update);
}

static void run_kernel(const trial *test, size_t at)
{
    const arrays *data = test->data;
    size_t from = test->cached ? 0 : at;
    gw_summand summands[SUMMANDS];
    gw_sum sum = {.count = CHUNK,
                  .dtype = test->work->dtype,
                  .summands = summands,
                  .summand_count = SUMMANDS};
    for (int i = 0; i < SUMMANDS; i++) {
        summands[i] = (gw_summand){data->gradients[i] + from, (float)i + 1};
        if (sum.dtype != GW_F32)
            summands[i].data = data->halves[i] + from;
    }
    if (test->work->accumulates) {
        sum.partial = data->planes[0] + at;
        test->kernels->accumulate(&sum, data->planes[0] + at);
    } else {
        run_update(test, &sum, at);
    }
}

/* Bytes read plus bytes written in one pass. Cached gradients do not count. */
static double bytes_moved(const trial *test, gw_dtype dtype)
{
    size_t each = 2 * (size_t)test->work->planes * sizeof(float);
    if (!test->cached)
        each += SUMMANDS * gw_dtype_size(dtype);
    if (dtype != GW_F32)
        each += gw_dtype_size(dtype);
    return (double)(each * test->data->count);
}

/* Processor time, which leaves out the time that other programs hold the core. */
static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double time_pass(const trial *test, void (*run)(const trial *, size_t))
{
    double start = now();
    for (size_t at = 0; at < test->data->count; at += CHUNK)
        run(test, at);
    return now() - start;
}

static result measure(const trial *test)
{
    double kernel[ROUNDS], stream[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        stream[i] = time_pass(test, run_stream);
        kernel[i] = time_pass(test, run_kernel);
    }
    return (result){bytes_moved(test, test->work->dtype) / gw_spread_of(kernel, ROUNDS).median,
                    bytes_moved(test, GW_F32) / gw_spread_of(stream, ROUNDS).median};
}

static void print_header(const gw_kernels *kernels, size_t size, bool json)
{
    if (json) {
        printf("{\"kernels\": \"%s\", \"size\": %zu, \"results\": [", kernels->name, size);
        return;
    }
    printf("%s kernels, %g MiB of fp32 parameters, median of %d passes\n\n", kernels->name,
           (double)size / (1 << 20), ROUNDS);
    printf("%-14s %-10s %12s %12s %7s\n", "kernel", "gradients", "kernel GB/s", "stream GB/s",
           "ratio");
}

static void print_row(const trial *test, result rates, bool json, bool first)
{
    const char *source = test->cached ? "cache" : "memory";
    double ratio = rates.kernel / rates.stream;
    if (json)
        printf("%s\n  {\"name\": \"%s\", \"gradients\": \"%s\", \"bytes_per_second\": %.0f, "
               "\"stream_bytes_per_second\": %.0f, \"ratio\": %.3f}",
               first ? "" : ",", test->work->name, source, rates.kernel, rates.stream, ratio);
    else
        printf("%-14s %-10s %12.1f %12.1f %6.0f%%\n", test->work->name, source, rates.kernel / 1e9,
               rates.stream / 1e9, 100 * ratio);
}

static void report(const gw_kernels *kernels, const arrays *data, const workload *workloads,
                   bool json)
{
    print_header(kernels, data->count * sizeof(float), json);
    for (int i = 0; i < 2 * WORKLOADS; i++) {
        trial test = {kernels, data, &workloads[i % WORKLOADS], .cached = i >= WORKLOADS};
        print_row(&test, measure(&test), json, i == 0);
    }
    if (json)
        puts("\n]}");
}

static gw_status describe(workload *work, const char *settings, const char *suffix, gw_dtype dtype,
                          gw_error *err)
{
    *work = (workload){.dtype = dtype, .planes = 1};
    if (gw_options_parse(settings, &work->options, err))
        return err->status;
    if (work->options.rule == GW_RULE_AVERAGE)
        return gw_fail(err, GW_ERR_INVALID, "rule=average is no optimizer; name one to time");
    gw_append(work->name, sizeof work->name, "%s%s", gw_rule_names[work->options.rule], suffix);
    for (gw_plane plane = GW_PLANE_STATE0; plane < GW_PLANE_COUNT; plane++)
        work->planes += gw_state_in_use(&work->options, plane) != NULL;
    return GW_OK;
}

static gw_status run_request(const request *asked, gw_error *err)
{
    const char *name = gw_kernel_names[asked->kernels];
    const gw_kernels *kernels = gw_kernels_find(name);
    if (!kernels)
        return gw_fail(err, GW_ERR_INVALID, "this processor cannot run the %s kernels", name);
    workload workloads[WORKLOADS] = {
        {.name = "accumulate", .accumulates = true, .dtype = GW_F32, .planes = 1}};
    if (describe(&workloads[1], asked->tensor_settings, "", GW_F32, err) ||
        describe(&workloads[2], "rule=sgd momentum=0.9", "_momentum", GW_F32, err) ||
        describe(&workloads[3], asked->tensor_settings, "_bf16", GW_BF16, err))
        return err->status;
    arrays data;
    if (!arrays_create(&data, asked->size / sizeof(float) / CHUNK * CHUNK))
        return gw_fail(err, GW_ERR_LIMIT, "cannot allocate %zu bytes: %s; use a smaller --size",
                       data.mapped, gw_errno_text(errno));
    report(kernels, &data, workloads, asked->json);
    munmap(data.planes[0], data.mapped);
    return GW_OK;
}

static int run_command(const gw_command *command, int argc, char **argv)
{
    request asked;
    gw_command_line line = {.options = &asked};
    int status;
    if (!gw_perf_read_flags(command, argc, argv, &line, &status))
        return status;
    gw_error err;
    return run_request(&asked, &err) ? gw_perf_failed(command, &err) : GW_EXIT_OK;
}

const gw_command gw_cmd_perf_kernels = {
    .name = "perf kernels",
    .summary = "time the update kernels",
    .synopses = {{"gradwire perf kernels [OPTIONS]", NULL}},
    .about =
        "Times the server's kernels on one core, beside a plain loop that streams the same\n"
        "arrays. Each sums two gradients, which come from memory or, as in an engine, from the\n"
        "cache. The run allocates 7.5 times --size.",
    .options = {rows, GW_LENGTH(rows)},
    .run = run_command,
};
