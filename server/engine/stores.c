/*
 * STORE: writing one plane of a dense tensor, or replacing its staged mean.
 *
 * A tensor is spread over engines, and a write must fall on the same side of a checkpoint, or of
 * the end of a staged step, on all of them. So a trainer locks every shard, writes only if it has
 * got every lock, and then unlocks. A lock taken while staged keeps that step open, and any other
 * keeps the engine from freezing for a checkpoint. Writers do not exclude each other.
 *
 * Under rule=average a checkpoint has a staged step's writes at once (cut.c), so there a lock taken
 * while staged does both.
 */
#include "server/engine/state.h"

#include "server/engine/table.h"

static gw_seat *seats_end(const gw_shard *shard)
{
    return shard->seats + shard->engine->trainers;
}

static void answer(gw_seat *seat, gw_status status)
{
    gw_lane *lane = gw_seat_lane(seat, seat->store.serial);
    if (lane)
        gw_lane_done(lane, seat->shard, seat->store.op, status, 0, "");
}

/* ---- Locks ---- */

static bool locks_cuts(const gw_shard *shard, gw_lock lock)
{
    return lock == GW_LOCKS_CUTS || (lock && shard->spec.options.rule == GW_RULE_AVERAGE);
}

static gw_lock lock_for(const gw_transfer *request)
{
    return request->staged ? GW_LOCKS_STEP : GW_LOCKS_CUTS;
}

static void set_lock(gw_seat *seat, gw_lock lock)
{
    gw_shard *shard = seat->shard;
    gw_lock old = seat->lock;
    shard->step_locks += (uint32_t)(lock == GW_LOCKS_STEP) - (old == GW_LOCKS_STEP);
    shard->engine->cut_locks += (uint32_t)locks_cuts(shard, lock) - locks_cuts(shard, old);
    seat->lock = lock;
}

static void note_open_write(const gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    uint32_t plane = seat->store.write.plane;
    if (!locks_cuts(shard, seat->lock) || plane == GW_PLANE_MEAN)
        return;
    if (shard->open_writes.step != shard->step)
        shard->open_writes = (gw_open_writes){.step = shard->step};
    shard->open_writes.planes |= 1U << plane;
}

void gw_store_cancel(gw_seat *seat)
{
    const gw_seat_store *store = &seat->store;
    if (seat->lock && store->phase == GW_STORE_WRITE && store->write.plane != GW_PLANE_MEAN) {
        seat->shard->half_written = seat->shard->step + 1;
        note_open_write(seat); /* again, since another rank's unlock may have cleared it */
    }
    gw_list_remove(&seat->store.turn.link);
    set_lock(seat, GW_UNLOCKED);
}

static gw_status check_lock(const gw_shard *shard, const gw_transfer *request)
{
    if (request->staged && !gw_step_is_staged(shard, request->step))
        return GW_ERR_LATE;
    return locks_cuts(shard, lock_for(request)) && gw_cut_is_pending(shard) ? GW_ERR_BUSY : GW_OK;
}

static void lock(gw_seat *seat, const gw_transfer *request, gw_status status)
{
    set_lock(seat, status ? GW_UNLOCKED : lock_for(request));
}

/* A new epoch has made the engine forget a lock. Nothing can have happened since, as it is held. */
bool gw_on_relock(gw_lane *lane, gw_seat *seat, const gw_transfer *request)
{
    (void)lane;
    lock(seat, request, GW_OK);
    return request->phase == GW_STORE_LOCK;
}

/* ---- Fetching the chunks ---- */

static void wake(gw_seat *seat)
{
    gw_lane *lane = gw_seat_lane(seat, seat->store.serial);
    if (!lane)
        return;
    gw_queue_add(&lane->stores, &seat->store.turn, seat->shard);
    gw_list_add(&lane->engine->ready, &lane->ready);
}

/*
 * Whether another rank is now sending what would make this one's chunks needless. A stored array
 * yields to a checkpoint that has frozen it, as the put may be from the iteration after that.
 */
static bool must_yield(const gw_seat *seat)
{
    if (seat->shard->spec.stored)
        return seat->shard->limit != GW_NO_STEP;
    const gw_write *mine = &seat->store.write;
    for (const gw_seat *other = seat->shard->seats; mine->writer && other < seats_end(seat->shard);
         other++) {
        const gw_seat_store *theirs = &other->store;
        if (theirs->state == GW_STORE_FETCHING && theirs->write.writer &&
            theirs->write.plane == mine->plane &&
            (mine->plane == GW_PLANE_MEAN || other->rank < seat->rank))
            return true;
    }
    return false;
}

/* A root of first values that has been replaced may still be writing; that is ignored. */
static bool wanted(const gw_seat *seat, const gw_chunk *chunk)
{
    const gw_seat_store *store = &seat->store;
    if (store->write.writer)
        return gw_staged_wants(chunk, &store->write);
    return !store->attempt || store->attempt == seat->shard->attempt;
}

static void take(gw_seat *seat, gw_chunk *chunk, const void *data)
{
    gw_seat_store *store = &seat->store;
    if (wanted(seat, chunk))
        gw_chunk_write(chunk, &store->write, data);
    if (++store->counted < seat->shard->chunk_count)
        return;
    store->state = GW_STORE_COPYING;
    gw_list_remove(&store->turn.link);
    gw_stores_review(seat->shard);
}

void gw_store_take(gw_seat *seat, const gw_slot *slot)
{
    take(seat, &seat->shard->chunks[slot->position], slot->span.data);
}

static bool has_room(const gw_seat *seat)
{
    return seat->store.write.plane >= GW_PLANE_COUNT ||
           gw_chunk_has_room(&seat->shard->chunks[seat->store.cursor]);
}

