/*
 * Writing a stored array. A put carries the number of a lease, and a trainer may use that number
 * long after the coordinator gave it out. If the lease has ended or the array is gone, the answer
 * is GW_ERR_LATE, and the trainer asks the coordinator.
 */
#include "server/engine/state.h"

static void refuse(gw_lane *lane, uint32_t tensor, uint64_t op)
{
    gw_conn_send(lane->conn,
                 &(gw_msg){.type = GW_MSG_DONE,
                           .transfer = {.tensor = tensor, .op = op, .status = GW_ERR_LATE}});
}

bool gw_on_put(gw_lane *lane, const gw_transfer *put)
{
    gw_shard *shard = gw_shard_find(lane->engine, put->tensor);
    if (put->plane != GW_PLANE_VALUES || put->phase != GW_STORE_WRITE || put->staged ||
        put->attempt)
        return false;
    if (shard && shard->lease == put->lease)
        return gw_on_store(lane, &shard->seats[lane->open.rank], put);
    refuse(lane, put->tensor, put->op);
    return true;
}

/* Puts that are under way end too, so that none is left unanswered when the array is dropped. */
void gw_shard_end_lease(gw_shard *shard)
{
    if (!shard)
        return;
    shard->lease = 0;
    for (gw_seat *seat = shard->seats; seat < shard->seats + shard->engine->trainers; seat++) {
        gw_lane *lane = gw_seat_lane(seat, seat->store.serial);
        if (lane && seat->store.state != GW_STORE_FINISHED)
            refuse(lane, shard->tensor, seat->store.op);
        gw_store_cancel(seat);
        seat->store = (gw_seat_store){0};
    }
}
