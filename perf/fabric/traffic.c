#include "perf/fabric/traffic.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "perf/support/pattern.h"

#define MOST_IN_FLIGHT (UINT64_C(256) << 20)
/* Under this rule every pushed message leaves its mark on the final values. */
#define ADDING_RULE "rule=sgd lr=1"

typedef struct gw_traffic_slot {
    gw_tensor *tensor;
    gw_request *request;
    size_t landing; /* the offset in the buffers for its pulls; the gradient is at 0 */
    uint64_t messages;
} slot;

static bool pushes(const gw_fabric_options *o)
{
    return o->test->pushes || o->bidirectional;
}

static bool lands_apart(const gw_fabric_options *o)
{
    return o->verify && (!o->test->pushes || o->bidirectional);
}

static bool checks_each_pull(const gw_fabric_options *o)
{
    return o->verify && !pushes(o);
}

uint64_t gw_traffic_depth(const gw_fabric_options *options, uint64_t size)
{
    return GW_MAX(UINT64_C(1), GW_MIN(options->tx_depth, MOST_IN_FLIGHT / size));
}

/* As in perftest, messages share one buffer, unless each is to be checked. */
uint64_t gw_traffic_bytes(const gw_fabric_options *options, uint64_t size)
{
    return size * (1 + (lands_apart(options) ? gw_traffic_depth(options, size) : 1));
}

static size_t elements(const gw_traffic *t)
{
    return t->size / gw_dtype_size(gw_fabric_dtype(t->size));
}

static gw_status clear(gw_traffic *t, size_t offset)
{
    memset(gw_buffers_view(t->buffers, offset), 0, t->size);
    return gw_buffers_store(t->buffers, offset, t->size, t->err);
}

static gw_status open_slot(gw_traffic *t, uint64_t index)
{
    const gw_fabric_options *o = t->options;
    gw_dtype dtype = gw_fabric_dtype(t->size);
    uint64_t count = elements(t);
    slot *s = &t->slots[index];
    char name[32];
    snprintf(name, sizeof name, "message%" PRIu64, index);
    s->landing = t->size * (1 + (lands_apart(o) ? index : 0));
    void *first = gw_buffers_view(t->buffers, s->landing);
    if (checks_each_pull(o))
        gw_pattern_gradient(dtype, (int)index, first, count);
    else
        memset(first, 0, t->size);
    if (gw_perf_call(gw_declare(t->client, name, dtype, 1, &count,
                                o->verify && pushes(o) ? ADDING_RULE : "rule=average", &s->tensor),
                     t->err) ||
        gw_perf_call(gw_init(s->tensor, first), t->err))
        return t->err->status;
    return checks_each_pull(o) ? clear(t, s->landing) : GW_OK;
}

gw_status gw_traffic_open(gw_traffic *t)
{
    t->depth = gw_traffic_depth(t->options, t->size);
    t->slots = calloc(t->depth, sizeof *t->slots);
    if (!t->slots)
        return gw_fail(t->err, GW_ERR_LIMIT, "out of memory");
    for (uint64_t i = 0; i < t->depth; i++)
        if (open_slot(t, i))
            return t->err->status;
    gw_pattern_gradient(gw_fabric_dtype(t->size), gw_rank(t->client),
                        gw_buffers_view(t->buffers, 0), elements(t));
    return gw_buffers_store(t->buffers, 0, t->size, t->err);
}

static gw_status compare(gw_traffic *t, const slot *s, const gw_expected *expected)
{
    if (gw_buffers_load(t->buffers, s->landing, t->size, t->err))
        return t->err->status;
    uint64_t wrong = gw_pattern_count_wrong(expected, gw_buffers_view(t->buffers, s->landing),
                                            elements(t), t->err);
    if (!wrong)
        return clear(t, s->landing);
    return gw_fail(t->err, GW_ERR_MISMATCH,
                   "the data is wrong in %" PRIu64 " of %zu elements of 'message%td': %s", wrong,
                   elements(t), s - t->slots, t->err->text);
}

static gw_status check_pull(gw_traffic *t, const slot *s)
{
    gw_expected expected = {.dtype = gw_fabric_dtype(t->size), .precision = GW_F32};
    gw_pattern_gradient(GW_F32, (int)(s - t->slots), expected.values, GW_PATTERN_PERIOD);
    return compare(t, s, &expected);
}

static gw_status check_pushes(gw_traffic *t, const slot *s)
{
    gw_history history = {gw_fabric_dtype(t->size), ADDING_RULE, gw_trainers(t->client),
                          s->messages, false};
    gw_expected expected;
    if (gw_pattern_expect(&history, &expected, t->err) ||
        (!t->options->bidirectional &&
         gw_perf_call(gw_pull(s->tensor, gw_buffers_at(t->buffers, s->landing), NULL), t->err)))
        return t->err->status;
    return compare(t, s, &expected);
}

static gw_status post(gw_traffic *t, slot *s, gw_request **request)
{
    void *gradient = gw_buffers_at(t->buffers, 0), *values = gw_buffers_at(t->buffers, s->landing);
    s->messages++;
    return gw_perf_call(t->options->bidirectional
                            ? gw_exchange(s->tensor, gradient, 1, values, request)
                        : t->options->test->pushes ? gw_push(s->tensor, gradient, 1, request)
                                                   : gw_pull(s->tensor, values, request),
                        t->err);
}

static slot *after(const gw_traffic *t, slot *s)
{
    return s + 1 < t->slots + t->depth ? s + 1 : t->slots;
}

/* With a depth of 1 the calls block, as a trainer's with one tensor would. */
gw_status gw_traffic_run(gw_traffic *t, uint64_t count, gw_flight *flights)
{
    slot *next = t->slots, *oldest = t->slots;
    for (uint64_t posted = 0, done = 0; done < count; done++, oldest = after(t, oldest)) {
        for (; posted < count && posted < done + t->depth; posted++, next = after(t, next)) {
            if (flights)
                flights[posted].posted = gw_clock();
            if (post(t, next, t->depth > 1 ? &next->request : NULL))
                return t->err->status;
        }
        if (t->depth > 1 && gw_perf_call(gw_wait(oldest->request), t->err))
            return t->err->status;
        if (flights)
            flights[done].completed = gw_clock();
        if (checks_each_pull(t->options) && check_pull(t, oldest))
            return t->err->status;
    }
    return GW_OK;
}

gw_status gw_traffic_finish(gw_traffic *t)
{
    for (const slot *s = t->slots; s < t->slots + t->depth; s++)
        if ((t->options->verify && pushes(t->options) && check_pushes(t, s)) ||
            gw_perf_call(gw_drop(s->tensor), t->err))
            return t->err->status;
    return gw_perf_call(gw_barrier(t->client), t->err);
}

void gw_traffic_free(gw_traffic *t)
{
    free(t->slots);
}
