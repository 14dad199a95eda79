/*
 * How long steps wait for each rank: from when the first rank's gradient is whole until its own
 * is. Time in which several tensors wait for one rank counts once.
 */
#include "server/engine/state.h"
#include "server/engine/table.h"

void gw_delays_charge(gw_engine *engine, uint32_t rank, gw_time since)
{
    gw_delay *delay = &engine->peers[rank].delay;
    gw_time now = *engine->config.now;
    delay->unreported += now - GW_MAX(since, delay->until);
    delay->until = now;
}

static void charge(const gw_shard *shard, uint32_t rank)
{
    gw_delays_charge(shard->engine, rank, GW_MAX(shard->led_at, shard->since));
}

void gw_delays_note_whole(const gw_seat *seat)
{
    gw_shard *shard = seat->shard;
    if (shard->led == shard->step + 1) {
        charge(shard, seat->rank);
        return;
    }
    shard->led = shard->step + 1;
    shard->led_at = *shard->engine->config.now;
}

static void charge_the_missing(const gw_shard *shard)
{
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++) {
        const gw_seat_push *push = &shard->seats[rank].push;
        bool whole =
            push->state == GW_PUSH_ADMITTED && (push->lent || push->counted == shard->chunk_count);
        if (gw_bit(shard->awaited, rank) && !whole)
            charge(shard, rank);
    }
}

static void list_delays(gw_engine *engine, gw_buf *out)
{
    for (gw_peer *peer = engine->peers; peer < engine->peers + engine->trainers; peer++) {
        uint32_t microseconds =
            (uint32_t)GW_MIN(peer->delay.unreported / 1000, (gw_time)UINT32_MAX);
        peer->delay.unreported -= microseconds * UINT64_C(1000);
        gw_buf_add(out, &microseconds, sizeof microseconds);
    }
}

static void list_steps(const gw_engine *engine, gw_buf *out)
{
    GW_LIST_EACH (shard, &engine->shards, const gw_shard, in_engine) {
        if (out->size == GW_REPORTED_TENSORS * sizeof(gw_tensor_step))
            break;
        gw_buf_add(out, &(gw_tensor_step){shard->tensor, shard->step}, sizeof(gw_tensor_step));
    }
}

void gw_delays_report(gw_engine *engine, const gw_shard *oldest, gw_msg *report)
{
    gw_buf *delays = &engine->listed_delays, *steps = &engine->listed_steps;
    delays->size = steps->size = engine->listed_tables.size = 0;
    if (oldest && oldest->led == oldest->step + 1)
        charge_the_missing(oldest);
    list_delays(engine, delays);
    list_steps(engine, steps);
    gw_tables_list(engine, &engine->listed_tables);
    report->report.tables = gw_buf_bytes(&engine->listed_tables);
    report->report.delays = gw_buf_bytes(delays);
    report->report.steps = gw_buf_bytes(steps);
    gw_engine_tell(engine, report);
}
