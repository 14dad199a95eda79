/*
 * The inbox. A push only announces itself; the engine grants a slot for each chunk that it still
 * needs, and the payload comes into that. A filled slot can always be freed by adding it to its
 * chunk's partial sum, so no grant waits on another trainer.
 */
#include "server/engine/state.h"

#include <string.h>

#include "common/config/faults.h"
#include "server/engine/rounds.h"
#include "server/engine/table.h"

/* The last slot freed is the next one used, while it is still in cache. */
void gw_slot_free(gw_engine *engine, gw_slot *slot)
{
    gw_list_remove(&slot->link);
    slot->lane = NULL;
    if (!slot->zero_copy)
        gw_list_add(engine->free_slots.next, &slot->link);
}

/* The newest waiting payload is the one to fold: it is in cache, and has longest to wait. */
static gw_slot *take_slot(gw_engine *engine)
{
    if (gw_list_empty(&engine->free_slots) && !gw_list_empty(&engine->foldable))
        gw_chunk_fold(GW_OWNER(engine->foldable.prev, gw_chunk, foldable));
    gw_link *link = gw_list_pop(&engine->free_slots);
    GW_ASSERT(!link || !GW_OWNER(link, gw_slot, link)->lane);
    return link ? GW_OWNER(link, gw_slot, link) : NULL;
}

void gw_push_wake(gw_seat *seat)
{
    gw_lane *lane = gw_seat_lane(seat, seat->push.serial);
    if (!lane || seat->push.zero_copy ||
        (seat->push.state != GW_PUSH_ADMITTED && seat->push.state != GW_PUSH_STORING))
        return;
    gw_queue_add(&lane->pushes, &seat->push.turn, seat->shard);
    gw_list_add(&lane->engine->ready, &lane->ready);
}

static bool wanted(const gw_seat *seat, const gw_chunk *chunk)
{
    if (chunk->async)
        return gw_async_wants(seat, chunk);
    return seat->push.state == GW_PUSH_ADMITTED && gw_chunk_takes_gradients(chunk) &&
           chunk->step == seat->push.step && !gw_bit(chunk->counted, seat->rank);
}

static bool its_turn(const gw_seat *seat, const gw_chunk *chunk)
{
    if (chunk->async)
        return !chunk->async->number;
    return !chunk->shard->options.deterministic || gw_chunk_first_missing(chunk) == seat->rank;
}

/* Adds the seat's gradient to the chunk's sum. With no slot, the gradient is zeros. */
void gw_chunk_add(gw_chunk *chunk, gw_seat *seat, gw_slot *slot)
{
    gw_engine *engine = chunk->shard->engine;
    double weight = seat->push.weight;
    chunk->weight += weight;
    chunk->trains |= !chunk->bucket && !seat->push.empty && weight > 0;
    gw_mark_count(chunk, seat);
    if (slot && weight > 0) {
        GW_ASSERT(chunk->waiting_count < GW_MAX_WAITING && !gw_linked(&slot->link));
        slot->weight = (float)weight;
        gw_list_add(&chunk->waiting, &slot->link);
        gw_list_add(&engine->foldable, &chunk->foldable);
        chunk->waiting_count++;
    } else if (slot) {
        gw_slot_free(engine, slot);
    }
}

void gw_chunk_count(gw_chunk *chunk, gw_seat *seat, gw_slot *slot)
{
    gw_shard *shard = chunk->shard;
    GW_ASSERT(chunk->step == shard->step && seat->push.step == shard->step);
    GW_ASSERT(gw_chunk_takes_gradients(chunk) && !gw_bit(chunk->counted, seat->rank));
    GW_ASSERT(seat->push.counted < shard->chunk_count);
    gw_chunk_add(chunk, seat, slot);
    gw_bit_set(chunk->counted, seat->rank, true);
    chunk->counted_count++;
    if (++seat->push.counted == shard->chunk_count && !seat->push.zero_copy)
        gw_delays_note_whole(seat);
    uint32_t next = shard->options.deterministic ? gw_chunk_first_missing(chunk) : UINT32_MAX;
    if (next != UINT32_MAX)
        gw_push_wake(&shard->seats[next]);
}

static void count(gw_seat *seat, gw_chunk *chunk, gw_slot *slot)
{
    gw_chunk_count(chunk, seat, slot);
    gw_chunk_try_close(chunk);
    if (chunk->waiting_count == GW_MAX_WAITING)
        gw_chunk_fold(chunk);
}

/* A write of rows is done once the followers have it too. */
void gw_store_finish(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    gw_seat_push *push = &seat->push;
    if (push->state != GW_PUSH_STORING || push->counted < shard->chunk_count)
        return;
    if (gw_shard_safe(shard, &push->safe))
        gw_push_finish(seat);
    else
        shard->storing = true;
}

/*
 * A gradient that came in for a chunk that cannot change would end as a partial sum, which takes
 * the memory that is lacking. So it stays with its trainer meanwhile.
 */
static bool has_room(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    const gw_seat_push *push = &seat->push;
    if (shard->table)
        return gw_chunk_may_write_rows(&shard->chunks[push->counted]);
    return push->cursor >= shard->chunk_count || gw_chunk_may_copy(&shard->chunks[push->cursor]);
}

void gw_push_stall(gw_seat *seat)
{
    gw_list_remove(&seat->push.turn.link);
    gw_list_add(&seat->shard->engine->stalled_pushes, &seat->push.turn.link);
}

bool gw_pushes_resume(gw_engine *engine)
{
    GW_LIST_EACH (seat, &engine->stalled_pushes, gw_seat, push.turn.link) {
        if (!has_room(seat))
            continue;
        gw_list_remove(&seat->push.turn.link);
        gw_push_wake(seat);
        if (seat->push.zero_copy)
            gw_shard_touch(seat->shard);
        return true;
    }
    return false;
}

