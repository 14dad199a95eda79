/*
 * How long steps wait for each rank: from when the first rank's gradient is whole until its own
 * is. Time in which several tensors wait for one rank counts once.
 */
#include "server/engine/state.h"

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
        bool whole = push->state == GW_PUSH_ADMITTED &&
                     (push->zero_copy || push->counted == shard->chunk_count);
        if (gw_bit(shard->awaited, rank) && !whole)
            charge(shard, rank);
    }
}

void gw_delays_list(gw_engine *engine, const gw_shard *oldest, gw_buf *out)
{
    if (oldest && oldest->led == oldest->step + 1)
        charge_the_missing(oldest);
    for (gw_peer *peer = engine->peers; peer < engine->peers + engine->trainers; peer++) {
        uint32_t microseconds =
            (uint32_t)GW_MIN(peer->delay.unreported / 1000, (gw_time)UINT32_MAX);
        peer->delay.unreported -= microseconds * UINT64_C(1000);
        gw_buf_add(out, &microseconds, sizeof microseconds);
    }
}
