/* What the command `gradwire perf step` and its workers share. */
#ifndef GW_PERF_STEP_H
#define GW_PERF_STEP_H

#include "perf/job.h"

typedef struct gw_step_options {
    uint64_t size, tensors, iters, warmup;
    uint32_t rule, dtype;
    char checkpoint[GW_SETTING_TEXT];
    bool iperf3, json, worker;
} gw_step_options;

extern const char *const gw_step_rules[];

/*
 * Reports the seconds of each timed step as "steps". With a checkpoint, "saving" has those of the
 * steps during the save, and "save" the save's own.
 */
gw_perf_work gw_step_work;

#endif
