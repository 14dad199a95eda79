/* `gradwire perf step -b ... -e ...`: a sweep of sizes, measured and printed as nccl-tests does. */
#ifndef GW_PERF_STEP_SWEEP_H
#define GW_PERF_STEP_SWEEP_H

#include "perf/step/options.h"

/* What each trainer does. It reports a row for each size as "sweep". */
gw_perf_work gw_sweep_work;

/* Adds the rows and their totals to `result`. */
void gw_sweep_summarize(const json_t *rows, json_t *result);

/* Prints that result as nccl-tests' table. */
void gw_sweep_print(const json_t *result);

#endif
