/*
 * Lookups. Rows are gathered into published blocks, a piece at a time, and DONE follows the last.
 */
#include "server/engine/table.h"

static uint32_t piece_rows(const gw_shard *shard)
{
    return gw_piece_rows(shard->layout.chunk_elements, gw_shard_width(shard));
}

void gw_lookup_start(gw_seat *seat)
{
    gw_seat_push *request = &seat->push;
    request->state = GW_PUSH_FINISHED;
    gw_list_remove(&seat->pull.turn.link);
    seat->pull = (gw_seat_pull){.serial = request->serial,
                                .op = request->op,
                                .step = request->step,
                                .plane = request->plane};
    gw_pull_begin(seat, &(gw_transfer){.plane = request->plane == GW_ROWS_COUNT ? GW_PLANE_UPDATES
                                                                                : GW_PLANE_VALUES,
                                       .clock = request->clock,
                                       .joining = request->joining});
}

static uint64_t count_rows(const gw_shard *shard)
{
    uint64_t count = 0;
    for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
        count += gw_bucket_count(c->bucket, c->step);
    return count;
}

/* Except for a count, `detail` is the number of pieces that will not come. */
static void answer(gw_lane *lane, gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    gw_status status = seat->push.status;
    uint64_t detail = seat->pull.plane == GW_ROWS_COUNT
                          ? count_rows(shard)
                          : gw_pieces(seat->push.rows, piece_rows(shard)) - seat->pull.cursor;
    if (gw_shard_async(shard) && !shard->chunks->index && seat->pull.plane == GW_ROWS_PULL)
        gw_clock_note_read(seat, shard->chunks->updates);
    gw_list_remove(&seat->pull.turn.link);
    gw_batch_free(shard->engine, &seat->batch);
    gw_lane_done(lane, shard, seat->pull.op, status, detail,
                 status ? shard->table->trouble.text : "");
}

static void read_run(gw_seat *seat, gw_chunk *chunk, const gw_row_list *run)
{
    gw_shard *shard = seat->shard;
    uint64_t cost = gw_record_cost(&shard->table->buckets, GW_SET_ROWS);
    bool creates = seat->pull.plane == GW_ROWS_PULL && shard->options.sparse.admit_after == 1 &&
                   gw_engine_may_copy(shard->engine, 0);
    uint64_t room = creates ? gw_table_room(shard, run->count * cost) : 0;
    size_t missing = gw_bucket_read(chunk->bucket, run, chunk->step, room / cost);
    if (!missing || !creates)
        return;
    shard->table->refused += missing;
    if (room >= run->count * cost)
        gw_error_set(&shard->table->trouble, GW_ERR_LIMIT, "a server ran out of memory");
    seat->push.status = GW_ERR_LIMIT;
}

static void gather(gw_seat *seat, uint32_t first, uint32_t end, float *rows)
{
    gw_shard *shard = seat->shard;
    gw_batch *batch = seat->batch;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        uint32_t from = GW_MAX(batch->starts[chunk->index], first),
                 to = GW_MIN(batch->starts[chunk->index + 1], end);
        if (from < to)
            read_run(seat, chunk,
                     &(gw_row_list){to - from, batch->ids + from,
                                    rows + (size_t)(from - first) * gw_shard_width(shard)});
    }
}

static void send_piece(gw_lane *lane, gw_seat *seat, uint32_t first, gw_block **hold)
{
    gw_shard *shard = seat->shard;
    gw_store *store = &shard->engine->store;
    uint32_t count = GW_MIN(seat->batch->count - first, piece_rows(shard));
    uint32_t bytes = count * gw_shard_width(shard) * (uint32_t)sizeof(float);
    *hold = gw_block_hold(gw_block_new(store, bytes, true, &shard->table->trouble));
    if (!*hold) {
        seat->push.status = GW_ERR_LIMIT;
        answer(lane, seat);
        return;
    }
    gw_block_retire(store, *hold);
    gather(seat, first, first + count, (*hold)->span.data);
    lane->engine->report.bytes_out += bytes;
    lane->conn->ops->send(lane->conn,
                          &(gw_msg){.type = GW_MSG_VALUES,
                                    .payload = bytes,
                                    .transfer = {.tensor = shard->tensor,
                                                 .op = seat->pull.op,
                                                 .step = shard->step,
                                                 .chunk = seat->pull.cursor++}},
                          &(gw_payload){.span = (*hold)->span, .cookie = hold});
}

static uint64_t rows_sent(const gw_seat *seat)
{
    return (uint64_t)seat->pull.cursor * piece_rows(seat->shard);
}

static bool has_last_push(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    if (!gw_shard_async(shard))
        return shard->step >= seat->pull.step;
    for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
        if (c->async->applied[seat->rank] < seat->pull.step)
            return false;
    return true;
}

void gw_lookup_serve(gw_lane *lane, gw_seat *seat, gw_block **hold)
{
    if (!seat->pull.cursor && !has_last_push(seat)) {
        gw_list_remove(&seat->pull.turn.link);
        gw_list_add(&seat->shard->readers, &seat->pull.turn.link);
        return;
    }
    if (seat->batch && rows_sent(seat) < seat->batch->count)
        send_piece(lane, seat, (uint32_t)rows_sent(seat), hold);
    if (gw_linked(&seat->pull.turn.link) && (!seat->batch || rows_sent(seat) >= seat->batch->count))
        answer(lane, seat);
}
