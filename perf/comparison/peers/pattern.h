/* The gradients and the report of a peer in C. ../reference.py has what they must lead to. */
#ifndef GW_PERF_PEERS_PATTERN_H
#define GW_PERF_PEERS_PATTERN_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { PERIOD = 251, HUGE_PAGE = 2 << 20 };

static inline float *new_floats(size_t count, bool huge)
{
    size_t bytes = (count * sizeof(float) + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    float *floats = aligned_alloc(HUGE_PAGE, bytes);
    if (!floats) {
        fputs("out of memory; use a smaller --size\n", stderr);
        exit(1);
    }
    madvise(floats, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    for (size_t i = 0; i < count; i++)
        floats[i] = 0;
    return floats;
}

static inline void fill_gradient(float *gradient, size_t count, int rank)
{
    for (size_t i = 0; i < count; i++)
        gradient[i] = (float)((i + 37 * (size_t)rank) % PERIOD + 1) / 256;
}

static inline bool repeats(const float *values, size_t count, const float *period)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != period[i % PERIOD])
            return false;
    return true;
}

static inline double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* `marks` holds the time before each step, and after the last. */
static inline void report(const double *marks, size_t steps, const float *period, bool uniform)
{
    printf("{\"uniform\": %s, \"seconds\": [", uniform ? "true" : "false");
    for (size_t i = 0; i < steps; i++)
        printf("%s%.9f", i ? ", " : "", marks[i + 1] - marks[i]);
    printf("], \"values\": [");
    for (size_t i = 0; i < PERIOD; i++)
        printf("%s%.9g", i ? ", " : "", period[i]);
    puts("]}");
}

#endif
