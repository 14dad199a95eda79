/* Runs the jobs of `gradwire perf step`, and turns what they measured into its result. */
#ifndef GW_PERF_STEP_REPORT_H
#define GW_PERF_STEP_REPORT_H

#include "perf/step/options.h"

/* `*result` is what --json prints. */
gw_status gw_step_measure(const gw_command *command, const gw_step_options *options,
                          const gw_settings *job, json_t **result, gw_error *err);

#endif
