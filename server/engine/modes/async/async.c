#include "server/engine/modes/async/async.h"

#include <stdlib.h>

#include "server/engine/core/lane.h"
#include "server/engine/core/rank.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/work.h"
#include "server/engine/data/dense.h"
#include "server/engine/data/table.h"
#include "server/engine/modes/async/applying.h"
#include "server/engine/modes/async/clocks.h"
#include "server/engine/modes/push.h"
#include "server/engine/modes/zero_copy.h"

/* ---- State ---- */

size_t gw_async_shard_bytes(const gw_engine *engine)
{
    return sizeof(gw_async_shard) + engine->trainers * sizeof(gw_rank_clock);
}

bool gw_async_attach(gw_shard *shard)
{
    shard->async = calloc(1, gw_async_shard_bytes(shard->engine));
    if (!shard->async)
        return false;
    gw_list_init(&shard->async->held_back);
    for (uint32_t rank = 0; !shard->backup && rank < shard->engine->trainers; rank++)
        shard->ranks[rank].clock = &shard->async->clocks[rank];
    return true;
}

size_t gw_async_chunk_bytes(const gw_engine *engine, const gw_options *options)
{
    return options->mode == GW_MODE_ASYNC
               ? sizeof(gw_async_chunk) + engine->trainers * sizeof(uint64_t)
               : 0;
}

static void unequip(gw_shard *shard)
{
    size_t bytes = gw_async_chunk_bytes(shard->engine, &(gw_options){.mode = GW_MODE_ASYNC});
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        shard->engine->memory.bookkeeping -= chunk->async ? bytes : 0;
        free(chunk->async);
        chunk->async = NULL;
        chunk->applied = NULL;
    }
}

gw_status gw_async_equip(gw_shard *shard, gw_error *err)
{
    size_t bytes = gw_async_chunk_bytes(shard->engine, &shard->options);
    if (!bytes)
        unequip(shard);
    for (uint32_t i = 0; bytes && i < shard->chunk_count; i++) {
        if (shard->chunks[i].async)
            continue;
        shard->chunks[i].async = calloc(1, bytes);
        if (!shard->chunks[i].async)
            return gw_fail(err, GW_ERR_LIMIT, "out of memory");
        shard->chunks[i].applied = shard->chunks[i].async->applied;
        shard->engine->memory.bookkeeping += bytes;
    }
    return GW_OK;
}

void gw_async_detach(gw_shard *shard)
{
    unequip(shard);
    free(shard->async);
}

void gw_async_recover(gw_shard *shard)
{
    shard->step = 0;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        for (uint32_t rank = 0; rank < shard->engine->trainers; rank++)
            if (chunk->last_pushes[rank].step != (uint32_t)chunk->applied[rank])
                chunk->last_pushes[rank] = (gw_last_push){0};
        shard->step = GW_MAX(shard->step, chunk->step);
        shard->barriers = chunk->step == shard->step ? chunk->barriers : shard->barriers;
    }
}

/* ---- Gradients ---- */

/* The number of the rank's last push that the chunk has, applied or not. */
static uint64_t last_taken(const gw_chunk *chunk, uint32_t rank)
{
    const gw_async_chunk *async = chunk->async;
    return async->number && async->rank == rank ? async->number : chunk->applied[rank];
}

static bool is_granted(const gw_rank_state *rs, const gw_chunk *chunk)
{
    const gw_lane *lane = gw_rank_lane(rs, rs->push.serial);
    if (!lane)
        return false;
    GW_LIST_EACH (buffer, &lane->grants, const gw_recv_buffer, link)
        if (buffer->op == rs->push.op && buffer->position == chunk - chunk->shard->chunks)
            return true;
    return false;
}

static bool lacks(const gw_rank_state *rs, const gw_chunk *chunk)
{
    return rs->push.state == GW_PUSH_ADMITTED && last_taken(chunk, rs->rank) <= rs->push.step;
}

static bool wants(const gw_rank_state *rs, const gw_chunk *chunk)
{
    return lacks(rs, chunk) && !is_granted(rs, chunk);
}

/* A chunk takes one push at a time. */
static bool may_grant(const gw_rank_state *rs, const gw_chunk *chunk)
{
    (void)rs;
    return !chunk->async->number;
}

/* The table takes no other batch until `busy` is back at 0. */
static void take_batch(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    gw_chunk *end = shard->chunks + shard->chunk_count;
    for (gw_chunk *chunk = shard->chunks; chunk < end; chunk++)
        shard->table->busy += lacks(rs, chunk);
    for (gw_chunk *chunk = shard->chunks; chunk < end; chunk++) {
        if (!lacks(rs, chunk))
            continue;
        chunk->trains |= rs->push.has_rows && rs->push.weight > 0;
        gw_async_take(rs, chunk, NULL);
    }
}

static void read_zero_copy(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    gw_engine *engine = shard->engine;
    while (gw_zero_copy_ready(rs) && rs->push.cursor < shard->chunk_count &&
           !engine->work.yielded) {
        gw_chunk *chunk = &shard->chunks[rs->push.cursor];
        bool wanted = wants(rs, chunk);
        if (wanted && chunk->async->number)
            return;
        if (wanted && !gw_chunk_may_copy(chunk)) {
            gw_push_stall(rs);
            return;
        }
        rs->push.cursor++;
        if (!wanted)
            continue;
        gw_async_take(rs, chunk, chunk->elements ? gw_zero_copy_buffer(chunk, rs) : NULL);
        gw_sweep_count(shard, chunk->elements);
    }
}

