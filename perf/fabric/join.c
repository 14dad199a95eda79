#include "perf/fabric/join.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/os/net.h"
#include "server/runtime/job_status.h"

static gw_status connect_as_set(const gw_settings *job, gw_client **client, gw_error *err)
{
    char text[8 * GW_SETTING_TEXT];
    gw_schema_format(&gw_settings_table, job, job->given, text, sizeof text);
    return gw_perf_call(gw_connect(text, client), err);
}

/* Clients that start together would all take the first free rank, so each draws one. */
static bool draw_free_rank(gw_settings *job)
{
    json_t *status;
    gw_error ignored;
    if (gw_job_status_fetch(job, &status, &ignored))
        return false;
    const json_t *trainers = json_object_get(status, "trainers");
    size_t count = json_array_size(trainers), first = gw_mix(gw_clock() + (uint64_t)getpid()) >> 1;
    bool found = false;
    for (size_t i = 0; i < count && !found; i++) {
        job->rank = (first + i) % count;
        found = gw_is_in_state(json_array_get(trainers, job->rank), "absent");
    }
    json_decref(status);
    return found;
}

/*
 * A client whose chosen transport is broken joins over any other, to tell the server why it failed.
 */
static void abort_job(gw_settings job, const gw_error *why)
{
    gw_client *client;
    gw_error ignored;
    if (job.net.transport != GW_TRANSPORT_AUTO &&
        !gw_settings_parse(&job, "transport=auto join_timeout=2s log_level=off", &ignored) &&
        !connect_as_set(&job, &client, &ignored))
        gw_abort(client, why->text);
}

static void explain(const gw_fabric_options *options, const gw_settings *job, gw_error *err)
{
    if (err->status == GW_ERR_TRANSPORT)
        abort_job(*job, err);
    else if (err->status == GW_ERR_TIMEOUT)
        gw_append(err->text, sizeof err->text,
                  "; run 'gradwire perf %s' there first. It listens beyond loopback only with "
                  "GW_TOKEN, the same on both sides, or with --insecure",
                  options->test->name);
}

static gw_status complete_settings(const gw_fabric_options *options, gw_settings *job,
                                   gw_error *err)
{
    gw_logger log = {.level = GW_LOG_WARNING, .who = "perf"};
    gw_address server;
    char address[GW_ADDRESS_BYTES];
    if (gw_address_parse_or(options->host, (uint16_t)options->port, &server, err))
        return err->status;
    gw_address_format(&server, address);
    if (gw_perf_set(job, "coordinator", err, "%s", address) ||
        gw_perf_set(job, "rank", err, "%" PRIu64, job->rank) || gw_settings_finish(job, &log, err))
        return err->status;
    return gw_settings_given(job, "join_timeout") ? GW_OK
                                                  : gw_perf_set(job, "join_timeout", err, "1min");
}

gw_status gw_fabric_join(const gw_fabric_options *options, gw_settings *job, gw_client **client,
                         gw_error *err)
{
    bool any_rank = !gw_settings_given(job, "rank");
    if (complete_settings(options, job, err))
        return err->status;
    fprintf(stderr, "Waiting up to %gs for 'gradwire perf %s' at %s, and any other clients\n",
            gw_seconds(job->job.join_timeout), options->test->name, job->net.coordinator);
    gw_status status = connect_as_set(job, client, err);
    for (int tries = 0; status == GW_ERR_REFUSED && any_rank && tries < GW_FABRIC_MAX_CLIENTS &&
                        draw_free_rank(job);
         tries++)
        status = connect_as_set(job, client, err);
    if (status)
        explain(options, job, err);
    return status;
}
