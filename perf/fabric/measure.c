#include "perf/fabric/measure.h"

#include <stdlib.h>

#include "common/base/list.h"

enum { WARM_ROUNDS = 2 };

typedef struct run {
    uint64_t count;
    double seconds;     /* until the last client had finished */
    double own_seconds; /* this client's */
    gw_flight *flights; /* NULL with -D, and where nothing needs them */
} run;

static gw_status combine(gw_traffic *t, double *values, size_t count, gw_reduction reduction)
{
    return gw_perf_call(gw_all_reduce(t->client, values, count, reduction), t->err);
}

static gw_status add_batch(gw_traffic *t, uint64_t count, run *r)
{
    gw_time start = gw_clock();
    if (gw_traffic_run(t, count, r->flights))
        return t->err->status;
    double seconds = gw_seconds(gw_clock() - start);
    r->own_seconds += seconds;
    if (combine(t, &seconds, 1, GW_REDUCE_MAX))
        return t->err->status;
    r->count += count;
    r->seconds += seconds;
    return GW_OK;
}

/*
 * Measures for -D. Every client must push equally often, so they agree on the size of each batch.
 * Batches are few, because each ends in a pause for that agreement.
 */
static gw_status fill_duration(gw_traffic *t, const run *warm_up, run *r)
{
    double duration = gw_seconds(t->options->duration);
    for (const run *past = warm_up; r->seconds < duration; past = r) {
        double seconds = GW_MIN(duration - r->seconds, GW_MAX(duration / 4, 8 * r->seconds));
        uint64_t count = (uint64_t)(1.02 * seconds * (double)past->count / past->seconds);
        if (add_batch(t, GW_MAX(count, t->depth), r))
            return t->err->status;
    }
    return GW_OK;
}

static gw_status time_messages(gw_traffic *t, run *r)
{
    const gw_fabric_options *o = t->options;
    run warm_up = {0};
    if (add_batch(t, WARM_ROUNDS * t->depth, &warm_up))
        return t->err->status;
    if (o->duration)
        return fill_duration(t, &warm_up, r);
    if ((o->test->latency || (!o->noPeak && gw_trainers(t->client) == 1)) &&
        !(r->flights = calloc(o->iters, sizeof *r->flights)))
        return gw_fail(t->err, GW_ERR_LIMIT, "out of memory; lower -n");
    return add_batch(t, o->iters, r);
}

static void set_real(json_t *row, const char *key, double value)
{
    json_object_set_new(row, key, json_real(value));
}

static gw_status add_bandwidth(gw_traffic *t, const run *r, json_t *row)
{
    double ways = t->options->bidirectional ? 2 : 1, gigabits = ways * 8e-9 * (double)t->size;
    double messages = (double)r->count * gw_trainers(t->client);
    double slowest = gigabits * (double)r->count / r->own_seconds;
    set_real(row, "BW_peak", r->flights ? gigabits * gw_peak_rate(r->flights, r->count) : 0);
    set_real(row, "BW_average", gigabits * messages / r->seconds);
    set_real(row, "MsgRate", ways * messages / r->seconds / 1e6);
    if (gw_trainers(t->client) == 1)
        return GW_OK;
    double fastest = slowest;
    if (combine(t, &slowest, 1, GW_REDUCE_MIN) || combine(t, &fastest, 1, GW_REDUCE_MAX))
        return t->err->status;
    set_real(row, "BW_slowest_client", slowest);
    set_real(row, "BW_fastest_client", fastest);
    return GW_OK;
}

/* With several clients, each figure is the worst client's. */
static gw_status add_latency(gw_traffic *t, const run *r, json_t *row)
{
    static const char *const keys[GW_LATENCY_FIGURES] = {
        "t_min", "t_max", "t_typical", "t_avg", "t_stdev", "percentile_99", "percentile_99.9"};
    double figures[GW_LATENCY_FIGURES];
    if (!r->flights) {
        set_real(row, "t_avg", 1e6 * r->seconds / (double)r->count);
        set_real(row, "tps_average", (double)r->count / r->seconds);
        return GW_OK;
    }
    gw_latency_figures(r->flights, r->count, figures);
    if (combine(t, figures, GW_LATENCY_FIGURES, GW_REDUCE_MAX))
        return t->err->status;
    for (int i = 0; i < GW_LATENCY_FIGURES; i++)
        set_real(row, keys[i], figures[i]);
    return GW_OK;
}

gw_status gw_fabric_measure(gw_client *client, gw_buffers *buffers,
                            const gw_fabric_options *options, uint64_t size, json_t **row,
                            gw_error *err)
{
    gw_traffic t = {client, buffers, options, size, err, 0, NULL};
    run r = {0};
    bool failed = gw_traffic_open(&t) || time_messages(&t, &r);
    *row = json_pack("{sI sI}", "MsgSize", (json_int_t)size, "n_iterations", (json_int_t)r.count);
    failed = failed || (options->test->latency ? add_latency : add_bandwidth)(&t, &r, *row) ||
             gw_traffic_finish(&t);
    gw_traffic_free(&t);
    free(r.flights);
    if (failed)
        json_decref(*row);
    return failed ? err->status : GW_OK;
}
