/* A real job for a benchmark: `gradwire run`, whose trainers are `gradwire perf ... --worker`. */
#ifndef GW_PERF_SUPPORT_JOB_H
#define GW_PERF_SUPPORT_JOB_H

#include <gradwire.h>
#include <jansson.h>

#include "common/base/text.h"
#include "perf/support/benchmark.h"

/* Runs the job to its end. Its workers get `options`, and `*result` is what rank 0 printed. */
gw_status gw_perf_run_job(const gw_command *command, const void *options, const gw_settings *job,
                          json_t **result, gw_error *err);

/*
 * What a worker, that is a trainer of the benchmark's job, does. It adds its figures to `result`.
 */
typedef gw_status gw_perf_work(gw_client *client, const void *options, json_t *result,
                               gw_error *err);

/* Joins the job, works and leaves. Rank 0 prints its result, with "transport" added. */
gw_status gw_perf_be_worker(gw_perf_work *work, const void *options, gw_error *err);

/* The settings in this process's GW_ variables. */
gw_status gw_perf_environment(gw_settings *settings, gw_error *err);

/* In a worker, fetches what `gradwire status --json` would print of its own job. */
gw_status gw_perf_job_status(json_t **status, gw_error *err);

/* Lists the trainers' transports in a job's status: "tcp", or "rdma, tcp" if they differ. */
gw_words gw_perf_transport(const json_t *status);

/* Passes on the outcome of a library call, with its explanation in `err`. */
static inline gw_status gw_perf_call(gw_status status, gw_error *err)
{
    return status ? gw_fail(err, status, "%s", gw_last_error()) : GW_OK;
}

#endif
