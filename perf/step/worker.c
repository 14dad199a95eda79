#include "perf/step/worker.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "perf/step/stepper.h"
#include "perf/step/usage.h"

static json_t *add_array(json_t *result, const char *name)
{
    json_object_set_new(result, name, json_array());
    return json_object_get(result, name);
}

/*
 * Times each step. The JSON is built afterwards, so that only a clock reading lies between steps.
 */
static gw_status time_steps(gw_stepper *s, json_t *result)
{
    uint64_t iters = s->options->iters;
    gw_time *ends = malloc((iters + 1) * sizeof *ends);
    if (!ends)
        return gw_fail(s->err, GW_ERR_LIMIT, "out of memory");
    gw_status status = GW_OK;
    ends[0] = gw_clock();
    for (uint64_t i = 1; i <= iters; i++) {
        if ((status = gw_stepper_run(s, 1)))
            break;
        ends[i] = gw_clock();
    }
    json_t *times = add_array(result, "steps");
    for (uint64_t i = 0; i < iters && !status; i++)
        json_array_append_new(times, json_real(gw_seconds(ends[i + 1] - ends[i])));
    free(ends);
    return status;
}

/* Reading the servers' counters takes a pause, so a little warming up follows it. */
static gw_status time_steps_and_usage(gw_stepper *s, json_t *result)
{
    uint64_t again = GW_MIN(s->options->warmup, 1 + s->options->iters / 10);
    gw_meter meter = {.client = s->client};
    if (gw_meter_start(&meter, s->err) || gw_stepper_run(s, again) || time_steps(s, result))
        return s->err->status;
    json_t *usage;
    if (gw_meter_stop(&meter, again + s->options->iters, s->options->idle, &usage, s->err))
        return s->err->status;
    json_object_set_new(result, "usage", usage);
    return GW_OK;
}

/* Rank 0 tells the others through `flag` whether its `save` has ended. */
static gw_status share_progress(gw_stepper *s, gw_tensor *flag, gw_request *save, bool *saved)
{
    gw_status status = save ? gw_test(save, saved) : GW_OK;
    float value = *saved;
    if (!status)
        status = gw_exchange(flag, &value, save ? 1 : 0, &value, NULL);
    *saved = value != 0;
    return gw_perf_call(status, s->err);
}

/* The first step's time includes the call that starts the save. */
static gw_status time_checkpoint(gw_stepper *s, json_t *result)
{
    gw_tensor *flag;
    if (gw_perf_call(gw_declare(s->client, "saved", GW_F32, 0, NULL, "rule=average", &flag),
                     s->err) ||
        gw_perf_call(gw_init(flag, &(float){0}), s->err))
        return s->err->status;

    json_t *times = add_array(result, "saving");
    gw_time began = gw_clock(), start = began;
    gw_request *save = NULL;
    if (gw_rank(s->client) == 0 &&
        gw_perf_call(gw_checkpoint_start(s->client, s->options->checkpoint, &save), s->err))
        return s->err->status;
    for (bool saved = false; !saved;) {
        if (gw_stepper_run(s, 1) || share_progress(s, flag, save, &saved))
            return s->err->status;
        gw_time now = gw_clock();
        json_array_append_new(times, json_real(gw_seconds(now - start)));
        start = now;
    }
    json_object_set_new(result, "save", json_real(gw_seconds(start - began)));
    return GW_OK;
}

static gw_status check(gw_stepper *s)
{
    uint64_t wrong;
    if (gw_stepper_check(s, &wrong))
        return s->err->status;
    if (!wrong)
        return GW_OK;
    return gw_fail(s->err, GW_ERR_MISMATCH,
                   "after %" PRIu64 " steps, %" PRIu64 " of %zu values are wrong: %s",
                   s->history.steps, wrong, s->count, s->err->text);
}

gw_status gw_step_work(gw_client *client, const void *options, json_t *result, gw_error *err)
{
    gw_stepper s = {.client = client, .options = options, .err = err};
    bool failed = gw_stepper_open(&s, s.options->size, false) ||
                  gw_stepper_run(&s, s.options->warmup) ||
                  (s.options->breakdown ? time_steps_and_usage : time_steps)(&s, result) ||
                  (*s.options->checkpoint && time_checkpoint(&s, result)) || check(&s);
    gw_stepper_close(&s);
    return failed ? err->status : GW_OK;
}
