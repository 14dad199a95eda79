/*
 * `gradwire perf kernels`: the kernels' bytes per second beside a plain streaming loop's.
 *
 * The loop reads and writes the same arrays in the same chunks, with one addition per array. The
 * two take turns, so that a busy machine slows both alike.
 */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "server/rules/rules.h"
#include "tools/cli/commands.h"

enum { CHUNK = 65536, TERMS = 2, MAX_PLANES = 3, ROUNDS = 15 };

#define MIN_SIZE (CHUNK * sizeof(float))
#define MAX_SIZE ((size_t)64 << 30)

static const char usage[] =
    "usage: gradwire perf kernels [--size BYTES] [--kernels NAME] [--json]\n"
    "\n"
    "Times the server's kernels on one core, beside a plain loop that streams the same arrays.\n"
    "Each sums two gradients, which come from memory or, as in an engine, from the cache.\n"
    "\n"
    "  --size BYTES    fp32 parameters, from 256KiB to 64GiB, rounded down to a multiple of\n"
    "                  256KiB (default 64MiB); the run allocates 6.5 times as much\n"
    "  --kernels NAME  auto (default), scalar, avx2, avx512 or neon\n"
    "  --json          print JSON\n";

typedef struct request {
    size_t size;
    const gw_kernels *kernels;
    bool json;
    bool help;
} request;

typedef struct workload {
    const char *name;
    bool accumulates;
    gw_rule rule;
    gw_dtype dtype;
    int planes; /* fp32 arrays that are read and written */
} workload;

static const workload workloads[] = {
    {.name = "accumulate", .accumulates = true, .dtype = GW_F32, .planes = 1},
    {.name = "adam", .rule = GW_RULE_ADAM, .dtype = GW_F32, .planes = 3},
    {.name = "sgd_momentum", .rule = GW_RULE_SGD, .dtype = GW_F32, .planes = 2},
    {.name = "adam_bf16", .rule = GW_RULE_ADAM, .dtype = GW_BF16, .planes = 3},
};

enum { WORKLOADS = sizeof workloads / sizeof *workloads };

