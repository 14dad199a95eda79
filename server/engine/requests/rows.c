#include "server/engine/requests/rows.h"

#include <stdlib.h>
#include <string.h>

#include "server/engine/core/grants.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/memory.h"
#include "server/engine/core/mode.h"
#include "server/engine/core/rank.h"
#include "server/engine/data/batch.h"
#include "server/engine/data/sparse.h"
#include "server/engine/data/table.h"
#include "server/engine/data/table_room.h"
#include "server/engine/modes/push.h"
#include "server/engine/replication/changes.h"
#include "server/engine/replication/proposals.h"
#include "server/engine/requests/lookups.h"

#define WHOLE UINT32_MAX /* as a push's cursor: the batch has arrived, and waits to be used */

static bool looks_up(const gw_rank_push *push)
{
    return push->state == GW_PUSH_STORING && push->verb != GW_ROWS_WRITE;
}

static uint64_t bytes_due(const gw_rank_state *rs)
{
    return gw_batch_bytes(rs->push.rows, looks_up(&rs->push) ? 0 : gw_shard_width(rs->shard));
}

static uint64_t fragment_bytes(const gw_rank_state *rs)
{
    return rs->shard->engine->config.settings->job.chunk_size;
}

/* Whether the request's batch is still of any use. */
static bool wanted(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    if (rs->push.state != GW_PUSH_ADMITTED)
        return rs->push.state == GW_PUSH_STORING;
    for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
        if (shard->mode->lacks(rs, c))
            return true;
    return false;
}

/* ---- A whole batch ---- */

/* Gives the batch to the open step. If the table is busy, the mode wakes the push later. */
static void count(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;

    rs->push.cursor = WHOLE;
    if (shard->table->busy)
        return;
    if (rs->batch && rs->push.weight > 0) {
        gw_batches_add(shard->table, rs->batch);
        rs->batch = NULL;
    }
    gw_batch_free(shard->engine, &rs->batch);
    shard->mode->take_batch(rs);
}

/* A push that is refused still counts, with weight zero, so that its step closes. */
static void refuse(gw_rank_state *rs, gw_status status)
{
    gw_batch_free(rs->shard->engine, &rs->batch);
    gw_list_remove(&rs->push.entry.link);
    rs->push.status = status;
    rs->push.weight = 0;
    if (rs->push.state == GW_PUSH_ADMITTED)
        count(rs);
    else if (looks_up(&rs->push))
        gw_lookup_start(rs);
    else
        gw_push_finish(rs, NULL);
}

void gw_rows_finish_write(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    gw_rank_push *push = &rs->push;
    if (push->state != GW_PUSH_STORING || push->counted < shard->chunk_count)
        return;
    if (gw_shard_safe(shard, &push->safe))
        gw_push_finish(rs, NULL);
    else
        shard->writes.waiting = true;
}

/* Returns false if any row was not written. */
static bool write_bucket(gw_chunk *chunk, gw_row_list *values)
{
    size_t refused;
    if (gw_chunk_write_rows(chunk, values, &refused))
        return false;
    gw_replica_written(chunk,
                       chunk->replica.followers ? gw_rows_to_block(chunk->shard, values) : NULL);
    return !refused;
}

/* `counted` is the next bucket to write, so a write that has had to wait goes on from there. */
static void write_rows(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    gw_rank_push *push = &rs->push;
    push->cursor = WHOLE;
    for (uint32_t i = push->counted; i < shard->chunk_count; i++) {
        gw_chunk *chunk = &shard->chunks[i];
        gw_row_list values = gw_batch_list(rs->batch, chunk->index, gw_shard_width(shard));
        push->counted = i;
        if (values.count && !gw_chunk_may_write_rows(chunk)) {
            gw_push_stall(rs);
            return;
        }
        if (values.count && !write_bucket(chunk, &values))
            push->status = GW_ERR_LIMIT;
    }
    push->counted = shard->chunk_count;
    gw_batch_free(shard->engine, &rs->batch);
    gw_rows_finish_write(rs);
}

static void take_whole(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    gw_list_remove(&rs->push.entry.link);
    if (!gw_batch_find_starts(shard, rs->batch)) {
        gw_error_set(&shard->table->trouble, GW_ERR_TRANSPORT,
                     "its ids were out of order, or another engine's");
        refuse(rs, GW_ERR_TRANSPORT);
    } else if (rs->push.state == GW_PUSH_ADMITTED) {
        count(rs);
    } else if (looks_up(&rs->push)) {
        gw_lookup_start(rs);
    } else {
        write_rows(rs);
    }
}

