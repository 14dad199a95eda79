#include "server/engine/dispatch.h"

#include "common/config/faults.h"
#include "server/engine/core/grants.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/tensors.h"
#include "server/engine/epochs.h"
#include "server/engine/modes/async/clocks.h"
#include "server/engine/modes/push.h"
#include "server/engine/modes/rounds/uploads.h"
#include "server/engine/modes/sync/phases.h"
#include "server/engine/modes/sync/sync.h"
#include "server/engine/requests/leases.h"
#include "server/engine/requests/locks.h"
#include "server/engine/requests/pulls.h"
#include "server/engine/requests/pushes.h"
#include "server/engine/requests/rows.h"
#include "server/engine/requests/stores.h"

void gw_dispatch_barriers(gw_lane *lane, uint64_t entered)
{
    lane->peer->entered = GW_MAX(lane->peer->entered, entered);
    gw_sync_review_rank(lane->engine, lane->open.rank);
    gw_clocks_review(lane->engine);
}

/* With `peek`, ENTER only asks for the step and the hyperparameters, and commits to nothing. */
static bool on_enter(gw_lane *lane, gw_rank_state *rs, const gw_transfer *enter)
{
    if (!enter->peek)
        return rs->shard->mode->enter(lane, rs, enter);
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_ENTERED,
                                       .transfer = {.tensor = enter->tensor,
                                                    .op = enter->op,
                                                    .detail = rs->shard->step,
                                                    .hyper = *gw_rank_first_hyper(rs)}});
    return true;
}

static bool on_skip(gw_lane *lane, gw_rank_state *rs, const gw_transfer *skip)
{
    return rs->shard->mode->skip(lane, rs, skip);
}

/* The request that the buffer was granted to may have ended since, or its tensor been dropped. */
static void take_payload(gw_lane *lane, gw_recv_buffer *buffer)
{
    gw_engine *engine = lane->engine;
    gw_shard *shard = gw_shard_find(engine, buffer->tensor);
    gw_rank_state *rs = shard ? gw_lane_rank(lane, shard) : NULL;
    GW_FAULT_DELAY(engine_delay);
    gw_buffer_take_back(lane, buffer);
    engine->report.bytes_in += buffer->bytes;
    engine->last_data = *engine->config.now;
    if (rs && rs->store.state == GW_STORE_FETCHING && rs->store.op == buffer->op)
        gw_store_take(rs, buffer);
    if (rs && rs->push.op == buffer->op)
        gw_push_take(rs, buffer);
    else
        gw_buffer_free(engine, buffer);
}

static bool on_data(gw_lane *lane, const gw_msg *data)
{
    gw_recv_buffer *buffer = gw_granted_buffer(lane, data);
    if (buffer && !(lane->engine->rounds && gw_uploads_take(lane, buffer)))
        take_payload(lane, buffer);
    return buffer;
}

/*
 * Calls the handler with the rank's state for the message's tensor. A stored array is only pulled.
 */
static bool on_transfer(gw_lane *lane, const gw_msg *msg,
                        bool (*handler)(gw_lane *, gw_rank_state *, const gw_transfer *))
{
    gw_shard *shard = gw_shard_find(lane->engine, msg->transfer.tensor);
    if (!shard) /* a trainer drops a tensor without waiting for these two to arrive */
        return msg->type == GW_MSG_SKIP || msg->type == GW_MSG_RESUME;
    if (shard->spec.stored && (msg->type != GW_MSG_PULL || msg->transfer.plane != GW_PLANE_VALUES))
        return false;
    return handler(lane, gw_lane_rank(lane, shard), &msg->transfer);
}

static bool dispatch_suspended(gw_lane *lane, const gw_msg *msg)
{
    if (lane->resumed)
        return false;
    if (msg->type == GW_MSG_RESUME)
        return on_transfer(lane, msg, gw_on_resume);
    if (msg->type == GW_MSG_STORE)
        return on_transfer(lane, msg, gw_on_relock);
    if (msg->type == GW_MSG_RESUMED)
        gw_on_resumed(lane);
    return msg->type == GW_MSG_RESUMED;
}

bool gw_dispatch(gw_lane *lane, const gw_msg *msg)
{

    if (lane->suspended && msg->type != GW_MSG_PING)
        return dispatch_suspended(lane, msg);
    switch (msg->type) {
    case GW_MSG_PING:
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_PONG});
        return true;
    case GW_MSG_IDLE:
        gw_dispatch_barriers(lane, msg->barrier.count);
        return true;
    case GW_MSG_DATA:
        return on_data(lane, msg);
    case GW_MSG_KEEP:
        return lane->engine->rounds && gw_on_keep(lane, &msg->transfer);
    case GW_MSG_ENTER:
        return on_transfer(lane, msg, on_enter);
    case GW_MSG_SKIP:
        return on_transfer(lane, msg, on_skip);
    case GW_MSG_PUSH:
        return on_transfer(lane, msg, lane->engine->rounds ? gw_on_upload : gw_on_push);
    case GW_MSG_DECIDE:
        return on_transfer(lane, msg, gw_on_decide);
    case GW_MSG_STORE:
        return msg->transfer.lease ? gw_on_put(lane, &msg->transfer)
                                   : on_transfer(lane, msg, gw_on_store);
    case GW_MSG_ROWS:
        return on_transfer(lane, msg, gw_on_rows);
    case GW_MSG_PULL:
        return on_transfer(lane, msg, gw_on_pull);
    default:
        return false;
    }
}
