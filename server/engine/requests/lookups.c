#include "server/engine/requests/lookups.h"

#include "server/engine/core/chunk.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/memory.h"
#include "server/engine/core/shard.h"
#include "server/engine/data/batch.h"
#include "server/engine/data/table.h"
#include "server/engine/data/table_room.h"
#include "server/engine/modes/async/clocks.h"

static uint32_t fragment_rows(const gw_shard *shard)
{
    return gw_fragment_rows(shard->layout.chunk_elements, gw_shard_width(shard));
}

void gw_lookup_start(gw_rank_state *rs)
{
    gw_rank_push *request = &rs->push;
    request->state = GW_PUSH_FINISHED;
    gw_list_remove(&rs->pull.entry.link);
    rs->pull = (gw_rank_pull){
        .serial = request->serial, .op = request->op, .step = request->step, .verb = request->verb};
    gw_pull_body pull = {.plane =
                             request->verb == GW_ROWS_COUNT ? GW_PLANE_UPDATES : GW_PLANE_VALUES,
                         .clock = request->clock,
                         .joining = request->joining};
    if (!gw_shard_async(rs->shard) || !gw_clock_holds_back(rs, &pull))
        gw_pull_wake(rs);
}

static uint64_t count_rows(const gw_shard *shard)
{
    uint64_t count = 0;
    for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
        count += gw_bucket_count(c->bucket, c->step);
    return count;
}

static void answer(gw_lane *lane, gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    gw_done_body done = {.status = rs->push.status,
                         .text = rs->push.status ? shard->table->trouble.text : ""};
    if (rs->pull.verb == GW_ROWS_COUNT)
        done.count = count_rows(shard);
    else
        done.missed = gw_div_up(rs->push.rows, fragment_rows(shard)) - rs->pull.cursor;
    if (gw_shard_async(shard) && !shard->chunks->index && rs->pull.verb == GW_ROWS_PULL)
        gw_clock_note_read(rs, shard->chunks->updates);
    gw_list_remove(&rs->pull.entry.link);
    gw_batch_free(shard->engine, &rs->batch);
    gw_lane_done(lane, shard, rs->pull.op, done);
}

/* Reads the rows of one bucket. A pull also creates missing rows, if they need no admission. */
static void read_run(gw_rank_state *rs, gw_chunk *chunk, const gw_row_list *run)
{
    gw_shard *shard = rs->shard;
    uint64_t cost = gw_record_cost(&shard->table->buckets, GW_SET_ROWS);
    bool creates = rs->pull.verb == GW_ROWS_PULL && shard->options.sparse.admit_after == 1 &&
                   gw_engine_may_copy(shard->engine, 0);
    uint64_t room = creates ? gw_table_room(shard, run->count * cost) : 0;
    size_t missing = gw_bucket_read(chunk->bucket, run, chunk->step, room / cost);
    if (!missing || !creates)
        return;
    shard->table->refused += missing;
    if (room >= run->count * cost)
        gw_error_set(&shard->table->trouble, GW_ERR_LIMIT, "a server ran out of memory");
    rs->push.status = GW_ERR_LIMIT;
}

static void gather(gw_rank_state *rs, uint32_t first, uint32_t end, float *rows)
{
    gw_shard *shard = rs->shard;
    gw_batch *batch = rs->batch;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        uint32_t from = GW_MAX(batch->starts[chunk->index], first),
                 to = GW_MIN(batch->starts[chunk->index + 1], end);
        if (from < to)
            read_run(rs, chunk,
                     &(gw_row_list){to - from, batch->ids + from,
                                    rows + (size_t)(from - first) * gw_shard_width(shard)});
    }
}

static void send_fragment(gw_lane *lane, gw_rank_state *rs, uint32_t first, gw_block **hold)
{
    gw_shard *shard = rs->shard;
    gw_store *store = &shard->engine->store;
    uint32_t count = GW_MIN(rs->batch->count - first, fragment_rows(shard));
    uint32_t bytes = count * gw_shard_width(shard) * (uint32_t)sizeof(float);
    *hold = gw_block_hold(gw_block_new(store, bytes, true, &shard->table->trouble));
    if (!*hold) {
        rs->push.status = GW_ERR_LIMIT;
        answer(lane, rs);
        return;
    }
    gw_block_retire(store, *hold);
    gather(rs, first, first + count, (*hold)->span.data);
    lane->engine->report.bytes_out += bytes;
    lane->conn->ops->send(lane->conn,
                          &(gw_msg){.type = GW_MSG_VALUES,
                                    .payload = bytes,
                                    .values = {.head = {shard->tensor, rs->pull.op},
                                               .step = shard->step,
                                               .chunk = rs->pull.cursor++}},
                          &(gw_payload){.span = (*hold)->span, .cookie = hold});
}

static uint64_t rows_sent(const gw_rank_state *rs)
{
    return (uint64_t)rs->pull.cursor * fragment_rows(rs->shard);
}

static bool has_last_push(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;

    for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
        if (!gw_chunk_has_applied(c, rs->rank, rs->pull.step))
            return false;
    return true;
}

void gw_lookup_serve(gw_lane *lane, gw_rank_state *rs, gw_block **hold)
{
    if (!rs->pull.cursor && !has_last_push(rs)) {
        gw_pull_wait(rs);
        return;
    }
    if (rs->batch && rows_sent(rs) < rs->batch->count)
        send_fragment(lane, rs, (uint32_t)rows_sent(rs), hold);
    if (gw_linked(&rs->pull.entry.link) && (!rs->batch || rows_sent(rs) >= rs->batch->count))
        answer(lane, rs);
}