/* ---- Fragments ---- */

/* Batches within the quota are always taken, so that a server that is full still trains. */
static bool affordable(gw_shard *shard, uint64_t bytes, gw_error *why)
{
    gw_engine *engine = shard->engine;
    return engine->memory.batch_bytes + bytes <= engine->store.quota ||
           gw_engine_room(engine, bytes, why) >= bytes;
}

/* Allocates the request's batch, or refuses the request and returns false. */
static bool begin(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    uint64_t bytes = bytes_due(rs);
    gw_error why;
    gw_batch_free(shard->engine, &rs->batch);
    bool allowed = affordable(shard, bytes, &why);
    gw_batch *batch = rs->batch = allowed ? malloc(sizeof *batch + bytes) : NULL;
    if (!batch) {
        gw_error_set(&shard->table->trouble, GW_ERR_LIMIT,
                     "a server has no room for a batch of %s, and ignored it: %s",
                     gw_size_text(bytes).text, allowed ? "out of memory" : why.text);
        refuse(rs, GW_ERR_LIMIT);
        return false;
    }
    *batch = (gw_batch){.rank = rs->rank,
                        .count = rs->push.rows,
                        .missing = gw_div_up(bytes, fragment_bytes(rs)),
                        .weight = (float)rs->push.weight,
                        .empty = rs->push.empty,
                        .bytes = bytes};
    shard->engine->memory.batch_bytes += bytes;
    rs->push.status = GW_OK;
    return true;
}

void gw_rows_take_inline(gw_rank_state *rs, gw_bytes data)
{
    gw_engine *engine = rs->shard->engine;
    if (!wanted(rs) || !begin(rs)) /* a parked push is asked for again, with grants */
        return;
    memcpy(rs->batch->ids, data.data, data.size);
    engine->report.bytes_in += data.size;
    engine->last_data = *engine->config.now;
    take_whole(rs);
}

bool gw_rows_grant_one(gw_lane *lane, gw_rank_state *rs)
{
    gw_rank_push *push = &rs->push;
    uint64_t bytes = bytes_due(rs), each = fragment_bytes(rs), at = push->cursor * each;
    bool needed = wanted(rs);
    if (!needed || (at && at >= bytes)) {
        gw_list_remove(&push->entry.link);
        if (needed && push->cursor == WHOLE && push->state == GW_PUSH_ADMITTED)
            count(rs);
        else if (needed && push->cursor == WHOLE && rs->batch)
            write_rows(rs);
        return true;
    }
    if (!at && !begin(rs))
        return true;
    if (bytes)
        return gw_lane_grant_next(lane, rs->shard, push->op, &push->cursor, push->cursor,
                                  (uint32_t)GW_MIN(bytes - at, each));
    take_whole(rs);
    return true;
}

void gw_rows_take_fragment(gw_rank_state *rs, const gw_recv_buffer *buffer)
{
    gw_batch *batch = rs->batch;
    if (!batch || !wanted(rs))
        return;
    memcpy((char *)batch->ids + buffer->position * fragment_bytes(rs), buffer->span.data,
           buffer->bytes);
    if (!--batch->missing)
        take_whole(rs);
}

/* ---- Lookups and writes ---- */

/* A write that is done is not carried out again for a repeat, since a step may have followed it. */
bool gw_on_rows(gw_lane *lane, gw_rank_state *rs, const gw_rows_body *request)
{
    gw_rank_push *push = &rs->push;
    bool repeat = gw_push_is_repeat(rs, &request->head), idle = gw_rank_is_idle(rs);
    bool writes = request->verb == GW_ROWS_WRITE;
    if (!rs->shard->table || !gw_batch_plausible(rs->shard, request->rows, request->data, writes) ||
        (repeat ? push->serial == lane->open.serial || (!idle && push->state != GW_PUSH_STORING)
                : !idle))
        return false;
    if (repeat && idle && writes) {
        push->serial = lane->open.serial;
        gw_push_finish(rs, NULL);
        return true;
    }
    gw_list_remove(&rs->pull.entry.link);
    gw_list_remove(&push->entry.link);
    *push = (gw_rank_push){.serial = lane->open.serial,
                           .op = request->head.op,
                           .step = request->step,
                           .clock = request->clock,
                           .joining = request->joining,
                           .state = GW_PUSH_STORING,
                           .verb = request->verb,
                           .rows = request->rows};
    if (request->data.size)
        gw_rows_take_inline(rs, request->data);
    else
        gw_push_wake(rs);
    return true;
}
