#include "server/coordinator/gauges.h"

#include <stdlib.h>

#include "server/coordinator/state.h"

#define WINDOW (5 * GW_SECOND)

/* Each figure is kept as it is now, and as it was at the two last marks. */
enum { NOW, NEWER, OLDER, READINGS };

typedef struct job_reading {
    gw_time at;
    uint64_t step;
} job_reading;

typedef struct engine_reading {
    uint64_t bytes_in, bytes_out;
    gw_time_split time;
} engine_reading;

typedef struct table_reading {
    uint32_t engine;
    gw_table_size size;
} table_reading;

struct gw_gauges {
    bool training;
    job_reading job[READINGS];
    engine_reading (*engines)[READINGS];
    gw_time (*delays)[READINGS];
    gw_time *seen; /* for each engine, every rank's delay as of that engine's last report */
    gw_buf tables; /* of table_reading */
};

void gw_gauges_free(gw_gauges *g)
{
    if (!g)
        return;
    free(g->engines);
    free(g->delays);
    free(g->seen);
    gw_buf_free(&g->tables);
    free(g);
}

static gw_gauges *gauges_new(const gw_coordinator *c)
{
    gw_gauges *g = calloc(1, sizeof *g);
    if (!g)
        return NULL;
    g->engines = calloc(c->view.engine_count, sizeof *g->engines);
    g->delays = calloc(c->trainer_count, sizeof *g->delays);
    g->seen = calloc((size_t)c->view.engine_count * c->trainer_count, sizeof *g->seen);
    if (g->engines && g->delays && g->seen)
        return g;
    gw_gauges_free(g);
    return NULL;
}

static bool extend(void *array, size_t bytes, size_t more)
{
    char *longer = realloc(*(void **)array, bytes + more);
    if (longer)
        *(void **)array = (char *)memset(longer + bytes, 0, more) - bytes;
    return longer;
}

bool gw_gauges_grow(gw_coordinator *c, uint32_t engines)
{
    gw_gauges *g = c->gauges;
    size_t now = c->view.engine_count, row = c->trainer_count * sizeof *g->seen;
    return !g || (extend(&g->engines, now * sizeof *g->engines, engines * sizeof *g->engines) &&
                  extend(&g->seen, now * row, engines * row));
}

static void mark(const gw_coordinator *c, gw_gauges *g, int to, int from)
{
    g->job[to] = g->job[from];
    for (uint32_t i = 0; i < c->view.engine_count; i++)
        g->engines[i][to] = g->engines[i][from];
    for (uint32_t rank = 0; rank < c->trainer_count; rank++)
        g->delays[rank][to] = g->delays[rank][from];
}

/* Engines wait side by side, so what another has reported meanwhile is not added to. */
static void take_delays(const gw_coordinator *c, gw_gauges *g, const gw_report *report)
{
    gw_time *seen = g->seen + (size_t)report->engine * c->trainer_count;
    gw_codec codec = gw_reader(report->delays);
    for (uint32_t rank = 0; rank < c->trainer_count; rank++) {
        uint32_t microseconds;
        GW_CODE(&codec, microseconds);
        seen[rank] = GW_MAX(g->delays[rank][NOW], seen[rank] + microseconds * UINT64_C(1000));
        g->delays[rank][NOW] = seen[rank];
    }
}

static void take_steps(const gw_coordinator *c, gw_bytes steps)
{
    for (gw_codec codec = gw_reader(steps); gw_codec_more(&codec);) {
        gw_tensor_step reached;
        GW_CODE(&codec, reached);
        gw_entry *entry = gw_entry_at(c, reached.tensor);
        if (entry)
            entry->step = GW_MAX(entry->step, reached.step);
    }
}

static void take_tables(gw_gauges *g, const gw_report *report)
{
    table_reading *all = (table_reading *)(void *)g->tables.data;
    size_t kept = 0;
    for (size_t i = 0; i < g->tables.size / sizeof *all; i++)
        if (all[i].engine != report->engine)
            all[kept++] = all[i];
    g->tables.size = kept * sizeof *all;
    for (gw_codec codec = gw_reader(report->tables); gw_codec_more(&codec);) {
        table_reading reading = {.engine = report->engine};
        GW_CODE(&codec, reading.size);
        gw_buf_add(&g->tables, &reading, sizeof reading);
    }
}

