/* One trainer of `gradwire perf step`. */
#include <inttypes.h>
#include <stdlib.h>

#include "perf/pattern.h"
#include "perf/step.h"

typedef struct part {
    gw_tensor *tensor;
    gw_request *request;
    size_t offset; /* in bytes */
} part;

typedef struct worker {
    gw_client *client;
    const gw_step_options *options;
    gw_error *err;
    char settings[64];
    size_t count; /* elements in all tensors */
    void *gradient, *values;
    part *parts;
    uint64_t steps;
} worker;

/* With the usual eps, adaptive rules move by lr whatever the gradient, which would hide errors. */
static void choose_settings(worker *w)
{
    uint32_t rule = w->options->rule;
    bool adaptive = rule != GW_RULE_SGD && rule != GW_RULE_AVERAGE;
    snprintf(w->settings, sizeof w->settings, "rule=%s%s", gw_step_rules[rule],
             adaptive ? " eps=1" : "");
}

static gw_status declare_part(worker *w, uint64_t index)
{
    gw_dtype dtype = (gw_dtype)w->options->dtype;
    uint64_t each = w->count / w->options->tensors, longer = w->count % w->options->tensors;
    uint64_t length = each + (index < longer);
    part *p = &w->parts[index];
    p->offset = (index * each + (index < longer ? index : longer)) * gw_dtype_size(dtype);
    char name[32];
    snprintf(name, sizeof name, "tensor%" PRIu64, index);
    gw_status status = gw_declare(w->client, name, dtype, 1, &length, w->settings, &p->tensor);
    return gw_perf_call(status ? status : gw_init(p->tensor, (char *)w->values + p->offset),
                        w->err);
}

static gw_status set_up(worker *w)
{
    gw_dtype dtype = (gw_dtype)w->options->dtype;
    w->count = w->options->size / gw_dtype_size(dtype);
    choose_settings(w);
    if (gw_perf_call(gw_alloc(w->client, w->options->size, &w->gradient), w->err) ||
        gw_perf_call(gw_alloc(w->client, w->options->size, &w->values), w->err))
        return w->err->status;
    gw_pattern_gradient(dtype, gw_rank(w->client), w->gradient, w->count);
    for (uint64_t i = 0; i < w->options->tensors; i++)
        if (declare_part(w, i))
            return w->err->status;
    return gw_perf_call(gw_barrier(w->client), w->err);
}

static gw_status step(worker *w)
{
    part *end = w->parts + w->options->tensors;
    gw_status status = GW_OK;
    for (part *p = w->parts; p < end && !status; p++)
        status = gw_exchange(p->tensor, (char *)w->gradient + p->offset, 1,
                             (char *)w->values + p->offset, &p->request);
    for (part *p = w->parts; p < end && !status; p++)
        status = gw_wait(p->request);
    w->steps++;
    return gw_perf_call(status, w->err);
}

/* Appends the seconds since `*start` to `times`, and moves `*start` to now. */
static void lap(json_t *times, gw_time *start)
{
    gw_time now = gw_clock();
    json_array_append_new(times, json_real(gw_seconds(now - *start)));
    *start = now;
}

static json_t *add_array(json_t *result, const char *name)
{
    json_object_set_new(result, name, json_array());
    return json_object_get(result, name);
}

static gw_status time_steps(worker *w, json_t *result)
{
    for (uint64_t i = 0; i < w->options->warmup; i++)
        if (step(w))
            return w->err->status;
    json_t *times = add_array(result, "steps");
    gw_time start = gw_clock();
    for (uint64_t i = 0; i < w->options->iters; i++) {
        if (step(w))
            return w->err->status;
        lap(times, &start);
    }
    return GW_OK;
}

/* Rank 0 tells the others through `flag` whether its `save` has ended. */
static gw_status share_progress(worker *w, gw_tensor *flag, gw_request *save, bool *saved)
{
    gw_status status = save ? gw_test(save, saved) : GW_OK;
    float value = *saved;
    if (!status)
        status = gw_exchange(flag, &value, save ? 1 : 0, &value, NULL);
    *saved = value != 0;
    return gw_perf_call(status, w->err);
}

/* The first step's time includes the call that starts the save. */
static gw_status time_checkpoint(worker *w, json_t *result)
{
    gw_tensor *flag;
    if (gw_perf_call(gw_declare(w->client, "saved", GW_F32, 0, NULL, "rule=average", &flag),
                     w->err) ||
        gw_perf_call(gw_init(flag, &(float){0}), w->err))
        return w->err->status;

    json_t *times = add_array(result, "saving");
    gw_time began = gw_clock(), start = began;
    gw_request *save = NULL;
    if (gw_rank(w->client) == 0 &&
        gw_perf_call(gw_checkpoint_start(w->client, w->options->checkpoint, &save), w->err))
        return w->err->status;
    for (bool saved = false; !saved;) {
        if (step(w) || share_progress(w, flag, save, &saved))
            return w->err->status;
        lap(times, &start);
    }
    json_object_set_new(result, "save", json_real(gw_seconds(start - began)));
    return GW_OK;
}

gw_status gw_step_work(gw_client *client, const void *options, json_t *result, gw_error *err)
{
    worker w = {.client = client, .options = options, .err = err};
    w.parts = calloc(w.options->tensors, sizeof *w.parts);
    if (!w.parts)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    /* The barrier keeps one rank's checking from slowing another's last step. */
    bool failed = set_up(&w) || time_steps(&w, result) ||
                  (*w.options->checkpoint && time_checkpoint(&w, result)) ||
                  gw_perf_call(gw_barrier(client), err) ||
                  gw_pattern_verify((gw_dtype)w.options->dtype, w.settings, gw_trainers(client),
                                    w.steps, w.values, w.count, err);
    free(w.parts);
    return failed ? err->status : GW_OK;
}
