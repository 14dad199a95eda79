#include "perf/step/command.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/config/options.h"
#include "perf/step/models.h"
#include "perf/step/print.h"
#include "perf/step/report.h"
#include "perf/step/sweep.h"
#include "perf/step/worker.h"
#include "perf/support/spread.h"
#include "server/runtime/job_status.h"

/* The second three are nccl-tests' names for the first three. */
static const char *const dtypes[] = {"fp32", "fp16", "bf16", "float", "half", "bfloat16", NULL};

enum { DEFAULT_SIZE = 64 << 20, DEFAULT_SWEEP_END = 32 << 20 };

#define ROW(...) GW_LONG_OPTION(gw_step_options, __VA_ARGS__)
#define FLAG(...) GW_SHORT_OPTION(gw_step_options, __VA_ARGS__)
#define ALIAS(name, field, type, ...)                                                              \
    {                                                                                              \
        name, GW_TYPE_##type, 0, offsetof(gw_step_options, field), NULL, NULL, __VA_ARGS__         \
    }

static const gw_setting rows[] = {
    ALIAS("warmup_iters", warmup, COUNT, .max = 1e6),
    ALIAS("datatype", dtype, CHOICE, .choices = dtypes),
    ROW(size, SIZE, NULL, "Bytes of gradient that each trainer pushes in a step. Default: 64MiB.",
        .max = 0x1p40),
    ROW(tensors, COUNT, NULL, "How many tensors share those bytes. Default: 1.", .max = 100000),
    ROW(model, CHOICE, NULL, "Take the tensors of resnet50, bert-base or gpt2.",
        .choices = gw_model_names),
    ROW(flat, BOOL, NULL, "Put the whole model in one tensor.", .min = 0),
    ROW(list, BOOL, NULL, "Print each tensor's number of elements, and run nothing.", .min = 0),
    ROW(rule, CHOICE, "adam", "One of the rules that `gradwire settings` lists.",
        .choices = gw_rule_names),
    FLAG('d', dtype, CHOICE, "fp32", "fp32, fp16 or bf16; or float, half or bfloat16.",
         .choices = dtypes, .max = 3),
    ROW(tensor_settings, TEXT, NULL, "More settings for every tensor, such as 'wire=bf16'.",
        .min = 0),
    ROW(memory, CHOICE, "gw_alloc", "The trainers' buffers: gw_alloc or ordinary.",
        .choices = gw_step_memories),
    ROW(two_phase, BOOL, NULL, "Step with gw_stage and gw_apply.", .min = 0),
    FLAG('n', iters, COUNT, "20", "Timed steps.", .min = 1, .max = 1e6),
    FLAG('w', warmup, COUNT, "3", "Steps before the timed ones.", .max = 1e6),
    FLAG('c', check, COUNT, "1", "0 leaves the values unchecked.", .max = 1e6),
    ROW(breakdown, BOOL, "true", "Split the time, and watch the servers. It adds two pauses.",
        .min = 0),
    ROW(idle, DURATION, NULL, "Watch the idle servers for at least this long.", .max = 3600),
    ROW(checkpoint, PATH, NULL, "Afterwards, time steps while a save to this directory runs.",
        .min = 0),
    ROW(iperf3, BOOL, NULL, "Take three turns with iperf3 on loopback, and compare the rates.",
        .min = 0),
    FLAG('b', minbytes, SIZE, NULL, "Sweep sizes, from this one. Default: 32MiB.", .max = 0x1p40),
    FLAG('e', maxbytes, SIZE, NULL, "Sweep sizes, up to this one. Default: 32MiB.", .max = 0x1p40),
    FLAG('i', stepbytes, SIZE, "1MiB", "The sweep's increment.", .min = 1, .max = 0x1p40),
    FLAG('f', stepfactor, COUNT, "1", "The sweep's factor, if above 1.", .min = 1, .max = 1e6),
    FLAG('a', average, COUNT, "1",
         "A sweep's time: 0 rank 0's, 1 the mean, 2 the least, 3 the most.", .max = 3),
    FLAG('T', timeout, DURATION, NULL, "Fail when a step waits this long.", .max = 1e7),
    ROW(json, BOOL, NULL, "Print JSON.", .min = 0),
    FLAG('J', output_file, PATH, NULL, "Also write the JSON to this file.", .min = 0),
    ROW(worker, BOOL, NULL, NULL, .min = 0),
};

static const gw_foreign_flag nccl_flags[] = {
    {'t', "nthreads", GW_REFUSED, "each trainer is a process; use --trainers", "1"},
    {'g', "ngpus", GW_REFUSED, "each trainer is a process; use --trainers", "1"},
    {'m', "agg_iters", GW_REFUSED, "use --tensors for several requests in a step", "1"},
    {'o', "op", GW_REFUSED, "servers take the mean and run a rule; use --rule", NULL},
    {'r', "root", GW_REFUSED, "a step has no root", "0"},
    {'G', "cudagraph", GW_REFUSED, "the buffers are host memory", "0"},
    {0}};

