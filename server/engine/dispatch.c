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
static bool on_enter(gw_lane *lane, gw_rank_state *rs, const gw_enter_body *enter)
{
    if (!enter->peek)
        return rs->shard->mode->enter(lane, rs, enter);
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_ENTERED,
                                       .entered = {.head = {enter->head.tensor, enter->head.op},
                                                   .shard_step = rs->shard->step,
                                                   .hyper = *gw_rank_first_hyper(rs)}});
    return true;
}

/*
 * Gives a filled buffer to the write or the push that it was granted to. That request may have
 * ended since, or its tensor been dropped.
 */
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

/* Handles a message that starts with a gw_request_head. A stored array is only pulled. */
static bool on_request(gw_lane *lane, const gw_msg *msg)
{
    gw_shard *shard = gw_shard_find(lane->engine, msg->head.tensor);
    if (!shard) /* a trainer drops a tensor without waiting for these two to arrive */
        return msg->type == GW_MSG_SKIP || msg->type == GW_MSG_RESUME;
    if (shard->spec.stored && (msg->type != GW_MSG_PULL || msg->pull.plane != GW_PLANE_VALUES))
        return false;
    gw_rank_state *rs = gw_lane_rank(lane, shard);
    switch (msg->type) {
    case GW_MSG_ENTER:
        return on_enter(lane, rs, &msg->enter);
    case GW_MSG_SKIP:
        return shard->mode->skip(lane, rs, &msg->skip);
    case GW_MSG_PUSH:
        return (lane->engine->rounds ? gw_on_upload : gw_on_push)(lane, rs, &msg->push);
    case GW_MSG_RESUME:
        return gw_on_resume(lane, rs, &msg->push);
    case GW_MSG_DECIDE:
        return gw_on_decide(lane, rs, &msg->decide);
    case GW_MSG_STORE:
        return (lane->suspended ? gw_on_relock : gw_on_store)(lane, rs, &msg->store);
    case GW_MSG_ROWS:
        return gw_on_rows(lane, rs, &msg->rows);
    case GW_MSG_PULL:
        return gw_on_pull(lane, rs, &msg->pull);
    default:
        return false;
    }
}

/* While an epoch begins (epochs.h), a trainer may only say where it stands. */
static bool dispatch_suspended(gw_lane *lane, const gw_msg *msg)
{
    if (lane->resumed)
        return false;
    if (msg->type == GW_MSG_RESUME || msg->type == GW_MSG_STORE)
        return on_request(lane, msg);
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
        return lane->engine->rounds && gw_on_keep(lane, &msg->data);
    case GW_MSG_STORE:
        return msg->store.lease ? gw_on_put(lane, &msg->store) : on_request(lane, msg);
    case GW_MSG_ENTER:
    case GW_MSG_SKIP:
    case GW_MSG_PUSH:
    case GW_MSG_DECIDE:
    case GW_MSG_ROWS:
    case GW_MSG_PULL:
        return on_request(lane, msg);
    default:
        return false;
    }
}
