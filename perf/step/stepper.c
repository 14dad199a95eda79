#include "perf/step/stepper.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/config/options.h"

typedef struct gw_stepper_part {
    gw_tensor *tensor;
    gw_request *request;
    char *gradient, *values;
} part;

typedef gw_status phase(part *p, gw_request **request);

static gw_status allocate(gw_stepper *s, uint64_t size, void **buffer)
{
    if (s->options->memory == GW_MEMORY_ALLOC)
        return gw_perf_call(gw_alloc(s->client, size, buffer), s->err);
    *buffer = calloc(1, size);
    return *buffer ? GW_OK : gw_fail(s->err, GW_ERR_LIMIT, "out of memory; use a smaller size");
}

static gw_status declare_parts(gw_stepper *s, const uint64_t *lengths)
{
    gw_status status = GW_OK;
    size_t offset = 0;
    for (uint64_t i = 0; i < s->options->tensors && !status; i++) {
        char name[32];
        part *p = &s->parts[i];
        p->gradient = (char *)s->gradient + offset;
        p->values = (char *)s->values + offset;
        offset += lengths[i] * gw_dtype_size(s->history.dtype);
        snprintf(name, sizeof name, "tensor%" PRIu64, i);
        status =
            gw_declare(s->client, name, s->history.dtype, 1, &lengths[i], s->settings, &p->tensor);
        if (!status)
            status = gw_init(p->tensor, p->values);
    }
    return gw_perf_call(status, s->err);
}

gw_status gw_stepper_open(gw_stepper *s, uint64_t size, bool in_place)
{
    gw_dtype dtype = (gw_dtype)s->options->dtype;
    gw_step_settings(s->options, s->settings);
    s->history = (gw_history){dtype, s->settings, gw_trainers(s->client), 0, in_place};
    s->count = size / gw_dtype_size(dtype);
    if (allocate(s, size, &s->values) || (!in_place && allocate(s, size, &s->gradient)))
        return s->err->status;
    if (in_place)
        s->gradient = s->values;

    uint64_t *lengths = calloc(s->options->tensors, sizeof *lengths);
    s->parts = calloc(s->options->tensors, sizeof *s->parts);
    if (lengths)
        gw_step_lengths(s->options, size, lengths);
    gw_status status = lengths && s->parts ? declare_parts(s, lengths)
                                           : gw_fail(s->err, GW_ERR_LIMIT, "out of memory");
    free(lengths);
    if (status)
        return status;
    gw_pattern_gradient(dtype, gw_rank(s->client), s->gradient, s->count);
    return gw_perf_call(gw_barrier(s->client), s->err);
}

static gw_status exchange(part *p, gw_request **request)
{
    return gw_exchange(p->tensor, p->gradient, 1, p->values, request);
}

static gw_status stage(part *p, gw_request **request)
{
    return gw_stage(p->tensor, p->gradient, 1, request);
}

static gw_status apply(part *p, gw_request **request)
{
    return gw_apply(p->tensor, 1, p->values, request);
}

/* A backward pass gives the last tensor's gradient first. */
static gw_status run_phase(gw_stepper *s, phase *start)
{
    size_t count = s->options->tensors, first = count;
    if (count == 1)
        return gw_perf_call(start(s->parts, NULL), s->err);
    gw_status status = GW_OK;
    while (first && !(status = start(&s->parts[first - 1], &s->parts[first - 1].request)))
        first--;
    gw_perf_call(status, s->err);
    for (size_t i = first; i < count; i++) {
        gw_status outcome = gw_wait(s->parts[i].request);
        if (!status)
            status = gw_perf_call(outcome, s->err);
    }
    return status;
}

gw_status gw_stepper_run(gw_stepper *s, uint64_t steps)
{
    for (; steps; steps--, s->history.steps++)
        if (s->options->two_phase ? run_phase(s, stage) || run_phase(s, apply)
                                  : run_phase(s, exchange))
            return s->err->status;
    return GW_OK;
}

/* The reference does not clip, so values that differ from it need not be wrong. */
static gw_status blame_clipping(gw_stepper *s)
{
    gw_options options;
    gw_error ignored;
    if (gw_options_parse(s->history.settings, &options, &ignored) || !options.hyper.clip_norm)
        return GW_OK;
    return gw_fail(s->err, GW_ERR_MISMATCH,
                   "the check of the values does not cover clip_norm; add -c 0");
}

gw_status gw_stepper_check(gw_stepper *s, uint64_t *wrong)
{
    gw_expected expected;
    *wrong = 0;
    /* The barrier keeps one rank's checking from slowing another's last step. */
    if (gw_perf_call(gw_barrier(s->client), s->err))
        return s->err->status;
    if (!s->options->check)
        return GW_OK;
    if (gw_pattern_expect(&s->history, &expected, s->err))
        return s->err->status;
    *wrong = gw_pattern_count_wrong(&expected, s->values, s->count, s->err);
    return *wrong ? blame_clipping(s) : GW_OK;
}

gw_status gw_stepper_drop(gw_stepper *s)
{
    gw_status status = GW_OK;
    for (size_t i = 0; i < s->options->tensors && !status; i++)
        status = gw_drop(s->parts[i].tensor);
    if (!status && s->options->memory == GW_MEMORY_ALLOC) {
        status = gw_free(s->client, s->values);
        if (!status && !s->history.in_place)
            status = gw_free(s->client, s->gradient);
    }
    return gw_perf_call(status ? status : gw_barrier(s->client), s->err);
}

void gw_stepper_close(gw_stepper *s)
{
    if (s->options->memory == GW_MEMORY_ORDINARY) {
        if (!s->history.in_place)
            free(s->gradient);
        free(s->values);
    }
    free(s->parts);
}
