#include "server/engine/core/delays.h"

#include "server/engine/core/context.h"

void gw_delays_charge(gw_engine *engine, uint32_t rank, gw_time since)
{
    gw_delay *delay = &engine->peers[rank].delay;
    gw_time now = *engine->config.now;
    delay->unreported += now - GW_MAX(since, delay->until);
    delay->until = now;
}

void gw_delays_list(gw_engine *engine, gw_buf *out)
{

    for (gw_peer *peer = engine->peers; peer < engine->peers + engine->trainers; peer++) {
        uint32_t microseconds =
            (uint32_t)GW_MIN(peer->delay.unreported / 1000, (gw_time)UINT32_MAX);
        peer->delay.unreported -= microseconds * UINT64_C(1000);
        gw_buf_add(out, &microseconds, sizeof microseconds);
    }
}
