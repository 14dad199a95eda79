/*
 * Receiving a table's batches. A small one comes inside its request. Another is cut into pieces of
 * chunk_size, which pass through granted slots. Nothing of it counts until it is whole, so after a
 * redial it simply starts over.
 */
#include "server/engine/table.h"

#include <stdlib.h>

#define WHOLE UINT32_MAX /* as a push's cursor: it has arrived, and waits for its turn */

static bool looks_up(const gw_seat_push *push)
{
    return push->state == GW_PUSH_STORING && push->plane != GW_ROWS_WRITE;
}

static uint64_t bytes_due(const gw_seat *seat)
{
    return gw_batch_bytes(seat->push.rows, looks_up(&seat->push) ? 0 : gw_shard_width(seat->shard));
}

static uint64_t piece_bytes(const gw_seat *seat)
{
    return seat->shard->engine->config.settings->chunk_size;
}

bool gw_batch_plausible(const gw_shard *shard, const gw_transfer *request, bool has_floats)
{
    uint32_t width = gw_shard_width(shard);
    return gw_batch_fits(request->rows, width) && !request->staged && !request->zero_copy &&
           !(request->empty && request->rows) &&
           (!request->data.size ||
            request->data.size == gw_batch_bytes(request->rows, has_floats ? width : 0));
}

void gw_batch_free(gw_engine *engine, gw_batch **batch)
{
    engine->batch_bytes -= *batch ? (*batch)->bytes : 0;
    free(*batch);
    *batch = NULL;
}

/* A replacement's push may find its rank counted already, by the process that it replaces. */
static bool lacks(const gw_chunk *chunk, const gw_seat *seat)
{
    return chunk->async ? gw_async_lacks(seat, chunk)
                        : chunk->step == seat->push.step && gw_chunk_takes_gradients(chunk) &&
                              !gw_bit(chunk->counted, seat->rank);
}

static bool wanted(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    if (seat->push.state != GW_PUSH_ADMITTED)
        return seat->push.state == GW_PUSH_STORING;
    for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
        if (lacks(c, seat))
            return true;
    return false;
}

/* ---- A whole batch ---- */

/* False unless the ids come by rising bucket, and all are this engine's. */
static bool find_starts(const gw_shard *shard, gw_batch *batch)
{
    uint32_t next = 0, owned = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        uint32_t bucket = gw_hash_bucket(gw_id_hash(batch->ids[i]));
        if (bucket + 1 < next)
            return false;
        while (next <= bucket)
            batch->starts[next++] = i;
    }
    while (next <= GW_BUCKETS)
        batch->starts[next++] = batch->count;
    for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
        owned += batch->starts[c->index + 1] - batch->starts[c->index];
    return owned == batch->count;
}

static void enlist(gw_shard_table *table, gw_batch *batch)
{
    gw_link *before = table->batches.prev;
    while (before != &table->batches && GW_OWNER(before, gw_batch, link)->rank > batch->rank)
        before = before->prev;
    gw_list_add(before->next, &batch->link);
}

/* Asynchronous pushes go through the buckets one at a time. */
static void count(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    gw_chunk *end = shard->chunks + shard->chunk_count;
    seat->push.cursor = WHOLE;
    if (shard->table->busy)
        return;
    if (seat->batch && seat->push.weight > 0) {
        enlist(shard->table, seat->batch);
        seat->batch = NULL;
    }
    gw_batch_free(shard->engine, &seat->batch);
    for (gw_chunk *chunk = shard->chunks; gw_shard_async(shard) && chunk < end; chunk++)
        shard->table->busy += lacks(chunk, seat);
    for (gw_chunk *chunk = shard->chunks; chunk < end; chunk++) {
        if (!lacks(chunk, seat))
            continue;
        chunk->trains |= seat->push.has_rows && seat->push.weight > 0;
        if (chunk->async)
            gw_async_take(seat, chunk, NULL);
        else
            gw_chunk_count(chunk, seat, NULL);
    }
    if (!gw_shard_async(shard))
        gw_shard_touch(shard);
}

/* A push that is refused still counts, with weight zero, so that its step closes. */
static void refuse(gw_seat *seat, gw_status status)
{
    gw_batch_free(seat->shard->engine, &seat->batch);
    gw_list_remove(&seat->push.turn.link);
    seat->push.status = status;
    seat->push.weight = 0;
    if (seat->push.state == GW_PUSH_ADMITTED)
        count(seat);
    else if (looks_up(&seat->push))
        gw_lookup_start(seat);
    else
        gw_push_finish(seat);
}

/* `counted` is the next bucket to write, so a write that has had to wait goes on from there. */
static void write_rows(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    gw_seat_push *push = &seat->push;
    push->cursor = WHOLE;
    for (uint32_t i = push->counted; i < shard->chunk_count; i++) {
        gw_chunk *chunk = &shard->chunks[i];
        gw_row_list values = gw_batch_list(seat->batch, chunk->index, gw_shard_width(shard));
        push->counted = i;
        if (values.count && !gw_chunk_may_write_rows(chunk)) {
            gw_push_stall(seat);
            return;
        }
        if (values.count && gw_chunk_write_rows(chunk, &values))
            push->status = GW_ERR_LIMIT;
    }
    push->counted = shard->chunk_count;
    gw_batch_free(shard->engine, &seat->batch);
    gw_store_finish(seat);
}

