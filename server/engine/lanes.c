#include "server/engine/lanes.h"

#include <stdlib.h>

#include "server/engine/core/grants.h"
#include "server/engine/core/lane.h"
#include "server/engine/dispatch.h"
#include "server/engine/engine.h"
#include "server/engine/epochs.h"
#include "server/engine/progress.h"
#include "server/engine/replication/sender.h"

#define OPEN_TIMEOUT (10 * GW_SECOND)

enum { SPARE_UNOPENED = 64 }; /* beyond a socket and its upgrade for each trainer and engine */

/* ---- A follower's link ---- */

static void on_follower_message(void *sender, const gw_msg *msg)
{
    gw_sender_on_message(sender, msg);
    gw_engine_progress(gw_sender_engine(sender));
}

static void on_follower_sent(void *sender, void *cookie)
{
    gw_sender_on_sent(sender, cookie);
    gw_engine_progress(gw_sender_engine(sender));
}

static void on_follower_closed(void *sender, const gw_error *why)
{
    gw_sender_on_closed(sender, why);
    gw_engine_progress(gw_sender_engine(sender));
}

/* ---- Opening ---- */

/* Frees the lane, and returns its connection still open. */
static gw_conn *give_away(gw_lane *lane)
{
    gw_conn *conn = lane->conn;
    lane->conn = NULL;
    gw_lane_close(lane);
    return conn;
}

static void open_for_follower(gw_lane *lane)
{
    static const gw_conn_events events = {
        .message = on_follower_message, .sent = on_follower_sent, .closed = on_follower_closed};
    gw_engine *engine = lane->engine;
    uint32_t follower = lane->open.rank;
    gw_sender_adopt(engine, follower, give_away(lane), &events);
}

/* Whether the lane is from the process that now has its rank, and is newer than its last lane. */
static bool is_latest_of_rank(const gw_lane *lane)
{
    const gw_open *open = &lane->open;
    if (open->rank >= lane->engine->trainers)
        return false;
    const gw_peer *peer = &lane->engine->peers[open->rank];
    return peer->view.presence == GW_LIVE && open->incarnation == peer->view.incarnation &&
           open->serial > peer->serial && gw_lane_may_be(lane, open->rank);
}

static void open_for_rank(gw_lane *lane)
{
    gw_engine *engine = lane->engine;
    gw_peer *peer = &engine->peers[lane->open.rank];
    if (peer->lane)
        gw_lane_close(peer->lane);
    peer->lane = lane;
    peer->serial = lane->open.serial;
    lane->peer = peer;
    engine->unopened_count--;
    gw_list_remove(&lane->in_engine);
    gw_list_add(&engine->lanes, &lane->in_engine);
    gw_dispatch_barriers(lane, lane->open.barriers);
    lane->suspended = engine->recovering;
    if (lane->suspended)
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_HOLD});
    else
        gw_lane_release(lane);
}

/* The other end may have seen a view that is still on its way here; then the lane waits for it. */
static void try_open(gw_lane *lane)
{
    gw_engine *engine = lane->engine;
    const gw_open *open = &lane->open;
    if (open->view > engine->view.number)
        return;
    bool current = open->job == engine->view.job && open->view >= engine->view.epoch;
    if (current && lane->follower)
        open_for_follower(lane);
    else if (current && is_latest_of_rank(lane))
        open_for_rank(lane);
    else
        gw_lane_close(lane);
}

void gw_lanes_review(gw_engine *engine)
{
    GW_LIST_EACH (lane, &engine->unopened, gw_lane, in_engine) {
        if (*engine->config.now - lane->arrived > OPEN_TIMEOUT)
            gw_lane_close(lane);
        else if (lane->asked)
            try_open(lane);
    }
}

/* ---- A lane's events ---- */

static void on_message(void *owner, const gw_msg *msg)
{
    gw_lane *lane = owner;
    gw_engine *engine = lane->engine;
    if (engine->broken)
        return;
    lane->follower |= msg->type == GW_MSG_FOLLOW && !lane->asked && !lane->conn->site.serial;
    if ((msg->type == GW_MSG_OPEN || lane->follower) && !lane->asked) {
        lane->asked = true;
        lane->open = msg->open;
        try_open(lane);
    } else if (!lane->peer && lane->conn->site.serial) {
        gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED,
                                    "a site's token is good only for its trainer");
        gw_conn_send(lane->conn, &end);
        gw_lane_close(lane);
    } else if (msg->type == GW_MSG_PROBE && !lane->asked && engine->config.probed) {
        engine->config.probed(engine->config.host, give_away(lane));
    } else if (!lane->peer || !gw_dispatch(lane, msg)) {
        gw_log_bad_message(engine->config.log, GW_LOG_WARNING,

                           lane->conn->peer.host, msg->type);
        gw_lane_close(lane);
    }
    gw_engine_progress(engine);
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    const gw_recv_buffer *buffer = msg->type == GW_MSG_DATA ? gw_granted_buffer(owner, msg) : NULL;
    if (buffer)
        *span = buffer->span;
    return buffer;
}

static void on_sent(void *owner, void *cookie)
{
    gw_lane *lane = owner;
    gw_block_release(&lane->engine->store, cookie);
    gw_list_add(&lane->engine->work.ready, &lane->ready);
    gw_engine_progress(lane->engine);
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_lane *lane = owner;
    gw_engine *engine = lane->engine;
    if (lane->peer)
        gw_log(engine->config.log, GW_LOG_DEBUG, "the lane of rank %u closed: %s", lane->open.rank,
               why->text);
    else
        gw_log(engine->config.log, GW_LOG_DEBUG, "an unopened lane closed: %s", why->text);
    lane->conn = NULL;
    gw_lane_close(lane);
    gw_engine_progress(engine);
}

void gw_engine_accept(gw_engine *engine, gw_conn *conn)
{
    static const gw_conn_events events = {
        .place = on_place, .message = on_message, .sent = on_sent, .closed = on_closed};
    gw_lane *lane = malloc(sizeof *lane);
    if (!lane) {
        gw_conn_close(&conn);
        return;
    }
    *lane = (gw_lane){.engine = engine, .conn = conn, .arrived = *engine->config.now};
    gw_list_init(&lane->pushes);
    gw_list_init(&lane->stores);
    gw_list_init(&lane->pulls);
    gw_list_init(&lane->uploads);
    gw_list_init(&lane->grants);
    if (engine->unopened_count++ >=
        2 * (engine->trainers + engine->view.engine_count) + SPARE_UNOPENED)
        gw_lane_close(GW_OWNER(engine->unopened.next, gw_lane, in_engine));
    gw_list_add(&engine->unopened, &lane->in_engine);
    conn->guarded = true;
    gw_conn_adopt(conn, &events, lane);
}
