/* `gradwire perf step`: times whole synchronous steps of a real job on this machine. */
#include "perf/step.h"

#include <inttypes.h>

#include "common/list.h"
#include "common/spec.h"
#include "common/text.h"
#include "perf/iperf.h"
#include "perf/spread.h"
#include "tools/cli/commands.h"

const char *const gw_step_rules[] = {"sgd", "adam", "adamw", "adagrad", "average", NULL};
static const char *const dtypes[] = {"fp32", "fp16", "bf16", NULL};
static const int stream_counts[] = {1, 2, 4};

enum { ROUNDS = 3, STREAM_COUNTS = GW_LENGTH(stream_counts) };

#define ROW(...) GW_PERF_ROW(gw_step_options, __VA_ARGS__)

static const gw_setting rows[] = {
    ROW(size, SIZE, "64MiB", "Bytes of gradient that each trainer pushes in a step.", .min = 4,
        .max = 0x1p40),
    ROW(tensors, COUNT, "1", "How many tensors share those bytes.", .min = 1, .max = 100000),
    ROW(rule, CHOICE, "adam", "sgd, adam, adamw, adagrad or average.", .choices = gw_step_rules),
    ROW(dtype, CHOICE, "fp32", "fp32, fp16 or bf16.", .choices = dtypes),
    ROW(iters, COUNT, "20", "Timed steps.", .min = 1, .max = 1e6),
    ROW(warmup, COUNT, "3", "Steps before the timed ones.", .max = 1e6),
    ROW(checkpoint, TEXT, NULL, "Afterwards, time steps while a save to this directory runs.",
        .min = 0),
    ROW(iperf3, BOOL, NULL, "Take three turns with iperf3 on loopback, and compare the rates.",
        .min = 0),
    ROW(json, BOOL, NULL, "Print JSON.", .min = 0),
    ROW(worker, BOOL, NULL, NULL, .min = 0),
};

static const gw_perf_command command = {
    "step",
    "Runs a job on this machine, times its steps and checks the values that they give. The\n"
    "payload is what all trainers push and pull. Any setting of `gradwire run` is an option too;\n"
    "the defaults are --servers 1 --trainers 2.",
    {rows, GW_LENGTH(rows)}};

typedef struct samples {
    char transport[128];
    json_t *steps, *saving, *saves;      /* arrays of seconds */
    double iperf[STREAM_COUNTS][ROUNDS]; /* bits per second */
} samples;

typedef struct figures {
    const char *transport;
    gw_spread step, saving, save;
    double gbps, iperf_gbps;
    int iperf_streams;
} figures;

static gw_status run_round(const gw_step_options *options, const gw_settings *job, int round,
                           samples *taken, gw_error *err)
{
    json_t *result;
    if (gw_perf_run_job(&command, options, job, &result, err))
        return err->status;
    snprintf(taken->transport, sizeof taken->transport, "%s",
             json_string_value(json_object_get(result, "transport")));
    json_array_extend(taken->steps, json_object_get(result, "steps"));
    if (*options->checkpoint) {
        json_array_extend(taken->saving, json_object_get(result, "saving"));
        json_array_append(taken->saves, json_object_get(result, "save"));
    }
    json_decref(result);
    for (size_t i = 0; options->iperf3 && i < STREAM_COUNTS; i++)
        if (gw_iperf_measure(stream_counts[i], &taken->iperf[i][round], err))
            return err->status;
    return GW_OK;
}

static figures summarize(const gw_step_options *options, const gw_settings *job, samples *taken)
{
    figures f = {.transport = taken->transport,
                 .step = gw_spread_of_array(taken->steps),
                 .saving = gw_spread_of_array(taken->saving),
                 .save = gw_spread_of_array(taken->saves)};
    f.gbps = 2 * 8e-9 * (double)options->size * (double)job->trainers / f.step.median;
    for (size_t i = 0; i < STREAM_COUNTS; i++) {
        double gbps = gw_spread_of(taken->iperf[i], ROUNDS).median / 1e9;
        if (gbps > f.iperf_gbps) {
            f.iperf_gbps = gbps;
            f.iperf_streams = stream_counts[i];
        }
    }
    return f;
}