gw_table_size gw_table_total(const gw_coordinator *c, uint32_t tensor)
{
    gw_table_size total = {.tensor = tensor};
    gw_buf readings = c->gauges ? c->gauges->tables : (gw_buf){0};
    for (size_t at = 0; at < readings.size; at += sizeof(table_reading)) {
        const gw_table_size *size = &((const table_reading *)(void *)(readings.data + at))->size;
        if (size->tensor != tensor)
            continue;
        total.rows += size->rows;
        total.candidates += size->candidates;
        total.bytes += size->bytes;
        total.refused += size->refused;
    }
    return total;
}

void gw_gauges_take(gw_coordinator *c, const gw_report *report)
{
    gw_report *filed = &c->reports[report->engine];
    *filed = *report;
    filed->delays = filed->steps = filed->tables = (gw_bytes){0};
    take_steps(c, report->steps);
    gw_gauges *g = c->gauges = c->gauges ? c->gauges : gauges_new(c);
    if (!g)
        return;
    take_delays(c, g, report);
    take_tables(g, report);
    g->engines[report->engine][NOW] =
        (engine_reading){report->bytes_in, report->bytes_out, report->time};
    g->job[NOW] = (job_reading){gw_now(c), GW_MAX(g->job[NOW].step, report->top_step)};
    if (g->training && gw_now(c) - g->job[NEWER].at < WINDOW)
        return;
    mark(c, g, OLDER, g->training ? NEWER : NOW); /* the start, and a restored step, are no rate */
    mark(c, g, NEWER, NOW);
    g->training |= report->top_step > 0;
}

/* An engine that has gone keeps its counters, but has no rates and holds nothing. */
static void forget_engine(gw_coordinator *c, uint32_t engine)
{
    gw_report *report = &c->reports[engine];
    report->model_bytes = report->held_bytes = report->resident_bytes = 0;
    if (!c->gauges)
        return;
    take_tables(c->gauges, &(gw_report){.engine = engine});
    memset(c->gauges->engines[engine], 0, sizeof *c->gauges->engines);
}

void gw_gauges_begin_epoch(gw_coordinator *c)
{
    uint32_t engine = 0;
    for (const gw_view_server *s = c->view.servers; s < c->view.servers + c->server_count; s++) {
        for (uint32_t end = engine + s->engines; engine < end; engine++) {
            c->reports[engine].stuck_for = 0;
            if (s->state == GW_GONE)
                forget_engine(c, engine);
        }
    }
}

uint64_t gw_job_step(const gw_coordinator *c)
{
    uint64_t step = c->saver.step;
    for (uint32_t i = 0; c->reports && i < c->view.engine_count; i++)
        step = GW_MAX(step, c->reports[i].top_step);
    return step;
}

/* Reports that arrive together say nothing about a rate. */
static double per_second(double amount, gw_time span)
{
    return span >= GW_TICK ? amount / gw_seconds(span) : 0;
}

double gw_steps_per_second(const gw_coordinator *c)
{
    const job_reading *job = c->gauges ? c->gauges->job : NULL;
    return job ? per_second((double)(job[NOW].step - job[OLDER].step), job[NOW].at - job[OLDER].at)
               : 0;
}

static gw_time age(const gw_time_split *time)
{
    return time->accumulate + time->update + time->wire + time->idle;
}

gw_rates gw_engine_rates(const gw_coordinator *c, uint32_t engine)
{
    if (!c->gauges)
        return (gw_rates){0};
    const engine_reading *now = &c->gauges->engines[engine][NOW],
                         *then = &c->gauges->engines[engine][OLDER];
    gw_time span = age(&now->time) - age(&then->time);
    return (gw_rates){per_second((double)(now->bytes_in - then->bytes_in), span),
                      per_second((double)(now->bytes_out - then->bytes_out), span),
                      per_second(gw_seconds(now->time.accumulate - then->time.accumulate), span),
                      per_second(gw_seconds(now->time.update - then->time.update), span),
                      per_second(gw_seconds(now->time.wire - then->time.wire), span)};
}

gw_time gw_rank_delay(const gw_coordinator *c, uint32_t rank)
{
    return c->gauges ? c->gauges->delays[rank][NOW] : 0;
}

double gw_rank_delay_share(const gw_coordinator *c, uint32_t rank)
{
    const gw_gauges *g = c->gauges;
    if (!g)
        return 0;
    double share = per_second(gw_seconds(g->delays[rank][NOW] - g->delays[rank][OLDER]),
                              g->job[NOW].at - g->job[OLDER].at);
    return GW_MIN(share, 1.0);
}
