#include "perf/step/report.h"

#include "common/base/list.h"
#include "perf/step/iperf.h"
#include "perf/step/models.h"
#include "perf/step/sweep.h"
#include "perf/support/spread.h"
#include "server/runtime/job_status.h"

static const int stream_counts[] = {1, 2, 4};

enum { ROUNDS = 3, STREAM_COUNTS = GW_LENGTH(stream_counts) };

typedef struct samples {
    json_t *last;                        /* what the last job reported */
    json_t *steps, *saving, *saves;      /* arrays of seconds */
    double iperf[STREAM_COUNTS][ROUNDS]; /* bits per second */
} samples;

static gw_status run_round(const gw_command *command, const gw_step_options *options,
                           const gw_settings *job, int round, samples *taken, gw_error *err)
{
    json_decref(taken->last);
    taken->last = NULL;
    if (gw_perf_run_job(command, options, job, &taken->last, err))
        return err->status;
    json_array_extend(taken->steps, json_object_get(taken->last, "steps"));
    if (*options->checkpoint) {
        json_array_extend(taken->saving, json_object_get(taken->last, "saving"));
        json_array_append(taken->saves, json_object_get(taken->last, "save"));
    }
    for (size_t i = 0; options->iperf3 && i < STREAM_COUNTS; i++)
        if (gw_iperf_measure(stream_counts[i], &taken->iperf[i][round], err))
            return err->status;
    return GW_OK;
}

static json_t *describe(const gw_step_options *options, const gw_settings *job,
                        const json_t *report)
{
    char settings[GW_STEP_SETTINGS];
    gw_step_settings(options, settings);
    return json_pack(
        "{ss sI sI sI ss ss ss ss sb sb ss*}", "transport", gw_text_at(report, "transport"),
        "servers", (json_int_t)job->job.servers, "trainers", (json_int_t)job->job.trainers,
        "tensors", (json_int_t)options->tensors, "rule", gw_rule_names[options->rule], "dtype",
        gw_dtype_name((gw_dtype)options->dtype), "settings", settings, "memory",
        gw_step_memories[options->memory], "two_phase", options->two_phase, "checked",
        options->check > 0, "model", options->model ? gw_model_names[options->model] : NULL);
}

static json_t *compare_with_iperf(samples *taken, double gbps)
{
    double best = 0;
    int streams = 0;
    for (size_t i = 0; i < STREAM_COUNTS; i++) {
        double rate = gw_spread_of(taken->iperf[i], ROUNDS).median / 1e9;
        if (rate > best) {
            best = rate;
            streams = stream_counts[i];
        }
    }
    return json_pack("{sf si sf}", "gbps", best, "streams", streams, "ratio", gbps / best);
}

static json_t *describe_checkpoint(const samples *taken, gw_spread step)
{
    gw_spread saving = gw_spread_of_array(taken->saving);
    return json_pack("{sf so sf}", "seconds", gw_spread_of_array(taken->saves).median,
                     "step_seconds", gw_spread_json(saving), "slowdown", saving.max / step.median);
}

static void summarize(const gw_step_options *options, const gw_settings *job, samples *taken,
                      json_t *result)
{
    gw_spread step = gw_spread_of_array(taken->steps);
    double size = (double)options->size;
    double gbps = 2 * 8e-9 * size * (double)job->job.trainers / step.median;
    double parameters = size / (double)gw_dtype_size((gw_dtype)options->dtype);
    json_object_set_new(result, "size", json_integer((json_int_t)options->size));
    json_object_set_new(result, "step_seconds", gw_spread_json(step));
    json_object_set_new(result, "payload_gbps", json_real(gbps));
    if (options->breakdown) {
        json_object_update(result, json_object_get(taken->last, "usage"));
        json_t *server = json_object_get(result, "server");
        json_object_set_new(server, "bytes_per_parameter",
                            json_real(gw_number_at(server, "peak_bytes") / parameters));
    }
    if (options->iperf3)
        json_object_set_new(result, "iperf3", compare_with_iperf(taken, gbps));
    if (*options->checkpoint)
        json_object_set_new(result, "checkpoint", describe_checkpoint(taken, step));
}

gw_status gw_step_measure(const gw_command *command, const gw_step_options *options,
                          const gw_settings *job, json_t **result, gw_error *err)
{
    samples taken = {.steps = json_array(), .saving = json_array(), .saves = json_array()};
    gw_status status = GW_OK;
    for (int round = 0; round < (options->iperf3 ? ROUNDS : 1) && !status; round++)
        status = run_round(command, options, job, round, &taken, err);
    if (!status) {
        *result = describe(options, job, taken.last);
        if (options->maxbytes)
            gw_sweep_summarize(json_object_get(taken.last, "sweep"), *result);
        else
            summarize(options, job, &taken, *result);
    }
    json_decref(taken.last);
    json_decref(taken.steps);
    json_decref(taken.saving);
    json_decref(taken.saves);
    return status;
}