static void print_json(const gw_step_options *options, const gw_settings *job, const figures *f)
{
    json_t *result =
        json_pack("{ss sI sI sI sI ss ss so sf}", "transport", f->transport, "servers",
                  (json_int_t)job->servers, "trainers", (json_int_t)job->trainers, "size",
                  (json_int_t)options->size, "tensors", (json_int_t)options->tensors, "rule",
                  gw_step_rules[options->rule], "dtype", dtypes[options->dtype], "step_seconds",
                  gw_spread_json(f->step), "payload_gbps", f->gbps);
    if (options->iperf3)
        json_object_set_new(result, "iperf3",
                            json_pack("{sf si sf}", "gbps", f->iperf_gbps, "streams",
                                      f->iperf_streams, "ratio", f->gbps / f->iperf_gbps));
    if (*options->checkpoint)
        json_object_set_new(result, "checkpoint",
                            json_pack("{sf so sf}", "seconds", f->save.median, "step_seconds",
                                      gw_spread_json(f->saving), "slowdown",
                                      f->saving.max / f->step.median));
    gw_perf_print_json(result);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void print_text(const gw_step_options *options, const gw_settings *job, const figures *f)
{
    printf("%s of %s in %" PRIu64 " tensor%s, %s; %" PRIu64 " trainer%s and %" PRIu64
           " server%s over %s\n\n",
           gw_size_text(options->size).text, dtypes[options->dtype], options->tensors,
           plural(options->tensors), gw_step_rules[options->rule], job->trainers,
           plural(job->trainers), job->servers, plural(job->servers), f->transport);
    printf("step        %.3f ms (median of %zu; min %.3f, max %.3f)\n", 1e3 * f->step.median,
           f->step.count, 1e3 * f->step.min, 1e3 * f->step.max);
    printf("payload     %.2f Gb/s\n", f->gbps);
    if (options->iperf3)
        printf("iperf3      %.2f Gb/s on %d stream%s; the payload moves at %.0f%% of that\n",
               f->iperf_gbps, f->iperf_streams, plural((uint64_t)f->iperf_streams),
               100 * f->gbps / f->iperf_gbps);
    if (*options->checkpoint)
        printf("checkpoint  %.3f s; the slowest of %zu step%s meanwhile took %.3f ms, %.2f times "
               "the median\n",
               f->save.median, f->saving.count, plural(f->saving.count), 1e3 * f->saving.max,
               f->saving.max / f->step.median);
    puts("values      exact on every trainer");
}

static gw_status check(const gw_step_options *options, const gw_settings *job, gw_error *err)
{
    size_t element = gw_dtype_size((gw_dtype)options->dtype);
    if (options->size % element || options->size / element < options->tensors)
        return gw_fail(err, GW_ERR_INVALID,
                       "--size must be a multiple of %zu bytes, with an element for each tensor",
                       element);
    if (job->quorum)
        return gw_fail(err, GW_ERR_INVALID, "values cannot be checked under --quorum");
    return GW_OK;
}

static gw_status measure(const gw_step_options *options, const gw_settings *job, gw_error *err)
{
    samples taken = {.steps = json_array(), .saving = json_array(), .saves = json_array()};
    gw_status status = check(options, job, err);
    for (int round = 0; round < (options->iperf3 ? ROUNDS : 1) && !status; round++)
        status = run_round(options, job, round, &taken, err);
    if (!status) {
        figures f = summarize(options, job, &taken);
        (options->json ? print_json : print_text)(options, job, &f);
    }
    json_decref(taken.steps);
    json_decref(taken.saving);
    json_decref(taken.saves);
    return status;
}

int gw_cmd_perf_step(int argc, char **argv)
{
    gw_step_options options;
    gw_settings job;
    gw_error err;
    int status;
    gw_settings_init(&job);
    gw_settings_parse(&job, "servers=1 trainers=2 log_level=warning", &err);
    if (!gw_perf_read_flags(&command, argc, argv, &options, &job, &status))
        return status;
    if (options.worker ? gw_perf_be_worker(gw_step_work, &options, &err)
                       : measure(&options, &job, &err))
        return gw_perf_failed(&command, &err);
    return GW_EXIT_OK;
}
