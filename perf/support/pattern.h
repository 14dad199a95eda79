/*
 * Gradients that vary by rank and index, and the values that they must lead to. They repeat with a
 * prime period, so the reference is small and a misplaced chunk still shows.
 */
#ifndef GW_PERF_SUPPORT_PATTERN_H
#define GW_PERF_SUPPORT_PATTERN_H

#include "common/config/spec.h"

enum { GW_PATTERN_PERIOD = 251 };

void gw_pattern_gradient(gw_dtype dtype, int rank, void *gradient, size_t count);

/* What happened to a tensor whose initial values were zeros. */
typedef struct gw_history {
    gw_dtype dtype;
    const char *settings;
    int trainers;
    uint64_t steps;
    bool in_place; /* each step's values were the next one's gradient */
} gw_history;

typedef struct gw_expected {
    gw_dtype dtype, precision; /* they differ if the wire is narrower than the tensor */
    float values[GW_PATTERN_PERIOD];
} gw_expected;

gw_status gw_pattern_expect(const gw_history *history, gw_expected *expected, gw_error *err);

/* Counts the elements that differ in any bit of the precision. `err` describes the first. */
uint64_t gw_pattern_count_wrong(const gw_expected *expected, const void *values, size_t count,
                                gw_error *err);

#endif
