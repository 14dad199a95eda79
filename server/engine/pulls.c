/* Pulls. Each chunk goes out as soon as it has closed the step, from a block that is held. */
#include "server/engine/state.h"

#include <string.h>

#include "server/engine/table.h"

static void queue(gw_lane *lane, gw_seat *seat)
{
    gw_queue_add(&lane->pulls, &seat->pull.turn, seat->shard);
    gw_list_add(&lane->engine->ready, &lane->ready);
}

static void answer(gw_lane *lane, gw_seat *seat, gw_status status, uint64_t detail,
                   const char *text)
{
    gw_list_remove(&seat->pull.turn.link);
    gw_lane_done(lane, seat->shard, seat->pull.op, status, detail, text);
}

static void wake(gw_seat *seat)
{
    gw_lane *lane = gw_seat_lane(seat, seat->pull.serial);
    if (lane)
        queue(lane, seat);
}

/*
 * With no push under way, all that the pull counts are applied, though perhaps not by this engine.
 */
static bool too_far_ahead(gw_seat *seat, const gw_transfer *pull)
{
    if (pull->clock && seat->push.state != GW_PUSH_ADMITTED)
        gw_clock_advance(seat, pull->clock);
    return pull->plane == GW_PLANE_VALUES && gw_clock_holds_back(seat, pull, wake);
}

void gw_pull_begin(gw_seat *seat, const gw_transfer *pull)
{
    if (!gw_shard_async(seat->shard) || !too_far_ahead(seat, pull))
        wake(seat);
}

bool gw_on_pull(gw_lane *lane, gw_seat *seat, const gw_transfer *pull)
{
    const gw_shard *shard = seat->shard;
    if (shard->table || (pull->plane < GW_PLANE_COUNT && !gw_plane_name(&shard->spec, pull->plane)))
        return false;
    gw_list_remove(&seat->pull.turn.link);
    seat->pull = (gw_seat_pull){.serial = lane->open.serial,
                                .op = pull->op,
                                .step = pull->step,
                                .plane = pull->plane,
                                .narrow = pull->narrow && pull->plane == GW_PLANE_VALUES &&
                                          shard->spec.options.wire};
    if (pull->whole_only && shard->half_written == shard->step + 1) {
        answer(lane, seat, GW_ERR_JOB, 0, "");
        return true;
    }
    if (gw_shard_async(shard) && too_far_ahead(seat, pull))
        return true;
    if (pull->plane != GW_PLANE_UPDATES) {
        queue(lane, seat);
        return true;
    }
    uint64_t updates = 0;
    for (uint32_t i = 0; i < shard->chunk_count; i++)
        updates = GW_MAX(updates, shard->chunks[i].updates);
    answer(lane, seat, GW_OK, updates, "");
    return true;
}

void gw_readers_wake(gw_shard *shard)
{
    for (gw_link *link; (link = gw_list_pop(&shard->readers));)
        wake(GW_OWNER(link, gw_seat, pull.turn.link));
}

/*
 * Optimizer state is not in published memory, nor are narrowed values or the mean gradient, so the
 * reader gets a copy.
 */
static gw_block *hold_published(const gw_chunk *chunk, const gw_seat_pull *pull, uint32_t *overflow,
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

static void send_chunk(gw_lane *lane, gw_seat *seat, gw_block **hold)
{
    gw_shard *shard = seat->shard;
    const gw_chunk *chunk = &shard->chunks[seat->pull.cursor];
    uint32_t overflow = chunk->overflow;
    bool of_mean = seat->pull.plane == GW_PLANE_MEAN;
    gw_error err;
    GW_ASSERT(seat->pull.cursor < shard->chunk_count && !*hold);
    if (of_mean && (chunk->step != seat->pull.step || !chunk->sealed)) {
        answer(lane, seat, GW_ERR_LATE, shard->chunk_count - seat->pull.cursor, "");
    } else if (chunk->async ? chunk->async->applied[seat->rank] < seat->pull.step
                            : chunk->step < seat->pull.step) {
        gw_list_remove(&seat->pull.turn.link);
        gw_list_add(&shard->readers, &seat->pull.turn.link);
    } else if (!chunk->has_values && !of_mean) {
        answer(lane, seat, GW_ERR_NO_VALUES, 0, "");
    } else if (!(*hold = hold_published(chunk, &seat->pull, &overflow, &err))) {
        answer(lane, seat, err.status, 0, err.text);
    } else {
        gw_msg values = {.type = GW_MSG_VALUES,
                         .payload = (*hold)->bytes,
                         .transfer = {.tensor = shard->tensor,
                                      .op = seat->pull.op,
                                      .step = chunk->step,
                                      .chunk = chunk->index,
                                      .overflow = overflow}};
        lane->conn->ops->send(lane->conn, &values,
                              &(gw_payload){.span = (*hold)->span, .cookie = hold});
        lane->engine->report.bytes_out += values.payload;
        if (chunk->async && !chunk->index && seat->pull.plane == GW_PLANE_VALUES)
            gw_clock_note_read(seat, chunk->updates);
        if (++seat->pull.cursor == shard->chunk_count)
            gw_list_remove(&seat->pull.turn.link);
    }
}

void gw_lane_serve_pulls(gw_lane *lane)
{
    gw_block **end = lane->holds + gw_lane_window(lane, GW_PULL_WINDOW);
    for (gw_block **hold = lane->holds; hold < end; hold++)
        while (!*hold && !gw_list_empty(&lane->pulls)) {
            gw_seat *seat = GW_OWNER(lane->pulls.next, gw_seat, pull.turn.link);
            (seat->shard->table ? gw_lookup_serve : send_chunk)(lane, seat, hold);
        }
}