static void take_whole(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    gw_list_remove(&seat->push.turn.link);
    if (!find_starts(shard, seat->batch)) {
        gw_error_set(&shard->table->trouble, GW_ERR_TRANSPORT,
                     "its ids were out of order, or another engine's");
        refuse(seat, GW_ERR_TRANSPORT);
    } else if (seat->push.state == GW_PUSH_ADMITTED) {
        count(seat);
    } else if (looks_up(&seat->push)) {
        gw_lookup_start(seat);
    } else {
        write_rows(seat);
    }
}

/* ---- Pieces ---- */

/* Batches within the budget are always taken, so that a server that is full still trains. */
static bool affordable(gw_shard *shard, uint64_t bytes, gw_error *why)
{
    gw_engine *engine = shard->engine;
    return engine->batch_bytes + bytes <= engine->store.quota ||
           gw_engine_room(engine, bytes, why) >= bytes;
}

static bool begin(gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    uint64_t bytes = bytes_due(seat);
    gw_error why;
    gw_batch_free(shard->engine, &seat->batch);
    bool allowed = affordable(shard, bytes, &why);
    gw_batch *batch = seat->batch = allowed ? malloc(sizeof *batch + bytes) : NULL;
    if (!batch) {
        gw_error_set(&shard->table->trouble, GW_ERR_LIMIT,
                     "a server has no room for a batch of %s, and ignored it: %s",
                     gw_size_text(bytes).text, allowed ? "out of memory" : why.text);
        refuse(seat, GW_ERR_LIMIT);
        return false;
    }
    *batch = (gw_batch){.rank = seat->rank,
                        .count = seat->push.rows,
                        .missing = gw_pieces(bytes, piece_bytes(seat)),
                        .weight = (float)seat->push.weight,
                        .empty = seat->push.empty,
                        .bytes = bytes};
    shard->engine->batch_bytes += bytes;
    seat->push.status = GW_OK;
    return true;
}

void gw_batch_take_inline(gw_seat *seat, gw_bytes data)
{
    gw_engine *engine = seat->shard->engine;
    if (!wanted(seat) || !begin(seat)) /* a parked push is asked for again, with grants */
        return;
    memcpy(seat->batch->ids, data.data, data.size);
    engine->report.bytes_in += data.size;
    engine->last_data = *engine->config.now;
    take_whole(seat);
}

bool gw_batch_grant_one(gw_lane *lane, gw_seat *seat)
{
    gw_seat_push *push = &seat->push;
    uint64_t bytes = bytes_due(seat), each = piece_bytes(seat), at = push->cursor * each;
    bool needed = wanted(seat);
    if (!needed || (at && at >= bytes)) {
        gw_list_remove(&push->turn.link);
        if (needed && push->cursor == WHOLE && push->state == GW_PUSH_ADMITTED)
            count(seat);
        else if (needed && push->cursor == WHOLE && seat->batch)
            write_rows(seat);
        return true;
    }
    if (!at && !begin(seat))
        return true;
    if (bytes)
        return gw_seat_grant(lane, seat, push->cursor, (uint32_t)GW_MIN(bytes - at, each));
    take_whole(seat);
    return true;
}

void gw_batch_take_piece(gw_seat *seat, const gw_slot *slot)
{
    gw_batch *batch = seat->batch;
    if (!batch || !wanted(seat))
        return;
    memcpy((char *)batch->ids + slot->position * piece_bytes(seat), slot->span.data, slot->bytes);
    if (!--batch->missing)
        take_whole(seat);
}

/* ---- Requests other than pushes ---- */

/* A write that is done is not repeated, since a step may have followed it. */
bool gw_on_rows(gw_lane *lane, gw_seat *seat, const gw_transfer *request)
{
    gw_seat_push *push = &seat->push;
    bool repeat = gw_seat_repeats(seat, request), idle = gw_seat_idle(seat);
    bool writes = request->plane == GW_ROWS_WRITE;
    if (!seat->shard->table || !gw_batch_plausible(seat->shard, request, writes) ||
        (repeat ? push->serial == lane->open.serial || (!idle && push->state != GW_PUSH_STORING)
                : !idle))
        return false;
    if (repeat && idle && writes) {
        push->serial = lane->open.serial;
        gw_push_finish(seat);
        return true;
    }
    gw_list_remove(&seat->pull.turn.link);
    gw_list_remove(&push->turn.link);
    *push = (gw_seat_push){.serial = lane->open.serial,
                           .op = request->op,
                           .step = request->step,
                           .clock = request->clock,
                           .joining = request->joining,
                           .state = GW_PUSH_STORING,
                           .plane = request->plane,
                           .rows = request->rows};
    if (request->data.size)
        gw_batch_take_inline(seat, request->data);
    else
        gw_push_wake(seat);
    return true;
}
