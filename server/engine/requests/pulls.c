#include "server/engine/requests/pulls.h"

#include <string.h>

#include "server/engine/core/chunk.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/shard.h"
#include "server/engine/data/staged.h"
#include "server/engine/modes/async/clocks.h"
#include "server/engine/requests/lookups.h"

static void answer(gw_lane *lane, gw_rank_state *rs, gw_done_body done)
{
    gw_list_remove(&rs->pull.entry.link);
    gw_lane_done(lane, rs->shard, rs->pull.op, done);
}

bool gw_on_pull(gw_lane *lane, gw_rank_state *rs, const gw_pull_body *pull)
{
    const gw_shard *shard = rs->shard;
    if (shard->table || (pull->plane < GW_PLANE_COUNT && !gw_plane_name(&shard->spec, pull->plane)))
        return false;
    gw_list_remove(&rs->pull.entry.link);
    rs->pull = (gw_rank_pull){.serial = lane->open.serial,
                              .op = pull->head.op,
                              .step = pull->step,
                              .plane = pull->plane,
                              .narrow = pull->narrow && pull->plane == GW_PLANE_VALUES &&
                                        shard->spec.options.wire};
    if (pull->whole_only && shard->writes.half_written == shard->step + 1) {
        answer(lane, rs, (gw_done_body){.status = GW_ERR_JOB});
        return true;
    }
    if (gw_shard_async(shard) && gw_clock_holds_back(rs, pull))
        return true;
    if (pull->plane != GW_PLANE_UPDATES) {
        gw_lane_queue(lane, &lane->pulls, &rs->pull.entry, shard);
        return true;
    }
    uint64_t updates = 0;
    for (uint32_t i = 0; i < shard->chunk_count; i++)
        updates = GW_MAX(updates, shard->chunks[i].updates);
    answer(lane, rs, (gw_done_body){.count = updates});
    return true;
}

/*
 * Holds a block that the trainer can read. Optimizer state is not in published memory, nor are
 * narrowed values or the mean gradient, so for those it makes a copy that its release will free.
 */
static gw_block *hold_published(const gw_chunk *chunk, const gw_rank_pull *pull, uint32_t *overflow,
                                gw_error *err)
{
    gw_engine *engine = chunk->shard->engine;
    bool of_mean = pull->plane == GW_PLANE_MEAN;
    gw_block *block = chunk->planes[of_mean ? GW_PLANE_VALUES : pull->plane];
    if (block->published && !pull->narrow && !of_mean)
        return gw_block_hold(block);
    gw_store_open_reserve(&engine->store);
    gw_block *copy = gw_block_hold(gw_block_new(
        &engine->store, pull->narrow ? gw_wire_bytes(chunk) : block->bytes, true, err));
    if (copy && of_mean)
        gw_staged_read_mean(chunk, copy);
    else if (copy && pull->narrow)
        *overflow |=
            engine->config.kernels->narrow(gw_wire_dtype(&chunk->shard->spec), block->span.data,
                                           copy->span.data, chunk->elements)
                ? GW_OVERFLOW_WIRE
                : 0;
    else if (copy)
        memcpy(copy->span.data, block->span.data, block->bytes);
    gw_block_retire(&engine->store, copy);
    return copy;
}

static void send_chunk(gw_lane *lane, gw_rank_state *rs, gw_block **hold)
{
    gw_shard *shard = rs->shard;
    const gw_chunk *chunk = &shard->chunks[rs->pull.cursor];
    uint32_t overflow = chunk->overflow;
    bool of_mean = rs->pull.plane == GW_PLANE_MEAN;
    gw_error err;
    GW_ASSERT(rs->pull.cursor < shard->chunk_count && !*hold);
    if (of_mean && (chunk->step != rs->pull.step || !chunk->prepared)) {
        answer(
            lane, rs,
            (gw_done_body){.status = GW_ERR_LATE, .missed = shard->chunk_count - rs->pull.cursor});
    } else if (!gw_chunk_has_applied(chunk, rs->rank, rs->pull.step)) {
        gw_pull_wait(rs);
    } else if (!chunk->has_values && !of_mean) {
        answer(lane, rs, (gw_done_body){.status = GW_ERR_NO_VALUES});
    } else if (!(*hold = hold_published(chunk, &rs->pull, &overflow, &err))) {
        answer(lane, rs, (gw_done_body){.status = err.status, .text = err.text});
    } else {
        gw_msg values = {.type = GW_MSG_VALUES,
                         .payload = (*hold)->bytes,
                         .values = {.head = {shard->tensor, rs->pull.op},
                                    .step = chunk->step,
                                    .chunk = chunk->index,
                                    .overflow = overflow}};
        lane->conn->ops->send(lane->conn, &values,
                              &(gw_payload){.span = (*hold)->span, .cookie = hold});
        lane->engine->report.bytes_out += values.payload;
        if (chunk->async && !chunk->index && rs->pull.plane == GW_PLANE_VALUES)
            gw_clock_note_read(rs, chunk->updates);
        if (++rs->pull.cursor == shard->chunk_count)
            gw_list_remove(&rs->pull.entry.link);
    }
}

void gw_pulls_serve(gw_lane *lane)
{
    gw_block **end = lane->holds + gw_lane_window(lane, GW_PULL_WINDOW);
    for (gw_block **hold = lane->holds; hold < end; hold++)
        while (!*hold && !gw_list_empty(&lane->pulls)) {
            gw_rank_state *rs = GW_OWNER(lane->pulls.next, gw_rank_state, pull.entry.link);
            (rs->shard->table ? gw_lookup_serve : send_chunk)(lane, rs, hold);
        }
}
