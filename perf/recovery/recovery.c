#include "perf/recovery/recovery.h"

#include <inttypes.h>
#include <signal.h>

#include "common/base/list.h"
#include "perf/support/job.h"
#include "perf/support/spread.h"

enum { SILENT, EXIT, DEATHS };
enum { TRAINER, SERVER };
enum { WARMUP = 10 };

static const char *const death_names[] = {"silent", "exit", NULL};
static const char *const victim_names[] = {"trainer", "server", NULL};

typedef struct request {
    uint64_t size, rounds;
    uint32_t death, victim;
    bool json, worker;
} request;

#define ROW(...) GW_LONG_OPTION(request, __VA_ARGS__)

static const gw_setting rows[] = {
    ROW(size, SIZE, "1MiB", "Bytes of fp32 gradient in a step.", .min = 4, .max = 0x1p40),
    ROW(rounds, COUNT, "3", "Deaths of each kind.", .min = 1, .max = 1000),
    ROW(victim, CHOICE, "trainer", "Who dies: a trainer, or with replicas=2 a server.",
        .choices = victim_names),
    ROW(json, BOOL, NULL, "Print JSON.", .min = 0),
    ROW(death, CHOICE, NULL, NULL, .choices = death_names),
    ROW(worker, BOOL, NULL, NULL, .min = 0),
};

typedef struct worker {
    gw_tensor *tensor;
    float *gradient, *values;
    uint64_t count;
} worker;

static gw_status set_up(gw_client *client, worker *w)
{
    size_t bytes = w->count * sizeof(float);
    gw_status status = gw_alloc(client, bytes, (void **)&w->gradient);
    if (!status)
        status = gw_alloc(client, bytes, (void **)&w->values);
    if (!status)
        status = gw_declare(client, "w", GW_F32, 1, &w->count, "rule=average", &w->tensor);
    return status ? status : gw_init(w->tensor, w->values);
}

static gw_status step(const worker *w, float gradient, gw_error *err)
{
    for (size_t i = 0; i < w->count; i++)
        w->gradient[i] = gradient;
    return gw_perf_call(gw_exchange(w->tensor, w->gradient, 1, w->values, NULL), err);
}

/* Each rank pushes its own number, so the mean shows whether exactly the survivors counted. */
static gw_status check_mean(const worker *w, int survivors, gw_error *err)
{
    float mean = (float)(survivors - 1) / 2;
    for (size_t i = 0; i < w->count; i++)
        if (w->values[i] != mean)
            return gw_fail(err, GW_ERR_MISMATCH, "element %zu is %g instead of %g", i, w->values[i],
                           mean);
    return GW_OK;
}

static gw_status strike_server(int number, gw_error *err)
{
    json_t *status;
    if (gw_perf_job_status(&status, err))
        return err->status;
    const json_t *servers = json_object_get(status, "servers");
    const json_t *last = json_array_get(servers, json_array_size(servers) - 1);
    pid_t pid = (pid_t)json_integer_value(json_object_get(last, "pid"));
    json_decref(status);
    return pid > 0 && !kill(pid, number)
               ? GW_OK
               : gw_fail(err, GW_ERR_SYSTEM, "cannot signal the server with pid %d", pid);
}

static gw_status work(gw_client *client, const void *options, json_t *result, gw_error *err)
{
    const request *asked = options;
    int rank = gw_rank(client), survivors = gw_trainers(client) - (asked->victim == TRAINER);
    int number = asked->death == SILENT ? SIGSTOP : SIGKILL;
    worker w = {.count = asked->size / sizeof(float)};
    if (gw_perf_call(set_up(client, &w), err))
        return err->status;

    for (int i = 0; i < WARMUP; i++)
        if (step(&w, -1, err))
            return err->status;
    if (rank == survivors)
        raise(number);
    if (!rank && asked->victim == SERVER && strike_server(number, err))
        return err->status;

    gw_time start = gw_clock();
    if (step(&w, (float)rank, err))
        return err->status;
    json_object_set_new(result, "seconds", json_real(gw_seconds(gw_clock() - start)));
    return check_mean(&w, survivors, err);
}

