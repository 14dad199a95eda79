#include "server/engine/requests/stores.h"

#include "common/math/squares.h"
#include "server/engine/core/grants.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/work.h"
#include "server/engine/data/dense.h"
#include "server/engine/data/staged.h"
#include "server/engine/modes/sync/phases.h"
#include "server/engine/replication/changes.h"
#include "server/engine/replication/proposals.h"
#include "server/engine/requests/locks.h"
#include "server/engine/requests/rows.h"

static gw_rank_state *ranks_end(const gw_shard *shard)
{
    return shard->ranks + shard->engine->trainers;
}

static void answer(gw_rank_state *rs, gw_status status)
{
    gw_lane *lane = gw_rank_lane(rs, rs->store.serial);
    if (lane)
        gw_lane_done(lane, rs->shard, rs->store.op, (gw_done_body){.status = status});
}

/* ---- Fetching the chunks ---- */

static void wake(gw_rank_state *rs)
{
    gw_lane *lane = gw_rank_lane(rs, rs->store.serial);
    if (lane)
        gw_lane_queue(lane, &lane->stores, &rs->store.entry, rs->shard);
}

/*
 * Whether another rank is now sending what would make this one's chunks needless. A stored array
 * yields to a checkpoint that has frozen it, as the put may be from the iteration after that.
 */
static bool must_yield(const gw_rank_state *rs)
{
    if (rs->shard->spec.stored)
        return rs->shard->snapshot.limit != GW_NO_STEP;
    const gw_write *mine = &rs->store.write;
    for (const gw_rank_state *other = rs->shard->ranks;
         mine->writer && other < ranks_end(rs->shard); other++) {
        const gw_rank_store *theirs = &other->store;
        if (theirs->state == GW_STORE_FETCHING && theirs->write.writer &&
            theirs->write.plane == mine->plane &&
            (mine->plane == GW_PLANE_MEAN || other->rank < rs->rank))
            return true;
    }
    return false;
}

/* A root that was replaced while it supplied initial values may still be writing; that is ignored.
 */
static bool wanted(const gw_rank_state *rs, const gw_chunk *chunk)
{
    const gw_rank_store *store = &rs->store;
    if (store->write.writer)
        return gw_staged_wants(chunk, &store->write);
    return !store->attempt || store->attempt == rs->shard->writes.attempt;
}

static void write_chunk(gw_chunk *chunk, const gw_write *write, const void *data)
{
    if (write->plane == GW_PLANE_MEAN) {
        gw_staged_replace_mean(chunk, write->number, data);
        gw_replica_mean_replaced(chunk);
    } else if (gw_chunk_write(chunk, write, data)) {
        gw_replica_written(chunk, NULL);
    }
}

static void take(gw_rank_state *rs, gw_chunk *chunk, const void *data)
{
    gw_rank_store *store = &rs->store;
    if (wanted(rs, chunk))
        write_chunk(chunk, &store->write, data);
    if (++store->counted < rs->shard->chunk_count)
        return;
    store->state = GW_STORE_COPYING;
    gw_list_remove(&store->entry.link);
    gw_stores_review(rs->shard);
}

void gw_store_take(gw_rank_state *rs, const gw_recv_buffer *buffer)
{
    take(rs, &rs->shard->chunks[buffer->position], buffer->span.data);
}

static bool has_room(const gw_rank_state *rs)
{
    return rs->store.write.plane >= GW_PLANE_COUNT ||
           gw_chunk_has_room(&rs->shard->chunks[rs->store.cursor]);
}

bool gw_store_grant_one(gw_lane *lane, gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    gw_rank_store *store = &rs->store;
    if (store->cursor == shard->chunk_count) {
        gw_list_remove(&store->entry.link);
        return true;
    }
    gw_chunk *chunk = &shard->chunks[store->cursor];
    uint32_t plane = store->write.plane;
    bool has_payload = chunk->elements && plane != GW_PLANE_UPDATES && wanted(rs, chunk);
    if (!has_payload) {
        store->cursor++;
        take(rs, chunk, "");
    } else if (!has_room(rs)) {
        gw_list_remove(&store->entry.link);
        gw_list_add(&shard->engine->work.stalled_stores, &store->entry.link);
    } else {
        uint32_t width = (uint32_t)gw_dtype_size(gw_transfer_dtype(&shard->spec, plane));
        return gw_lane_grant_next(lane, shard, store->op, &store->cursor, chunk->index,
                                  chunk->elements * width);
    }
    return true;
}

bool gw_stores_resume(gw_engine *engine)
{
    GW_LIST_EACH (rs, &engine->work.stalled_stores, gw_rank_state, store.entry.link) {
        if (!has_room(rs))
            continue;
        gw_list_remove(&rs->store.entry.link);
        wake(rs);
        return true;
    }
    return false;
}

/* ---- Finishing ---- */

/* A replacement of the mean is answered with the new norm. */
static void tell_squares(gw_lane *lane, const gw_shard *shard, uint64_t op)
{
    gw_squares squares = {0};
    for (uint32_t i = 0; i < shard->chunk_count; i++)
        gw_squares_add(&squares, shard->chunks[i].staging.square);
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_STAGED,
                                       .staged = {.head = {shard->tensor, op},
                                                  .squares = {&squares, sizeof squares}}});
}

