#include "server/engine/requests/locks.h"

#include "server/engine/core/context.h"
#include "server/engine/core/shard.h"
#include "server/engine/modes/sync/phases.h"

static bool locks_snapshots(const gw_shard *shard, gw_lock lock)
{
    return lock == GW_LOCKS_SNAPSHOTS || (lock && shard->spec.options.rule == GW_RULE_AVERAGE);
}

static gw_lock lock_for(const gw_store_body *request)
{
    return request->staged ? GW_LOCKS_STEP : GW_LOCKS_SNAPSHOTS;
}

void gw_lock_set(gw_rank_state *rs, gw_lock lock)
{
    gw_shard *shard = rs->shard;
    gw_lock old = rs->lock;
    shard->writes.step_locks += (uint32_t)(lock == GW_LOCKS_STEP) - (old == GW_LOCKS_STEP);
    shard->engine->saves.locks +=
        (uint32_t)locks_snapshots(shard, lock) - locks_snapshots(shard, old);
    rs->lock = lock;
}

static gw_status check_lock(const gw_shard *shard, const gw_store_body *request)
{
    if (request->staged && !gw_phases_is_staged(shard, request->step))
        return GW_ERR_LATE;
    return locks_snapshots(shard, lock_for(request)) && gw_shard_is_frozen(shard) ? GW_ERR_BUSY
                                                                                  : GW_OK;
}

gw_status gw_lock_take(gw_rank_state *rs, const gw_store_body *request)
{
    gw_status status = check_lock(rs->shard, request);
    gw_lock_set(rs, status ? GW_UNLOCKED : lock_for(request));
    return status;
}

bool gw_on_relock(gw_lane *lane, gw_rank_state *rs, const gw_store_body *request)
{
    (void)lane;
    gw_lock_set(rs, lock_for(request));
    return request->phase == GW_STORE_LOCK;
}
