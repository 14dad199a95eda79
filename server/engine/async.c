/*
 * Asynchronous steps. Every push is a step of its own in each chunk, in whatever order they arrive
 * there, so the chunks of a shard may be at any steps. The shard's is the furthest.
 */
#include "server/engine/async.h"

#include <stdlib.h>

#include "server/engine/state.h"

size_t gw_async_bytes(const gw_engine *engine, const gw_options *options)
{
    return options->mode == GW_MODE_ASYNC
               ? sizeof(gw_async_chunk) + engine->trainers * sizeof(uint64_t)
               : 0;
}

void gw_async_unequip(gw_shard *shard)
{
    size_t bytes = gw_async_bytes(shard->engine, &(gw_options){.mode = GW_MODE_ASYNC});
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        shard->engine->bookkeeping -= chunk->async ? bytes : 0;
        free(chunk->async);
        chunk->async = NULL;
    }
}

gw_status gw_async_equip(gw_shard *shard, gw_error *err)
{
    size_t bytes = gw_async_bytes(shard->engine, &shard->options);
    if (!bytes)
        gw_async_unequip(shard);
    for (uint32_t i = 0; bytes && i < shard->chunk_count; i++) {
        if (shard->chunks[i].async)
            continue;
        shard->chunks[i].async = calloc(1, bytes);
        if (!shard->chunks[i].async)
            return gw_fail(err, GW_ERR_LIMIT, "out of memory");
        shard->engine->bookkeeping += bytes;
    }
    return GW_OK;
}

/* The number of the rank's last push that the chunk has, applied or not. */
static uint64_t last_taken(const gw_chunk *chunk, uint32_t rank)
{
    const gw_async_chunk *async = chunk->async;
    return async->number && async->rank == rank ? async->number : async->applied[rank];
}

/* ---- Applying ---- */

/* The only change that a push makes to a chunk. False for "not now", with nothing changed. */
static bool apply(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_async_chunk *async = chunk->async;
    uint64_t updates = chunk->updates;
    GW_ASSERT(async->number > async->applied[async->rank]);
    shard->options.hyper = async->hyper;
    if (shard->engine->view.paused || !gw_chunk_apply(chunk))
        return false;
    gw_chunk_commit(chunk);
    gw_chunk_clear(chunk);
    chunk->step++;
    async->applied[async->rank] = async->number;
    async->number = 0;
    if (!chunk->index && chunk->updates > updates)
        gw_clock_note_update(&shard->seats[async->rank], updates);
    return true;
}

static void finish_if_whole(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    if (seat->push.counted < shard->chunk_count)
        return;
    shard->applied = *seat->parked;
    gw_push_finish(seat);
    gw_clock_advance(seat, seat->push.clock);
    gw_cut_step_closed(shard);
}

static bool try_apply(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    gw_seat *seat = &shard->seats[chunk->async->rank];
    bool running =
        seat->push.state == GW_PUSH_ADMITTED && seat->push.step + 1 == chunk->async->number;
    if (!engine->view.paused && !gw_chunk_may_change(chunk, GW_CHANGE_APPLY))
        return false;
    if (!apply(chunk)) {
        gw_list_add(&engine->stalled, &chunk->stalled);
        return false;
    }
    shard->step = GW_MAX(shard->step, chunk->step);
    gw_shard_report_step(shard);
    engine->report.updates++;
    gw_readers_wake(shard);
    if (running) {
        seat->push.counted++;
        finish_if_whole(seat);
    }
    return true;
}

void gw_async_retry(gw_chunk *chunk)
{
    if (chunk->async->number && try_apply(chunk))
        gw_shard_touch(chunk->shard);
}

/* ---- Arriving ---- */

static bool is_granted(const gw_seat *seat, const gw_chunk *chunk)
{
    const gw_lane *lane = gw_seat_lane(seat, seat->push.serial);
    if (!lane)
        return false;
    GW_LIST_EACH (slot, &lane->grants, const gw_slot, link)
        if (slot->op == seat->push.op && slot->position == chunk - chunk->shard->chunks)
            return true;
    return false;
}

bool gw_async_lacks(const gw_seat *seat, const gw_chunk *chunk)
{
    return seat->push.state == GW_PUSH_ADMITTED && last_taken(chunk, seat->rank) <= seat->push.step;
}

bool gw_async_wants(const gw_seat *seat, const gw_chunk *chunk)
{
    return gw_async_lacks(seat, chunk) && !is_granted(seat, chunk);
}

/* What meets a busy chunk is asked for again later: if it waited, it could take the last slot. */
void gw_async_take(gw_seat *seat, gw_chunk *chunk, gw_slot *slot)
{
    gw_shard *shard = chunk->shard;
    gw_async_chunk *async = chunk->async;
    if (async->number) {
        seat->push.cursor = GW_MIN(seat->push.cursor, (uint32_t)(chunk - shard->chunks));
        if (slot)
            gw_slot_free(shard->engine, slot);
        return;
    }
    async->number = seat->push.step + 1;
    async->rank = seat->rank;
    async->since = *shard->engine->config.now;
    async->hyper = *seat->parked;
    gw_chunk_add(chunk, seat, slot);
    if (!try_apply(chunk) && seat->push.zero_copy && chunk->waiting_count)
        gw_chunk_fold(chunk); /* a loan may end at any moment */
}

