#include "perf/step/usage.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "perf/step/breakdown.h"
#include "server/runtime/job_status.h"

static double processor_seconds(const json_t *servers)
{
    double seconds = 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        clockid_t clock;
        if (!clock_getcpuclockid((pid_t)gw_number_at(json_array_get(servers, i), "pid"), &clock))
            seconds += gw_seconds(gw_clock_of(clock));
    }
    return seconds;
}

/* The kernel counts reserved huge pages apart from the resident set. */
static double peak_bytes(const json_t *servers)
{
    double kib = 0;
    for (size_t i = 0; i < json_array_size(servers); i++) {
        char line[256];
        snprintf(line, sizeof line, "/proc/%.0f/status",
                 gw_number_at(json_array_get(servers, i), "pid"));
        FILE *file = fopen(line, "re");
        while (file && fgets(line, sizeof line, file))
            if (strncmp(line, "VmHWM:", 6) == 0 || strncmp(line, "HugetlbPages:", 13) == 0)
                kib += strtod(strchr(line, ':') + 1, NULL);
        if (file)
            fclose(file);
    }
    return 1024 * kib;
}

static double total(const json_t *servers, const char *key)
{
    double sum = 0;
    for (size_t i = 0; i < json_array_size(servers); i++)
        sum += gw_number_at(json_array_get(servers, i), key);
    return sum;
}

static gw_status ask_servers(json_t **servers, gw_error *err)
{
    json_t *status = NULL;
    if (gw_perf_job_status(&status, err))
        return err->status;
    *servers = json_incref(json_object_get(status, "servers"));
    json_decref(status);
    return GW_OK;
}

static gw_server_times times_of(const json_t *servers)
{
    return (gw_server_times){total(servers, "wire_seconds"), total(servers, "accumulate_seconds"),
                             total(servers, "update_seconds"), processor_seconds(servers)};
}

/* Sleeps until every server has sent a heartbeat. The environment has the job's dead_after. */
static gw_status await_reports(gw_time at_least, gw_error *err)
{
    gw_settings settings;
    if (gw_perf_environment(&settings, err))
        return err->status;
    gw_sleep(GW_MAX(at_least, gw_heartbeat_interval(&settings) + 2 * GW_TICK));
    return GW_OK;
}

gw_status gw_meter_start(gw_meter *meter, gw_error *err)
{
    json_t *servers = NULL;
    if (gw_rank(meter->client) == 0) {
        if (await_reports(0, err) || ask_servers(&servers, err))
            return err->status;
        meter->servers = times_of(servers);
        json_decref(servers);
    }
    if (gw_perf_call(gw_barrier(meter->client), err))
        return err->status;
    meter->processor = gw_clock_of(CLOCK_PROCESS_CPUTIME_ID);
    meter->started = gw_clock();
    return GW_OK;
}

static double usable_cpus(void)
{
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) ? CPU_SETSIZE : CPU_COUNT(&cpus);
}

static gw_status describe(const gw_meter *meter, gw_costs costs, gw_time idle, json_t **usage,
                          gw_error *err)
{
    json_t *servers = NULL;
    if (ask_servers(&servers, err))
        return err->status;
    costs.servers = processor_seconds(servers) - meter->servers.processor;
    gw_sleep(GW_TICK); /* for the engines to stop spinning */
    gw_time start = gw_clock();
    double before = processor_seconds(servers);
    gw_status status = await_reports(idle, err);
    double share = (processor_seconds(servers) - before) / gw_seconds(gw_clock() - start) /
                   (double)json_array_size(servers);
    json_decref(servers);
    if (status || ask_servers(&servers, err))
        return err->status;

    gw_server_times now = times_of(servers);
    costs.wire = now.wire - meter->servers.wire;
    costs.accumulate = now.accumulate - meter->servers.accumulate;
    costs.update = now.update - meter->servers.update;
    costs.engine_count = total(servers, "engines");
    *usage = json_pack("{so s{sI sf}}", "breakdown", gw_breakdown(&costs), "server", "peak_bytes",
                       (json_int_t)peak_bytes(servers), "idle_cpu_share", share);
    json_decref(servers);
    return GW_OK;
}

gw_status gw_meter_stop(gw_meter *meter, uint64_t steps, gw_time idle, json_t **usage,
                        gw_error *err)
{
    gw_costs costs = {.steps = (double)steps,
                      .elapsed = gw_seconds(gw_clock() - meter->started),
                      .trainers =
                          gw_seconds(gw_clock_of(CLOCK_PROCESS_CPUTIME_ID) - meter->processor),
                      .trainer_count = gw_trainers(meter->client),
                      .cpu_count = usable_cpus()};
    *usage = json_null();
    if (gw_perf_call(gw_all_reduce(meter->client, &costs.trainers, 1, GW_REDUCE_SUM), err) ||
        (gw_rank(meter->client) == 0 && describe(meter, costs, idle, usage, err)))
        return err->status;
    return gw_perf_call(gw_barrier(meter->client), err);
}