static gw_status time_deaths(request asked, const gw_settings *job, gw_spread *spread,
                             char transport[128], gw_error *err)
{
    json_t *times = json_array(), *result;
    gw_status status = GW_OK;
    for (uint64_t i = 0; i < asked.rounds; i++) {
        status = gw_perf_run_job(&gw_cmd_perf_recovery, &asked, job, &result, err);
        if (status)
            break;
        json_array_append(times, json_object_get(result, "seconds"));
        snprintf(transport, 128, "%s", json_string_value(json_object_get(result, "transport")));
        json_decref(result);
    }
    *spread = gw_spread_of_array(times);
    json_decref(times);
    return status;
}

static void print_text(uint32_t victim, const gw_settings *job, const char *transport,
                       const gw_spread *spreads)
{
    static const char *const labels[DEATHS] = {"silent death", "exit"};
    printf("One of %" PRIu64 " %ss dies; over %s, with dead_after=%gs\n\n",
           victim == SERVER ? job->job.servers : job->job.trainers, victim_names[victim], transport,
           gw_seconds(job->job.dead_after));
    for (int i = 0; i < DEATHS; i++)
        printf("%-14s next step in %.3f s (median of %zu; min %.3f, max %.3f)\n", labels[i],
               spreads[i].median, spreads[i].count, spreads[i].min, spreads[i].max);
}

static gw_status complete_settings(uint32_t victim, gw_settings *job, gw_error *err)
{
    if (victim == SERVER && job->job.servers < 2)
        return gw_fail(err, GW_ERR_INVALID, "--servers must be at least 2");
    if (victim == SERVER)
        return gw_settings_given(job, "replicas") ? GW_OK
                                                  : gw_settings_parse(job, "replicas=2", err);
    if (job->job.trainers < 2)
        return gw_fail(err, GW_ERR_INVALID, "--trainers must be at least 2");
    if (!gw_settings_given(job, "min_trainers")) {
        char text[48];
        snprintf(text, sizeof text, "min_trainers=%" PRIu64, job->job.trainers - 1);
        return gw_settings_parse(job, text, err);
    }
    if (job->job.min_trainers >= job->job.trainers)
        return gw_fail(err, GW_ERR_INVALID, "--min-trainers must be less than --trainers");
    return GW_OK;
}

static gw_status measure(request asked, gw_settings *job, gw_error *err)
{
    gw_spread spreads[DEATHS];
    char transport[128] = "";
    if (complete_settings(asked.victim, job, err))
        return err->status;
    for (asked.death = 0; asked.death < DEATHS; asked.death++)
        if (time_deaths(asked, job, &spreads[asked.death], transport, err))
            return err->status;
    if (asked.json)
        gw_perf_print_json(json_pack("{ss sf so so}", "transport", transport, "dead_after",
                                     gw_seconds(job->job.dead_after), "silent_seconds",
                                     gw_spread_json(spreads[SILENT]), "exit_seconds",
                                     gw_spread_json(spreads[EXIT])));
    else
        print_text(asked.victim, job, transport, spreads);
    return GW_OK;
}

static int run_command(const gw_command *command, int argc, char **argv)
{
    request asked;
    gw_settings job;
    gw_error err;
    gw_command_line line = {.options = &asked, .settings = &job};
    int status;
    gw_settings_init(&job);
    gw_settings_parse(&job, "servers=2 trainers=3 dead_after=5s log_level=error", &err);
    if (!gw_perf_read_flags(command, argc, argv, &line, &status))
        return status;
    if (asked.worker ? gw_perf_be_worker(work, &asked, &err) : measure(asked, &job, &err))
        return gw_perf_failed(command, &err);
    return GW_EXIT_OK;
}

const gw_command gw_cmd_perf_recovery = {
    .name = "perf recovery",
    .summary = "time how soon survivors resume after a death",
    .synopses = {{"gradwire perf recovery [OPTIONS]", NULL}},
    .about =
        "Runs jobs on this machine in which the last trainer or server dies between two steps,\n"
        "and times the next step. A silent death is a SIGSTOP; an exit is seen by the\n"
        "launcher. Any setting of `gradwire run` is an option too. The defaults are\n"
        "--servers 2 --trainers 3, with --min-trainers one less or --replicas 2.",
    .options = {rows, GW_LENGTH(rows)},
    .runs_a_job = true,
    .run = run_command,
};
