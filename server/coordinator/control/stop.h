/*
 * Ends a job in good order. While its servers are healthy and it has a checkpoint_dir, it first
 * saves what it has trained, whether it has finished, was signalled or has lost a trainer. That
 * decides its outcome. If the outcome is a failure, the grace period of grace.h follows.
 */
#ifndef GW_SERVER_COORDINATOR_CONTROL_STOP_H
#define GW_SERVER_COORDINATOR_CONTROL_STOP_H

#include "common/base/status.h"

typedef struct gw_coordinator gw_coordinator;

/* Ends the job, after a last checkpoint if it can. `status` is GW_OK if the job has finished. */
void gw_job_stop(gw_coordinator *c, gw_status status, const char *cause);

/* See gw_coordinator_signal(). */
void gw_job_signal(gw_coordinator *c, unsigned nth, const char *cause);

#endif
