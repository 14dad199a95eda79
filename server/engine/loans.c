/*
 * Gradients that are zero_copy: the engine reads them where they are, in a trainer's shared memory.
 * A chunk takes them only at the moment when it can be summed, so none is ever referred to after
 * its lane has closed, and a push that is cut off has simply not been counted yet.
 */
#include "server/engine/state.h"

#include "common/config/faults.h"

bool gw_seat_lends(const gw_seat *seat)
{
    return seat->push.zero_copy && seat->push.state == GW_PUSH_ADMITTED &&
           gw_seat_lane(seat, seat->push.serial);
}

/* Maps the whole gradient now, so that no later use of it can fail or move another. */
void gw_push_take_loan(gw_lane *lane, gw_seat *seat, const gw_transfer *push)
{
    const gw_shard *shard = seat->shard;
    const gw_transport_ops *ops = lane->conn->ops;
    size_t width = gw_dtype_size(shard->spec.dtype);
    seat->push.zero_copy =
        push->zero_copy && !push->empty && !shard->options.wire && ops->reach &&
        push->target.address % width == 0 &&
        ops->reach(lane->conn, push->target.address, shard->layout.elements * width);
    seat->push.lent_at = push->target.address;
}

static bool lacks(const gw_chunk *chunk, const gw_seat *seat)
{
    return gw_bit(chunk->shard->awaited, seat->rank) && !gw_bit(chunk->counted, seat->rank);
}

/* The lenders below this rank are to be counted now. */
static uint32_t lenders_due(const gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    uint32_t trainers = shard->engine->trainers, present = chunk->counted_count;
    uint32_t first_other = trainers;
    for (const gw_seat *seat = shard->seats; seat < shard->seats + trainers; seat++) {
        if (!lacks(chunk, seat))
            continue;
        if (gw_seat_lends(seat))
            present++;
        else if (!shard->options.quorum && !shard->options.deterministic)
            return 0;
        else if (shard->options.deterministic) /* it cannot have a slot before they are counted */
            return seat->push.state == GW_PUSH_ADMITTED ? seat->rank : 0;
        else
            first_other = 0;
    }
    return present >= shard->options.quorum || shard->overdue ? trainers : first_other;
}

gw_slot *gw_loan_slot(const gw_chunk *chunk, const gw_seat *seat)
{
    const gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    gw_conn *conn = gw_seat_lane(seat, seat->push.serial)->conn;
    size_t width = gw_dtype_size(shard->spec.dtype);
    uint64_t at = seat->push.lent_at + gw_chunk_first(&shard->layout, chunk->index) * width;
    GW_ASSERT(chunk->waiting_count < GW_MAX_WAITING &&
              !gw_linked(&engine->loans[chunk->waiting_count].link));
    gw_slot *slot = &engine->loans[chunk->waiting_count];
    *slot = (gw_slot){.span.data = (void *)conn->ops->reach(conn, at, chunk->elements * width),
                      .zero_copy = true};
    engine->report.bytes_in += chunk->elements * width;
    engine->last_data = *engine->config.now;
    GW_FAULT_DELAY(engine_delay);
    return slot;
}

bool gw_chunk_take_loans(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    uint32_t before = chunk->counted_count;
    gw_seat *end = shard->seats +
                   (shard->has_loans && gw_chunk_takes_gradients(chunk) ? lenders_due(chunk) : 0);
    for (gw_seat *seat = shard->seats; seat < end; seat++) {
        if (!lacks(chunk, seat) || !gw_seat_lends(seat))
            continue;
        if (chunk->waiting_count == GW_MAX_WAITING)
            gw_chunk_fold(chunk);
        gw_chunk_count(chunk, seat, gw_loan_slot(chunk, seat));
    }
    return chunk->counted_count > before;
}