static gw_status choose_sizes(gw_step_options *o, gw_error *err)
{
    bool sweep = o->minbytes || o->maxbytes;
    if (sweep + (o->size > 0) + (o->model > 0) > 1)
        return gw_fail(err, GW_ERR_INVALID, "give only one of --size, --model and a sweep");
    if (o->model ? o->tensors > 0 : o->flat)
        return gw_fail(err, GW_ERR_INVALID, "--flat goes with --model, and --tensors without it");
    if (sweep && (o->iperf3 || *o->checkpoint || o->list))
        return gw_fail(err, GW_ERR_INVALID, "--iperf3, --checkpoint and --list need a single size");
    gw_tensor_list model;
    gw_model_tensors((gw_model_name)o->model, &model);
    o->tensors = GW_MAX(o->model && !o->flat ? model.count : o->tensors, UINT64_C(1));
    if (sweep) {
        o->minbytes = o->minbytes ? o->minbytes : DEFAULT_SWEEP_END;
        o->maxbytes = o->maxbytes ? o->maxbytes : DEFAULT_SWEEP_END;
    } else if (!o->size) {
        o->size = o->model ? model.total * gw_dtype_size((gw_dtype)o->dtype) : DEFAULT_SIZE;
    }
    return GW_OK;
}

static gw_status check(const gw_step_options *o, const gw_settings *job, gw_error *err)
{
    size_t element = gw_dtype_size((gw_dtype)o->dtype);
    char settings[GW_STEP_SETTINGS];
    gw_options parsed;
    if (o->minbytes > o->maxbytes)
        return gw_fail(err, GW_ERR_INVALID, "-b is more than -e; each is 32MiB unless given");
    if (o->size % element || (o->size + o->minbytes) / element < o->tensors)
        return gw_fail(err, GW_ERR_INVALID,
                       "%s must be a multiple of %zu bytes, with an element for each tensor",
                       o->size ? "--size" : "-b", element);
    gw_step_settings(o, settings);
    if (gw_options_parse(settings, &parsed, err))
        return gw_fail(err, GW_ERR_INVALID, "in --tensor-settings: %s", err->text);
    if (o->check && (job->job.quorum || parsed.quorum))
        return gw_fail(err, GW_ERR_INVALID, "values cannot be checked under a quorum; add -c 0");
    return GW_OK;
}

static gw_status list(const gw_step_options *options, gw_error *err)
{
    uint64_t *lengths = calloc(options->tensors, sizeof *lengths);
    if (!lengths)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    gw_step_lengths(options, options->size, lengths);
    for (uint64_t i = 0; i < options->tensors; i++)
        printf("%s%" PRIu64, !options->json ? (i ? "\n" : "") : i ? ", " : "[", lengths[i]);
    puts(options->json ? "]" : "");
    free(lengths);
    return GW_OK;
}

static gw_status report(const gw_step_options *options, const json_t *result, gw_error *err)
{
    if (options->json)
        gw_perf_print_json(json_deep_copy(result));
    else
        (options->maxbytes ? gw_sweep_print : gw_step_print)(result);
    if (*options->output_file && gw_perf_save_json(result, options->output_file, err))
        return err->status;
    if (gw_number_at(result, "wrong") > 0)
        return gw_fail(err, GW_ERR_MISMATCH, "some values are wrong; see the #wrong columns");
    return GW_OK;
}

static gw_status run(gw_step_options *options, gw_settings *job, gw_error *err)
{
    if (options->worker)
        return gw_perf_be_worker(options->maxbytes ? gw_sweep_work : gw_step_work, options, err);
    options->dtype %= GW_DTYPE_COUNT;
    if (choose_sizes(options, err) || check(options, job, err) ||
        (options->timeout &&
         gw_perf_set(job, "step_timeout", err, "%" PRIu64 "ns", options->timeout)))
        return err->status;
    if (options->list)
        return list(options, err);
    json_t *result;
    if (gw_step_measure(&gw_cmd_perf_step, options, job, &result, err))
        return err->status;
    gw_status status = report(options, result, err);
    json_decref(result);
    return status;
}

static int run_command(const gw_command *command, int argc, char **argv)
{
    gw_step_options options;
    gw_settings job;
    gw_error err;
    gw_command_line line = {.options = &options, .settings = &job};
    int status;
    gw_settings_init(&job);
    gw_settings_parse(&job, "servers=1 trainers=2 log_level=warning", &err);
    if (!gw_perf_read_flags(command, argc, argv, &line, &status))
        return status;
    return run(&options, &job, &err) ? gw_perf_failed(command, &err) : GW_EXIT_OK;
}

const gw_command gw_cmd_perf_step = {
    .name = "perf step",
    .summary = "time whole training steps",
    .synopses = {{"gradwire perf step [OPTIONS]", NULL}},
    .about =
        "Runs a job on this machine, times its steps and checks the values that they give. The\n"
        "payload is what all trainers push and pull. With -b or -e it sweeps sizes, as\n"
        "nccl-tests does. Any setting of `gradwire run` is an option too; the defaults are\n"
        "--servers 1 --trainers 2.",
    .options = {rows, GW_LENGTH(rows)},
    .foreign = nccl_flags,
    .runs_a_job = true,
    .run = run_command,
};