typedef struct arrays {
    size_t count;
    size_t mapped;
    float *planes[MAX_PLANES];
    float *gradients[TERMS];
    uint16_t *halves[TERMS];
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

/* Huge pages, like an engine's store. Positive gradients keep Adam's squares valid for the loop. */
static bool arrays_create(arrays *data, size_t count)
{
    data->count = count;
    data->mapped = count * ((MAX_PLANES + TERMS) * sizeof(float) + (TERMS + 1) * sizeof(uint16_t));
    float *base =
        mmap(NULL, data->mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return false;
    madvise(base, data->mapped, MADV_HUGEPAGE);

    for (size_t i = 0; i < (MAX_PLANES + TERMS) * count; i++)
        base[i] = (float)(i % 251 + 1) / 256;
    for (int i = 0; i < MAX_PLANES; i++)
        data->planes[i] = base + i * count;
    data->published = (uint16_t *)(base + (MAX_PLANES + TERMS) * count);
    for (int i = 0; i < TERMS; i++) {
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
#pragma GCC unroll 4
    for (size_t i = 0; i < CHUNK * sizeof(float) / sizeof(lanes); i++) {
        lanes sum = a[i] + b[i];
        x[i] += sum;
        if (planes > 1)
            y[i] += sum;
        if (planes > 2)
            z[i] += sum;
    }
}

/* One loop for each number of planes, so that none has a branch. */
INLINE void stream_chunk(const trial *test, size_t at)
{
    if (test->work->planes == 1)
        stream_planes(test, at, 1);
    else if (test->work->planes == 2)
        stream_planes(test, at, 2);
    else
        stream_planes(test, at, 3);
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
    gw_options options = {
        .rule = test->work->rule,
        .hyper = {.lr = 1e-3, .momentum = 0.9, .betas = {0.9, 0.999}, .eps = 1e-8},
    };
    /* The weight is no power of two, so the mean takes a real division. */
    gw_update update = {.options = &options, .step = 100, .updates = 100, .weight = 3};
    gw_plane master = sum->dtype == GW_F32 ? GW_PLANE_VALUES : GW_PLANE_MASTER;
    update.out[GW_PLANE_VALUES] = test->data->published + at;
    update.out[master] = test->data->planes[0] + at;
    for (int i = 1; i < test->work->planes; i++)
        update.out[GW_PLANE_STATE0 + i - 1] = test->data->planes[i] + at;
    for (int i = 0; i < GW_PLANE_COUNT; i++)
        update.in[i] = update.out[i];
    test->kernels->update(sum, &update);
}

static void run_kernel(const trial *test, size_t at)
{
    const arrays *data = test->data;
    size_t from = test->cached ? 0 : at;
    gw_term terms[TERMS];
    gw_sum sum = {.count = CHUNK, .dtype = test->work->dtype, .terms = terms, .term_count = TERMS};
    for (int i = 0; i < TERMS; i++) {
        terms[i] = (gw_term){data->gradients[i] + from, (float)i + 1};
        if (sum.dtype != GW_F32)
            terms[i].data = data->halves[i] + from;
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
        each += TERMS * gw_dtype_size(dtype);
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

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(double times[ROUNDS])
{
    qsort(times, ROUNDS, sizeof *times, compare_doubles);
    return times[ROUNDS / 2];
}

static result measure(const trial *test)
{
    double kernel[ROUNDS], stream[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        stream[i] = time_pass(test, run_stream);
        kernel[i] = time_pass(test, run_kernel);
    }
    return (result){bytes_moved(test, test->work->dtype) / median(kernel),
                    bytes_moved(test, GW_F32) / median(stream)};
}

static void print_header(const request *asked)
{
    if (asked->json) {
        printf("{\"kernels\": \"%s\", \"size\": %zu, \"results\": [", asked->kernels->name,
               asked->size);
        return;
    }
    printf("%s kernels, %g MiB of fp32 parameters, median of %d passes\n\n", asked->kernels->name,
           (double)asked->size / (1 << 20), ROUNDS);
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

static void report(const request *asked, const arrays *data)
{
    print_header(asked);
    for (int i = 0; i < 2 * WORKLOADS; i++) {
        trial test = {asked->kernels, data, &workloads[i % WORKLOADS], .cached = i >= WORKLOADS};
        print_row(&test, measure(&test), asked->json, i == 0);
    }
    if (asked->json)
        puts("\n]}");
}

static bool parse_size(const char *text, size_t *size)
{
    static const char *const units[][2] = {{"", "B"}, {"K", "KiB"}, {"M", "MiB"}, {"G", "GiB"}};
    char *unit;
    unsigned long long number = strtoull(text, &unit, 10);
    for (int i = 0; i < 4; i++) {
        if (strcmp(unit, units[i][0]) != 0 && strcmp(unit, units[i][1]) != 0)
            continue;
        *size = (number << 10 * i) / MIN_SIZE * MIN_SIZE;
        return number <= MAX_SIZE >> 10 * i && *size >= MIN_SIZE;
    }
    return false;
}

static bool refuse(const char *problem, const char *text)
{
    fprintf(stderr, "gradwire perf kernels: %s '%s'; see --help\n", problem, text);
    return false;
}

static bool parse_option(int option, const char *word, request *asked)
{
    switch (option) {
    case 's':
        return parse_size(optarg, &asked->size) ||
               refuse("--size must be from 256KiB to 64GiB, not", optarg);
    case 'k':
        asked->kernels = gw_kernels_find(optarg);
        return asked->kernels || refuse("this processor runs no kernels named", optarg);
    case 'j':
        asked->json = true;
        return true;
    case 'h':
        asked->help = true;
        return true;
    default:
        return refuse(option == ':' ? "no value for" : "unknown option", word);
    }
}

static bool parse_arguments(int argc, char **argv, request *asked)
{
    static const struct option options[] = {
        {"size", required_argument, NULL, 's'},
        {"kernels", required_argument, NULL, 'k'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    optind = 0;
    for (int word = 1, option; (option = getopt_long(argc, argv, "+:h", options, NULL)) != -1;
         word = optind)
        if (!parse_option(option, argv[word], asked))
            return false;
    return optind == argc || refuse("unexpected argument", argv[optind]);
}

int gw_cmd_perf_kernels(int argc, char **argv)
{
    request asked = {.size = 64 << 20, .kernels = gw_kernels_find("auto")};
    if (!parse_arguments(argc, argv, &asked))
        return GW_EXIT_USAGE;
    if (asked.help) {
        fputs(usage, stdout);
        return GW_EXIT_OK;
    }

    arrays data;
    if (!arrays_create(&data, asked.size / sizeof(float))) {
        fprintf(stderr,
                "gradwire perf kernels: cannot allocate %zu bytes: %s; use a smaller --size\n",
                data.mapped, strerror(errno));
        return GW_EXIT_FAILED;
    }
    report(&asked, &data);
    munmap(data.planes[0], data.mapped);
    return GW_EXIT_OK;
}
