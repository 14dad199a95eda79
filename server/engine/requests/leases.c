#include "server/engine/requests/leases.h"

#include "server/engine/core/lane.h"
#include "server/engine/core/tensors.h"
#include "server/engine/requests/stores.h"

static void refuse(gw_lane *lane, uint32_t tensor, uint64_t op)
{
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_DONE,
                                       .done = {.head = {tensor, op}, .status = GW_ERR_LATE}});
}

bool gw_on_put(gw_lane *lane, const gw_store_body *put)
{
    gw_shard *shard = gw_shard_find(lane->engine, put->head.tensor);
    if (put->plane != GW_PLANE_VALUES || put->phase != GW_STORE_WRITE || put->staged ||
        put->attempt)
        return false;
    if (shard && shard->writes.lease == put->lease)
        return gw_on_store(lane, gw_lane_rank(lane, shard), put);
    refuse(lane, put->head.tensor, put->head.op);
    return true;
}

void gw_shard_end_lease(gw_shard *shard)
{
    if (!shard)
        return;
    shard->writes.lease = 0;
    for (gw_rank_state *rs = shard->ranks; rs < shard->ranks + shard->engine->trainers; rs++) {
        gw_lane *lane = gw_rank_lane(rs, rs->store.serial);
        if (lane && rs->store.state != GW_STORE_FINISHED)
            refuse(lane, shard->tensor, rs->store.op);
        gw_store_cancel(rs);
        rs->store = (gw_rank_store){0};
    }
}
