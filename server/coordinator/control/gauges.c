#include "server/coordinator/control/gauges.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/proto/view.h"

#define WINDOW (5 * GW_SECOND)

/* Each figure is kept as it is now, and as it was at the start of each of the last two windows. */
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

typedef struct gw_gauge_history {
    bool training;
    job_reading job[READINGS];
    engine_reading (*engines)[READINGS];
    gw_time (*delays)[READINGS];
    gw_time *seen; /* for each engine, every rank's delay as of that engine's last report */
    gw_buf tables; /* of table_reading */
} history;

static void history_free(history *g)
{
    if (!g)
        return;
    free(g->engines);
    free(g->delays);
    free(g->seen);
    gw_buf_free(&g->tables);
    free(g);
}

static history *history_new(const gw_gauges *gauges)
{
    history *g = calloc(1, sizeof *g);
    if (!g)
        return NULL;
    g->engines = calloc(gauges->job->view.engine_count, sizeof *g->engines);
    g->delays = calloc(gauges->members->trainer_count, sizeof *g->delays);
    g->seen = calloc((size_t)gauges->job->view.engine_count * gauges->members->trainer_count,
                     sizeof *g->seen);
    if (g->engines && g->delays && g->seen)
        return g;
    history_free(g);
    return NULL;
}

void gw_gauges_free(gw_gauges *gauges)
{
    history_free(gauges->history);
    free(gauges->reports);
}

bool gw_gauges_start(gw_gauges *gauges, uint32_t engines)
{
    free(gauges->reports);
    gauges->reports = calloc(engines, sizeof *gauges->reports);
    return gauges->reports;
}

static bool extend(void *array, size_t bytes, size_t more)
{
    char *longer = realloc(*(void **)array, bytes + more);
    if (longer)
        *(void **)array = (char *)memset(longer + bytes, 0, more) - bytes;
    return longer;
}

bool gw_gauges_grow(gw_gauges *gauges, uint32_t engines)
{
    history *g = gauges->history;
    size_t now = gauges->job->view.engine_count,
           row = gauges->members->trainer_count * sizeof *g->seen;
    if (!extend(&gauges->reports, now * sizeof(gw_report), engines * sizeof(gw_report)))
        return false;
    return !g || (extend(&g->engines, now * sizeof *g->engines, engines * sizeof *g->engines) &&
                  extend(&g->seen, now * row, engines * row));
}

static void copy_readings(const gw_gauges *gauges, history *g, int to, int from)
{
    g->job[to] = g->job[from];
    for (uint32_t i = 0; i < gauges->job->view.engine_count; i++)
        g->engines[i][to] = g->engines[i][from];
    for (uint32_t rank = 0; rank < gauges->members->trainer_count; rank++)
        g->delays[rank][to] = g->delays[rank][from];
}

/*
 * Engines wait for a rank at the same time, so its delay is the furthest that any engine takes it,
 * and not their sum.
 */
static void take_delays(const gw_gauges *gauges, history *g, const gw_report *report)
{
    gw_time *seen = g->seen + (size_t)report->engine * gauges->members->trainer_count;
    gw_codec codec = gw_reader(report->delays);
    for (uint32_t rank = 0; rank < gauges->members->trainer_count; rank++) {
        uint32_t microseconds;
        GW_CODE(&codec, microseconds);
        seen[rank] = GW_MAX(g->delays[rank][NOW], seen[rank] + microseconds * UINT64_C(1000));
        g->delays[rank][NOW] = seen[rank];
    }
}

static void take_steps(const gw_gauges *gauges, gw_bytes steps)
{
    for (gw_codec codec = gw_reader(steps); gw_codec_more(&codec);) {
        gw_tensor_step reached;
        GW_CODE(&codec, reached);
        gw_entry *entry = gw_entry_at(gauges->catalog, reached.tensor);
        if (entry)
            entry->step = GW_MAX(entry->step, reached.step);
    }
}

static void take_tables(history *g, const gw_report *report)
{
    table_reading *all = (table_reading *)(void *)g->tables.data;
    size_t logged = 0;
    for (size_t i = 0; i < g->tables.size / sizeof *all; i++)
        if (all[i].engine != report->engine)
            all[logged++] = all[i];
    g->tables.size = logged * sizeof *all;
    for (gw_codec codec = gw_reader(report->tables); gw_codec_more(&codec);) {
        table_reading reading = {.engine = report->engine};
        GW_CODE(&codec, reading.size);
        gw_buf_add(&g->tables, &reading, sizeof reading);
    }
}