bool gw_store_grant_one(gw_lane *lane, gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    gw_seat_store *store = &seat->store;
    if (store->cursor == shard->chunk_count) {
        gw_list_remove(&store->turn.link);
        return true;
    }
    gw_chunk *chunk = &shard->chunks[store->cursor];
    uint32_t plane = store->write.plane;
    bool has_payload = chunk->elements && plane != GW_PLANE_UPDATES && wanted(seat, chunk);
    if (!has_payload) {
        store->cursor++;
        take(seat, chunk, "");
    } else if (!has_room(seat)) {
        gw_list_remove(&store->turn.link);
        gw_list_add(&shard->engine->stalled_stores, &store->turn.link);
    } else {
        uint32_t width = (uint32_t)gw_dtype_size(gw_transfer_dtype(&shard->spec, plane));
        return gw_lane_grant_next(lane, shard, store->op, &store->cursor, chunk->index,
                                  chunk->elements * width);
    }
    return true;
}

bool gw_stores_resume(gw_engine *engine)
{
    GW_LIST_EACH (seat, &engine->stalled_stores, gw_seat, store.turn.link) {
        if (!has_room(seat))
            continue;
        gw_list_remove(&seat->store.turn.link);
        wake(seat);
        return true;
    }
    return false;
}

/* ---- Finishing ---- */

static void finish(gw_seat *seat)
{
    gw_seat_store *store = &seat->store;
    gw_lane *lane = gw_seat_lane(seat, store->serial);
    store->state = GW_STORE_FINISHED;
    if (lane && store->phase == GW_STORE_WRITE && store->write.plane == GW_PLANE_MEAN)
        gw_staged_tell_squares(lane, seat->shard, store->op);
    else
        answer(seat, GW_OK);
}

/* Returns whether it still waits for something other than its own chunks. */
static bool review(gw_seat *seat)
{
    gw_seat_store *store = &seat->store;
    if (store->state == GW_STORE_YIELDING && !must_yield(seat)) {
        store->state = GW_STORE_FETCHING;
        wake(seat);
    } else if ((store->state == GW_STORE_COPYING && gw_shard_safe(seat->shard, &store->safe)) ||
               (store->state == GW_STORE_BACKING_OFF && !gw_cut_is_pending(seat->shard))) {
        finish(seat);
    }
    return store->state != GW_STORE_FINISHED && store->state != GW_STORE_FETCHING;
}

void gw_stores_review(gw_shard *shard)
{
    shard->storing = false;
    for (gw_seat *seat = shard->seats; seat < seats_end(shard); seat++) {
        if (shard->table)
            gw_store_finish(seat);
        else if (review(seat))
            shard->storing = true;
    }
}

/* ---- Requests ---- */

static void unlock(gw_seat *seat, const gw_transfer *request)
{
    gw_seat_store *store = &seat->store;
    if (request->status == GW_ERR_NONFINITE && seat->lock == GW_LOCKS_STEP)
        gw_staged_spoil(seat->shard, store->write.number);
    if (seat->lock == GW_LOCKS_STEP)
        gw_shard_touch(seat->shard);
    if (seat->lock && !request->status)
        seat->shard->open_writes.planes &= ~(1U << store->write.plane);
    set_lock(seat, GW_UNLOCKED);
    store->state = request->status == GW_ERR_NONFINITE ? GW_STORE_COPYING
                   : request->status == GW_ERR_BUSY    ? GW_STORE_BACKING_OFF
                                                       : GW_STORE_FINISHED;
}

static bool is_valid(const gw_lane *lane, const gw_seat *seat, const gw_transfer *request)
{
    const gw_seat_store *last = &seat->store;
    const gw_shard *shard = seat->shard;
    bool known = request->plane == GW_PLANE_MEAN ? request->staged
                                                 : request->plane == GW_PLANE_UPDATES ||
                                                       gw_plane_name(&shard->spec, request->plane);
    bool needs_lock = request->staged && request->phase == GW_STORE_WRITE;
    return known && !shard->table && (!needs_lock || seat->lock == GW_LOCKS_STEP) &&
           (last->state == GW_STORE_FINISHED ||
            (last->op == request->op && last->serial != lane->open.serial));
}

/* An unfinished write that is repeated on a new lane starts over, and writes the same bytes. */
bool gw_on_store(gw_lane *lane, gw_seat *seat, const gw_transfer *request)
{
    gw_shard *shard = seat->shard;
    gw_seat_store *store = &seat->store;
    if (!is_valid(lane, seat, request))
        return false;
    bool written = store->state == GW_STORE_FINISHED && store->op == request->op &&
                   store->phase == GW_STORE_WRITE;
    gw_list_remove(&store->turn.link);
    *store = (gw_seat_store){.serial = lane->open.serial,
                             .op = request->op,
                             .phase = request->phase,
                             .attempt = request->attempt,
                             .write = {.plane = request->plane,
                                       .writer = request->staged ? 1 + seat->rank : 0,
                                       .number = request->detail,
                                       .keeps_master = request->keeps_master}};
    shard->attempt = GW_MAX(shard->attempt, request->attempt);
    gw_status status = GW_OK;
    if (request->phase == GW_STORE_LOCK) {
        status = check_lock(shard, request);
        lock(seat, request, status);
    } else if (request->phase == GW_STORE_UNLOCK) {
        unlock(seat, request);
    } else if (request->staged && !gw_step_is_staged(shard, request->step)) {
        status = GW_ERR_LATE;
    } else if (!written) {
        store->state = GW_STORE_YIELDING;
        note_open_write(seat);
    }
    if (status)
        answer(seat, status);
    else if (store->state == GW_STORE_FINISHED)
        finish(seat);
    else
        gw_stores_review(shard);
    return true;
}
