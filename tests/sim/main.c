/* The sim command. Jobs run in a child, so that the seed is named however that dies. */
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/random.h"
#include "tests/sim/job.h"
#include "tests/sim/tally.h"

enum { SECONDS_PER_JOB = 60, SECONDS_PER_LARGE_JOB = 600, FULL_BATCH = 1000, EXIT_USAGE = 2 };

typedef struct batch {
    uint64_t first, last;
    bool verbose, large, keep_going;
} batch;

static const char usage[] =
    "usage: sim (--seed N | --seeds A..B | --runs N) [--verbose] [--large] [--keep-going]\n"
    "\n"
    "  --verbose     print every message, fault and log line\n"
    "  --large       1,000 trainers and 64 servers\n"
    "  --keep-going  go on after a seed that fails\n";

static bool read_number(const char *text, const char *then, uint64_t *number)
{
    char *end;
    *number = strtoull(text, &end, 10);
    return end != text && (*then ? strncmp(end, then, strlen(then)) == 0 : !*end);
}

static bool read_option(int option, batch *b)
{
    b->verbose |= option == 'v';
    b->large |= option == 'l';
    b->keep_going |= option == 'k';
    switch (option) {
    case 's':
        return read_number(optarg, "", &b->first) && read_number(optarg, "", &b->last);
    case 'S':
        return read_number(optarg, "..", &b->first) &&
               read_number(strchr(optarg, '.') + 2, "", &b->last);
    case 'r':
        return read_number(optarg, "", &b->last);
    default:
        return option != '?';
    }
}

static bool read_arguments(int argc, char **argv, batch *b)
{
    static const struct option options[] = {{"seed", required_argument, NULL, 's'},
                                            {"seeds", required_argument, NULL, 'S'},
                                            {"runs", required_argument, NULL, 'r'},
                                            {"verbose", no_argument, NULL, 'v'},
                                            {"large", no_argument, NULL, 'l'},
                                            {"keep-going", no_argument, NULL, 'k'},
                                            {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;)
        if (!read_option(option, b))
            return false;
    return optind == argc && b->first <= b->last;
}

static int run_jobs(const batch *b, volatile uint64_t *seed)
{
    uint64_t digest = 0, runs = b->last - *seed + 1;
    for (; *seed <= b->last; ++*seed) {
        alarm(b->large ? SECONDS_PER_LARGE_JOB : SECONDS_PER_JOB);
        digest = gw_mix(digest ^ sim_run_job(*seed, b->large, b->verbose));
    }
    bool thorough = sim_tally_print() || runs < FULL_BATCH;
    printf("%" PRIu64 " runs, digest %016" PRIx64 "\n", runs, digest);
    if (!thorough)
        puts("something was never exercised");
    return !thorough;
}

static bool run_in_child(const batch *b, volatile uint64_t *seed)
{
    int status = 1;
    pid_t child = fork();
    if (!child)
        exit(run_jobs(b, seed));
    if (child < 0 || waitpid(child, &status, 0) < 0)
        perror("sim");
    if (WIFSIGNALED(status))
        printf("VIOLATION: %s\n", strsignal(WTERMSIG(status)));
    if (*seed <= b->last)
        printf("seed %" PRIu64 " failed; replay it with --seed %" PRIu64 " --verbose%s\n", *seed,
               *seed, b->large ? " --large" : "");
    return !status;
}

int main(int argc, char **argv)
{
    batch b = {.first = 1};
    if (!read_arguments(argc, argv, &b)) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    volatile uint64_t *seed =
        mmap(NULL, sizeof *seed, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (seed == MAP_FAILED) {
        perror("sim");
        return 1;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    *seed = b.first;
    bool passed = run_in_child(&b, seed);
    while (b.keep_going && ++*seed <= b.last)
        run_in_child(&b, seed);
    return !passed;
}