/*
 * Reads zero-copy gradients, and wakes pushes that met a busy chunk. After yielding it goes on with
 * the next rank, so that none waits for ever behind others.
 */
static void sweep(gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    for (uint32_t i = 0; i < engine->trainers && !engine->work.yielded; i++) {
        gw_rank_state *rs = &shard->ranks[shard->async->next_rank];
        shard->async->next_rank = (shard->async->next_rank + 1) % engine->trainers;
        gw_push_wake(rs);
        read_zero_copy(rs);
    }
    if (!engine->work.yielded)
        return;
    gw_shard_mark_dirty(shard);
    engine->config.host->resume_soon(engine->config.host);
}

/* ---- Messages ---- */

/* Tells the rank which number its next push has, and its clock. */
static bool on_enter(gw_lane *lane, gw_rank_state *rs, const gw_enter_body *enter)
{
    const gw_shard *shard = rs->shard;
    gw_msg msg = {.type = GW_MSG_ENTERED,
                  .entered = {.head = {shard->tensor, enter->head.op},
                              .shard_step = shard->step,
                              .hyper = *gw_rank_first_hyper(rs)}};
    if (rs->push.state == GW_PUSH_ADMITTED)
        return false;
    for (const gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++)
        msg.entered.step = GW_MAX(msg.entered.step, last_taken(chunk, rs->rank));
    msg.entered.clock = gw_clock_start(rs);
    gw_conn_send(lane->conn, &msg);
    return true;
}

static void on_resume(gw_rank_state *rs, const gw_push_body *resume)
{
    gw_clock_advance(rs, resume->clock);
}

static bool on_skip(gw_lane *lane, gw_rank_state *rs, const gw_skip_body *skip)
{
    (void)lane;
    gw_clock_advance(rs, skip->clock);
    return true;
}

static bool is_valid(const gw_lane *lane, const gw_rank_state *rs, const gw_push_body *push)
{
    const gw_rank_push *last = &rs->push;
    bool repeat = gw_push_is_repeat(rs, &push->head), idle = gw_rank_is_idle(rs);
    return (repeat ? last->serial != lane->open.serial && last->state != GW_PUSH_STORING : idle) &&
           push->clock && !push->staged && push->step <= INT64_MAX &&
           gw_push_plausible(rs->shard, push);
}

/*
 * A repeat is treated as any push, since the chunks know what they have. Only its status is kept.
 */
static gw_announced announce(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push)
{
    gw_shard *shard = rs->shard;
    bool repeat = rs->push.op == push->head.op, may_be_repeat = rs->push.state == GW_PUSH_NONE;
    if (!is_valid(lane, rs, push))
        return GW_ANNOUNCED_INVALID;
    if (!gw_rank_keep_hyper(rs, &push->hyper))
        return GW_ANNOUNCED_DONE;
    gw_list_remove(&rs->push.entry.link);
    rs->push = (gw_rank_push){.serial = lane->open.serial,
                              .op = push->head.op,
                              .step = push->step,
                              .clock = push->clock,
                              .weight = push->weight,
                              .rows = push->rows,
                              .empty = push->empty,
                              .has_rows = push->has_rows,
                              .state = GW_PUSH_ADMITTED,
                              .status = repeat ? rs->push.status : GW_OK};
    if (gw_shard_lacks_values(shard)) {
        rs->push.status = GW_ERR_NO_VALUES;
        gw_push_finish(rs, NULL);
        return GW_ANNOUNCED_DONE;
    }
    for (const gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++)
        rs->push.counted += chunk->applied[rs->rank] > push->step;
    if (may_be_repeat)
        gw_push_recall(rs);
    gw_clock_advance(rs, push->clock - 1);
    gw_async_finish_if_whole(rs);
    gw_zero_copy_map(lane, rs, push);

    if (gw_zero_copy_ready(rs))
        gw_shard_mark_dirty(shard);
    gw_push_wake(rs);
    return GW_ANNOUNCED_NEW;
}

/* ---- Questions ---- */

static bool includes(const gw_rank_state *rs, const gw_chunk *chunk)
{
    return rs->push.state == GW_PUSH_ADMITTED && chunk->async->rank == rs->rank &&
           chunk->async->number == rs->push.step + 1;
}

static gw_step_params params(const gw_chunk *chunk, gw_change_kind kind)
{
    const gw_async_chunk *async = chunk->async;
    (void)kind;
    return (gw_step_params){.hyper = async->hyper,
                            .adopted = true,
                            .scale = 1,
                            .rank = async->rank,
                            .number = async->number};
}

static gw_hyper last_hyper(const gw_chunk *chunk)
{
    return chunk->shard->applied;
}

const gw_mode_ops gw_async_ops = {.enter = on_enter,
                                  .skip = on_skip,
                                  .resume = on_resume,
                                  .announce = announce,
                                  .lacks = lacks,
                                  .wants = wants,
                                  .may_grant = may_grant,
                                  .take = gw_async_take,
                                  .take_batch = take_batch,
                                  .retry = gw_async_retry,
                                  .sweep = sweep,
                                  .includes = includes,
                                  .params = params,
                                  .last_hyper = last_hyper};