static void finish(gw_rank_state *rs)
{
    gw_rank_store *store = &rs->store;
    gw_lane *lane = gw_rank_lane(rs, store->serial);
    store->state = GW_STORE_FINISHED;
    if (lane && store->phase == GW_STORE_WRITE && store->write.plane == GW_PLANE_MEAN)
        tell_squares(lane, rs->shard, store->op);
    else
        answer(rs, GW_OK);
}

/* Moves a write on if it can. Returns whether it still waits for something but its own chunks. */
static bool review(gw_rank_state *rs)
{
    gw_rank_store *store = &rs->store;
    if (store->state == GW_STORE_YIELDING && !must_yield(rs)) {
        store->state = GW_STORE_FETCHING;
        wake(rs);
    } else if ((store->state == GW_STORE_COPYING && gw_shard_safe(rs->shard, &store->safe)) ||
               (store->state == GW_STORE_BACKING_OFF && !gw_shard_is_frozen(rs->shard))) {
        finish(rs);
    }
    return store->state != GW_STORE_FINISHED && store->state != GW_STORE_FETCHING;
}

void gw_stores_review(gw_shard *shard)
{
    shard->writes.waiting = false;
    for (gw_rank_state *rs = shard->ranks; rs < ranks_end(shard); rs++) {
        if (shard->table)
            gw_rows_finish_write(rs);
        else if (review(rs))
            shard->writes.waiting = true;
    }
}

void gw_store_cancel(gw_rank_state *rs)
{
    const gw_rank_store *store = &rs->store;
    if (rs->lock && store->phase == GW_STORE_WRITE && store->write.plane != GW_PLANE_MEAN)
        rs->shard->writes.half_written = rs->shard->step + 1;
    gw_list_remove(&rs->store.entry.link);
    gw_lock_set(rs, GW_UNLOCKED);
}

/* ---- Requests ---- */

/* That replacement of the mean is not finite on some engine, so no chunk may apply it. */
static void spoil_mean(gw_shard *shard, uint64_t number)
{
    if (!number || gw_phases_is_resolved(shard))
        return;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        if (!chunk->prepared || chunk->staging.changes.replaced != number ||
            chunk->staging.changes.spoiled)
            continue;
        chunk->staging.changes.spoiled = true;
        gw_staged_measure(chunk);
        gw_replica_mean_replaced(chunk);
    }
}

/* The request's outcome says why the trainer gives up, if it does. */
static void unlock(gw_rank_state *rs, const gw_store_body *request)
{
    gw_rank_store *store = &rs->store;
    if (request->outcome == GW_ERR_NONFINITE && rs->lock == GW_LOCKS_STEP)
        spoil_mean(rs->shard, store->write.number);
    if (rs->lock == GW_LOCKS_STEP)
        gw_shard_mark_dirty(rs->shard);
    gw_lock_set(rs, GW_UNLOCKED);
    store->state = request->outcome == GW_ERR_NONFINITE ? GW_STORE_COPYING
                   : request->outcome == GW_ERR_BUSY    ? GW_STORE_BACKING_OFF
                                                        : GW_STORE_FINISHED;
}

static bool is_valid(const gw_lane *lane, const gw_rank_state *rs, const gw_store_body *request)
{
    const gw_rank_store *last = &rs->store;
    const gw_shard *shard = rs->shard;
    bool known = request->plane == GW_PLANE_MEAN ? request->staged
                                                 : request->plane == GW_PLANE_UPDATES ||
                                                       gw_plane_name(&shard->spec, request->plane);
    bool needs_lock = request->staged && request->phase == GW_STORE_WRITE;
    return known && !shard->table && (!needs_lock || rs->lock == GW_LOCKS_STEP) &&
           (last->state == GW_STORE_FINISHED ||
            (last->op == request->head.op && last->serial != lane->open.serial));
}

/* An unfinished write that is repeated on a new lane starts over, and writes the same bytes. */
bool gw_on_store(gw_lane *lane, gw_rank_state *rs, const gw_store_body *request)
{
    gw_shard *shard = rs->shard;
    gw_rank_store *store = &rs->store;
    if (!is_valid(lane, rs, request))
        return false;
    bool written = store->state == GW_STORE_FINISHED && store->op == request->head.op &&
                   store->phase == GW_STORE_WRITE;
    gw_list_remove(&store->entry.link);
    *store =
        (gw_rank_store){.serial = lane->open.serial,
                        .op = request->head.op,
                        .phase = request->phase,
                        .attempt = request->attempt,
                        .write = {.plane = request->plane,
                                  .writer = request->staged ? 1 + rs->rank : 0,
                                  .number = request->plane == GW_PLANE_MEAN ? request->replacement
                                                                            : request->updates,
                                  .keeps_master = request->keeps_master}};
    shard->writes.attempt = GW_MAX(shard->writes.attempt, request->attempt);
    gw_status status = GW_OK;
    if (request->phase == GW_STORE_LOCK) {
        status = gw_lock_take(rs, request);
    } else if (request->phase == GW_STORE_UNLOCK) {
        unlock(rs, request);
    } else if (request->staged && !gw_phases_is_staged(shard, request->step)) {
        status = GW_ERR_LATE;
    } else if (!written) {
        store->state = GW_STORE_YIELDING;
    }
    if (status)
        answer(rs, status);
    else if (store->state == GW_STORE_FINISHED)
        finish(rs);
    else
        gw_stores_review(shard);
    return true;
}
