/*
 * Gradients that vary by rank and index, and the values that they must lead to. They repeat with a
 * prime period, so the reference is small and a misplaced chunk still shows.
 */
#ifndef GW_PERF_PATTERN_H
#define GW_PERF_PATTERN_H

#include "common/spec.h"

void gw_pattern_gradient(gw_dtype dtype, int rank, void *gradient, size_t count);

/* Compares `values`, bit for bit, with the result of `steps` steps from zeros. */
gw_status gw_pattern_verify(gw_dtype dtype, const char *settings, int trainers, uint64_t steps,
                            const void *values, size_t count, gw_error *err);

#endif