static void arrive(gw_seat *seat, gw_chunk *chunk, gw_slot *slot)
{
    (chunk->async ? gw_async_take : count)(seat, chunk, slot);
}

void gw_push_take_inline(gw_seat *seat, gw_bytes data)
{
    gw_engine *engine = seat->shard->engine;
    gw_chunk *chunk = seat->shard->chunks;
    if (seat->shard->table) {
        gw_batch_take_inline(seat, data);
        return;
    }
    gw_slot *slot = wanted(seat, chunk) && its_turn(seat, chunk) ? take_slot(engine) : NULL;
    if (!slot) /* it is asked for again, with a grant */
        return;
    memcpy(slot->span.data, data.data, data.size);
    engine->report.bytes_in += data.size;
    arrive(seat, chunk, slot);
}

void gw_slot_grant(gw_lane *lane, gw_slot *slot, uint32_t position, uint32_t bytes, gw_msg *grant)
{
    GW_ASSERT(!slot->lane && !slot->zero_copy &&
              bytes <= lane->engine->config.settings->chunk_size);
    slot->lane = lane;
    slot->tensor = grant->transfer.tensor;
    slot->position = position;
    slot->granted = *lane->engine->config.now;
    slot->op = grant->transfer.op;
    slot->bytes = bytes;
    gw_list_add(&lane->grants, &slot->link);
    lane->grant_count++;
    grant->transfer.slot = (uint32_t)(slot - lane->engine->slots);
    grant->transfer.target = lane->conn->ops->expose(lane->conn, slot->span);
    gw_conn_send(lane->conn, grant);
}

void gw_slot_take_back(gw_lane *lane, gw_slot *slot)
{
    GW_ASSERT(slot->lane == lane && lane->grant_count > 0);
    gw_list_remove(&slot->link);
    slot->lane = NULL;
    lane->grant_count--;
    GW_ASSERT(gw_list_empty(&lane->grants) == !lane->grant_count);
    gw_list_add(&lane->engine->ready, &lane->ready);
}

bool gw_lane_grant_next(gw_lane *lane, const gw_shard *shard, uint64_t op, uint32_t *cursor,
                        uint64_t chunk, uint32_t bytes)
{
    if (lane->grant_count >= gw_grant_window(lane))
        return false;
    gw_slot *slot = take_slot(lane->engine);
    if (!slot) {
        gw_list_add(&lane->engine->hungry, &lane->hungry);
        return false;
    }
    gw_slot_grant(lane, slot, (*cursor)++, bytes,
                  &(gw_msg){.type = GW_MSG_GRANT,
                            .transfer = {.tensor = shard->tensor, .op = op, .chunk = chunk}});
    return true;
}

bool gw_seat_grant(gw_lane *lane, gw_seat *seat, uint64_t chunk, uint32_t bytes)
{
    return gw_lane_grant_next(lane, seat->shard, seat->push.op, &seat->push.cursor, chunk, bytes);
}

/* Deals with the next chunk of the lane's first push. False if the lane has to wait. */
static bool grant_one(gw_lane *lane, gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    gw_seat_push *push = &seat->push;
    if (shard->table)
        return gw_batch_grant_one(lane, seat);
    while (push->cursor < shard->chunk_count && !wanted(seat, &shard->chunks[push->cursor]))
        push->cursor++;
    gw_chunk *chunk = shard->chunks + push->cursor;
    if (push->cursor == shard->chunk_count || !its_turn(seat, chunk)) {
        gw_list_remove(&push->turn.link);
        return true;
    }
    if (!has_room(seat)) {
        gw_push_stall(seat);
        return true;
    }
    if (push->empty || !chunk->elements) {
        push->cursor++;
        arrive(seat, chunk, NULL);
        return true;
    }
    return gw_seat_grant(lane, seat, chunk->index, gw_wire_bytes(chunk));
}

void gw_lane_grant(gw_lane *lane)
{
    while (!gw_list_empty(&lane->stores) &&
           gw_store_grant_one(lane, GW_OWNER(lane->stores.next, gw_seat, store.turn.link)))
        continue;
    while (!gw_list_empty(&lane->pushes) &&
           grant_one(lane, GW_OWNER(lane->pushes.next, gw_seat, push.turn.link)))
        continue;
    gw_uploads_grant(lane);
}

gw_slot *gw_granted_slot(const gw_lane *lane, const gw_msg *data)
{
    const gw_engine *engine = lane->engine;
    gw_slot *slot =
        data->transfer.slot < engine->config.slots ? &engine->slots[data->transfer.slot] : NULL;
    return slot && slot->lane == lane && slot->bytes == data->payload ? slot : NULL;
}

/* Under quorum the step may have closed since the grant, and the payload is then dropped. */
void gw_on_data(gw_lane *lane, gw_slot *slot)
{
    gw_engine *engine = lane->engine;
    gw_shard *shard = gw_shard_find(engine, slot->tensor);
    gw_seat *seat = shard ? &shard->seats[lane->open.rank] : NULL;
    GW_FAULT_DELAY(engine_delay);
    gw_slot_take_back(lane, slot);
    engine->report.bytes_in += slot->bytes;
    engine->last_data = *engine->config.now;
    if (seat && seat->store.state == GW_STORE_FETCHING && seat->store.op == slot->op)
        gw_store_take(seat, slot);
    bool current = seat && seat->push.op == slot->op;
    if (current && shard->table)
        gw_batch_take_piece(seat, slot);
    if (current && !shard->table && wanted(seat, &shard->chunks[slot->position]))
        arrive(seat, &shard->chunks[slot->position], slot);
    else
        gw_slot_free(engine, slot);
}
