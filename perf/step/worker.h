/* What each trainer of `gradwire perf step` does when there is one size. */
#ifndef GW_PERF_STEP_WORKER_H
#define GW_PERF_STEP_WORKER_H

#include "perf/step/options.h"

/*
 * Reports the seconds of each timed step as "steps", and what gw_meter_stop() gives as "usage".
 * With a checkpoint, "saving" has those of the steps during the save, and "save" the save's own.
 */
gw_perf_work gw_step_work;

#endif
