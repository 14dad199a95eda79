/* Summaries of repeated measurements. */
#ifndef GW_PERF_SUPPORT_SPREAD_H
#define GW_PERF_SUPPORT_SPREAD_H

#include <jansson.h>

#include "common/base/status.h"

typedef struct gw_spread {
    size_t count;
    double median, min, max;
} gw_spread;

/* Sorts the samples. With none, everything is 0. */
gw_spread gw_spread_of(double *samples, size_t count);
gw_spread gw_spread_of_array(const json_t *samples);

json_t *gw_spread_json(gw_spread spread);

/* Prints a result for --json, and frees it. */
void gw_perf_print_json(json_t *result);

gw_status gw_perf_save_json(const json_t *result, const char *path, gw_error *err);

#endif