gw_table_size gw_table_total(const gw_gauges *gauges, uint32_t tensor)
{
    gw_table_size total = {.tensor = tensor};
    gw_buf readings = gauges->history ? gauges->history->tables : (gw_buf){0};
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

void gw_gauges_take(gw_gauges *gauges, const gw_report *report)
{
    gw_report *filed = &gauges->reports[report->engine];
    *filed = *report;
    filed->delays = filed->steps = filed->tables = (gw_bytes){0};
    take_steps(gauges, report->steps);
    history *g = gauges->history = gauges->history ? gauges->history : history_new(gauges);
    if (!g)
        return;
    take_delays(gauges, g, report);
    take_tables(g, report);
    g->engines[report->engine][NOW] =
        (engine_reading){report->bytes_in, report->bytes_out, report->time};
    g->job[NOW] = (job_reading){gw_now(gauges->job), GW_MAX(g->job[NOW].step, report->top_step)};
    if (g->training && gw_now(gauges->job) - g->job[NEWER].at < WINDOW)
        return;
    /* Until training begins, the jump to a restored step must not count as a rate. */
    copy_readings(gauges, g, OLDER, g->training ? NEWER : NOW);
    copy_readings(gauges, g, NEWER, NOW);
    g->training |= report->top_step > 0;
}

/* An engine that has gone keeps its counters, but has no rates and holds nothing. */
static void forget_engine(gw_gauges *gauges, uint32_t engine)
{
    gw_report *report = &gauges->reports[engine];
    report->model_bytes = report->held_bytes = report->resident_bytes = 0;
    if (!gauges->history)
        return;
    take_tables(gauges->history, &(gw_report){.engine = engine});
    memset(gauges->history->engines[engine], 0, sizeof *gauges->history->engines);
}

void gw_gauges_begin_epoch(gw_gauges *gauges)
{
    uint32_t engine = 0;
    for (const gw_view_server *s = gauges->job->view.servers;
         s < gauges->job->view.servers + gauges->members->server_count; s++) {
        for (uint32_t end = engine + s->engines; engine < end; engine++) {
            gauges->reports[engine].stuck_for = 0;
            if (s->state == GW_GONE)
                forget_engine(gauges, engine);
        }
    }
}

uint64_t gw_job_step(const gw_gauges *gauges)
{
    uint64_t step = gauges->contents->step;
    for (uint32_t i = 0; gauges->job->placed && i < gauges->job->view.engine_count; i++)
        step = GW_MAX(step, gauges->reports[i].top_step);
    return step;
}

/* A span below one tick gives 0: reports that arrive together say nothing about a rate. */
static double per_second(double amount, gw_time span)
{
    return span >= GW_TICK ? amount / gw_seconds(span) : 0;
}

double gw_steps_per_second(const gw_gauges *gauges)
{
    const job_reading *job = gauges->history ? gauges->history->job : NULL;
    return job ? per_second((double)(job[NOW].step - job[OLDER].step), job[NOW].at - job[OLDER].at)
               : 0;
}

static gw_time age(const gw_time_split *time)
{
    return time->accumulate + time->update + time->wire + time->idle;
}

gw_rates gw_engine_rates(const gw_gauges *gauges, uint32_t engine)
{
    if (!gauges->history)
        return (gw_rates){0};
    const engine_reading *now = &gauges->history->engines[engine][NOW],
                         *then = &gauges->history->engines[engine][OLDER];
    gw_time span = age(&now->time) - age(&then->time);
    return (gw_rates){per_second((double)(now->bytes_in - then->bytes_in), span),
                      per_second((double)(now->bytes_out - then->bytes_out), span),
                      per_second(gw_seconds(now->time.accumulate - then->time.accumulate), span),
                      per_second(gw_seconds(now->time.update - then->time.update), span),
                      per_second(gw_seconds(now->time.wire - then->time.wire), span)};
}

gw_time gw_rank_delay(const gw_gauges *gauges, uint32_t rank)
{
    return gauges->history ? gauges->history->delays[rank][NOW] : 0;
}

double gw_rank_delay_share(const gw_gauges *gauges, uint32_t rank)
{
    const history *g = gauges->history;
    if (!g)
        return 0;
    double share = per_second(gw_seconds(g->delays[rank][NOW] - g->delays[rank][OLDER]),
                              g->job[NOW].at - g->job[OLDER].at);
    return GW_MIN(share, 1.0);
}
