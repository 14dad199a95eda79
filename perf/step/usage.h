/* What the processes of a job on this machine spend on a run of steps. */
#ifndef GW_PERF_STEP_USAGE_H
#define GW_PERF_STEP_USAGE_H

#include "perf/support/job.h"

/* Seconds so far, summed over the servers. */
typedef struct gw_server_times {
    double wire, accumulate, update; /* by the engines' own clocks */
    double processor;                /* by the kernel's */
} gw_server_times;

typedef struct gw_meter {
    gw_client *client;
    gw_server_times servers;
    gw_time started, processor;
} gw_meter;

/*
 * Starts measuring. Every trainer must call this and gw_meter_stop(). Each of them pauses the job
 * for a heartbeat, until the servers have reported their counters.
 */
gw_status gw_meter_start(gw_meter *meter, gw_error *err);

/*
 * Watches the idle servers for at least `idle`. On rank 0, `*usage` has "breakdown" and "server"
 * as --json prints them; elsewhere it is null.
 */
gw_status gw_meter_stop(gw_meter *meter, uint64_t steps, gw_time idle, json_t **usage,
                        gw_error *err);

#endif