static void read_loan(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    gw_engine *engine = shard->engine;
    while (gw_seat_lends(seat) && seat->push.cursor < shard->chunk_count && !engine->on_break) {
        gw_chunk *chunk = &shard->chunks[seat->push.cursor];
        bool wanted = gw_async_wants(seat, chunk);
        if (wanted && chunk->async->number)
            return;
        if (wanted && !gw_chunk_may_copy(chunk)) {
            gw_push_stall(seat);
            return;
        }
        seat->push.cursor++;
        if (!wanted)
            continue;
        gw_async_take(seat, chunk, chunk->elements ? gw_loan_slot(chunk, seat) : NULL);
        gw_sweep_count(shard, chunk->elements);
    }
}

/* After a break it goes on with the next rank, so that no lender waits for ever behind others. */
void gw_async_sweep(gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    for (uint32_t i = 0; i < engine->trainers && !engine->on_break; i++) {
        gw_seat *seat = &shard->seats[shard->next_lender];
        shard->next_lender = (shard->next_lender + 1) % engine->trainers;
        gw_push_wake(seat);
        read_loan(seat);
    }
    if (!engine->on_break)
        return;
    gw_shard_touch(shard);
    engine->config.host->resume_soon(engine->config.host);
}

/* ---- Messages ---- */

bool gw_async_on_enter(gw_lane *lane, gw_seat *seat, const gw_transfer *enter)
{
    const gw_shard *shard = seat->shard;
    gw_msg entered = {.type = GW_MSG_ENTERED,
                      .transfer = {.tensor = shard->tensor,
                                   .op = enter->op,
                                   .detail = shard->step,
                                   .hyper = *gw_seat_first_hyper(seat)}};
    if (seat->push.state == GW_PUSH_ADMITTED)
        return false;
    for (const gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++)
        entered.transfer.step = GW_MAX(entered.transfer.step, last_taken(chunk, seat->rank));
    entered.transfer.clock = gw_clock_start(seat);
    gw_conn_send(lane->conn, &entered);
    return true;
}

static bool is_valid(const gw_lane *lane, const gw_seat *seat, const gw_transfer *push)
{
    const gw_seat_push *last = &seat->push;
    bool repeat = gw_seat_repeats(seat, push), idle = gw_seat_idle(seat);
    return (repeat ? last->serial != lane->open.serial && last->state != GW_PUSH_STORING : idle) &&
           push->clock && !push->staged && gw_step_plausible(seat->shard, push);
}

/* A repeat is treated as any push, since the chunks know what they have. Only its status is kept.
 */
bool gw_async_on_push(gw_lane *lane, gw_seat *seat, const gw_transfer *push)
{
    gw_shard *shard = seat->shard;
    bool repeat = seat->push.op == push->op, may_be_repeat = seat->push.state == GW_PUSH_NONE;
    if (!is_valid(lane, seat, push))
        return false;
    if (!gw_seat_keep_hyper(seat, &push->hyper))
        return true;
    gw_list_remove(&seat->push.turn.link);
    seat->push = (gw_seat_push){.serial = lane->open.serial,
                                .op = push->op,
                                .step = push->step,
                                .clock = push->clock,
                                .weight = push->weight,
                                .rows = push->rows,
                                .empty = push->empty,
                                .has_rows = push->has_rows,
                                .state = GW_PUSH_ADMITTED,
                                .status = repeat ? seat->push.status : GW_OK};
    if (gw_shard_lacks_values(shard)) {
        seat->push.status = GW_ERR_NO_VALUES;
        gw_push_finish(seat);
        return true;
    }
    for (const gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++)
        seat->push.counted += chunk->async->applied[seat->rank] > push->step;
    if (may_be_repeat)
        gw_marks_recall(seat);
    gw_clock_advance(seat, push->clock - 1);
    finish_if_whole(seat);
    gw_push_take_loan(lane, seat, push);
    if (push->data.size)
        gw_push_take_inline(seat, push->data);
    if (gw_seat_lends(seat))
        gw_shard_touch(shard);
    gw_push_wake(seat);
    return true;
}

void gw_async_report(gw_engine *engine, gw_report *report)
{
    gw_time now = *engine->config.now;
    GW_LIST_EACH (chunk, &engine->stalled, gw_chunk, stalled) {
        if (chunk->async && engine->view.paused)
            chunk->async->since = now;
        if (!chunk->async || now - chunk->async->since <= report->stuck_for)
            continue;
        report->stuck_tensor = chunk->shard->tensor;
        report->stuck_step = chunk->step;
        report->stuck_for = now - chunk->async->since;
        report->stuck_on = (gw_ranks){0};
    }
}
