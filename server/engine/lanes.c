/* Lanes: opening and closing them, and passing their messages on. */
#include "server/engine/state.h"

#include <stdlib.h>

#include "server/engine/overflow.h"
#include "server/engine/rounds.h"
#include "server/engine/table.h"

#define OPEN_TIMEOUT (10 * GW_SECOND)

enum { SPARE_UNOPENED = 64 }; /* beyond a socket and its upgrade for each trainer and engine */

/* Slots are freed only after the connection is closed, when no write can land in them. */
void gw_lane_close(gw_lane *lane)
{
    gw_engine *engine = lane->engine;
    gw_conn_close(&lane->conn);
    GW_LIST_EACH (slot, &lane->grants, gw_slot, link)
        gw_slot_free(engine, slot);
    for (size_t i = 0; i < GW_PULL_WINDOW; i++)
        gw_block_release(&engine->store, &lane->holds[i]);
    while (gw_list_pop(&lane->pushes) || gw_list_pop(&lane->stores) || gw_list_pop(&lane->pulls) ||
           gw_list_pop(&lane->uploads))
        continue;
    if (lane->opened)
        engine->peers[lane->open.rank].lane = NULL;
    else
        engine->unopened_count--;
    gw_list_remove(&lane->in_engine);
    gw_list_remove(&lane->ready);
    gw_list_remove(&lane->hungry);
    free(lane);
}

static void note_barriers(gw_engine *engine, uint32_t rank, uint64_t entered)
{
    engine->peers[rank].entered = GW_MAX(engine->peers[rank].entered, entered);
    GW_LIST_EACH (shard, &engine->begun, gw_shard, begun)
        gw_seat_review(&shard->seats[rank]);
    gw_clocks_review(engine);
}

bool gw_lane_may_be(const gw_lane *lane, uint32_t rank)
{
    gw_site_id site = lane->conn->site;
    return !site.serial ||
           gw_site_equal(site, (gw_site_id){rank, lane->engine->view.trainers[rank].site});
}

void gw_lane_done(gw_lane *lane, const gw_shard *shard, uint64_t op, gw_status status,
                  uint64_t detail, const char *text)
{
    gw_msg done = {.type = GW_MSG_DONE,
                   .transfer = {.tensor = shard->tensor,
                                .op = op,
                                .step = shard->step,
                                .status = status,
                                .detail = detail,
                                .text = text}};
    gw_shard_report_overflow(shard, &done.transfer);
    gw_conn_send(lane->conn, &done);
}

void gw_lane_release(gw_lane *lane)
{
    lane->held = lane->resumed = false;
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_OPENED});
    GW_LIST_EACH (shard, &lane->engine->begun, gw_shard, begun) {
        shard->seats[lane->open.rank].reminded = 0;
        gw_seat_remind(&shard->seats[lane->open.rank]);
    }
}

static gw_conn *give_away(gw_lane *lane)
{
    gw_conn *conn = lane->conn;
    lane->conn = NULL;
    gw_lane_close(lane);
    return conn;
}

/* The trainer may have seen a view that is still on its way here; then the lane waits for it. */
static void try_open(gw_lane *lane)
{
    gw_engine *engine = lane->engine;
    const gw_open *open = &lane->open;
    if (open->view > engine->view.number)
        return;
    bool current = open->job == engine->view.job && open->view >= engine->view.epoch;
    if (current && lane->follower) {
        uint32_t follower = open->rank;
        gw_feed_adopt(engine, follower, give_away(lane));
        return;
    }
    gw_peer *peer = open->rank < engine->trainers ? &engine->peers[open->rank] : NULL;
    if (!peer || !current || peer->view.presence != GW_LIVE ||
        open->incarnation != peer->view.incarnation || open->serial <= peer->serial ||
        !gw_lane_may_be(lane, open->rank)) {
        gw_lane_close(lane);
        return;
    }
    if (peer->lane)
        gw_lane_close(peer->lane);
    peer->lane = lane;
    peer->serial = open->serial;
    lane->opened = true;
    engine->unopened_count--;
    gw_list_remove(&lane->in_engine);
    gw_list_add(&engine->lanes, &lane->in_engine);
    note_barriers(engine, open->rank, open->barriers);
    lane->held = engine->holding;
    if (lane->held)
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_HOLD});
    else
        gw_lane_release(lane);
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

static bool on_transfer(gw_lane *lane, const gw_msg *msg,
                        bool (*handler)(gw_lane *, gw_seat *, const gw_transfer *))
{
    gw_shard *shard = gw_shard_find(lane->engine, msg->transfer.tensor);
    if (!shard) /* these are the messages that their sender does not wait out before a drop */
        return msg->type == GW_MSG_SKIP || msg->type == GW_MSG_RESUME;
    if (shard->spec.stored && (msg->type != GW_MSG_PULL || msg->transfer.plane != GW_PLANE_VALUES))
        return false;
    return handler(lane, &shard->seats[lane->open.rank], &msg->transfer);
}

static bool handle_held(gw_lane *lane, const gw_msg *msg)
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

static bool handle(gw_lane *lane, const gw_msg *msg)
{
    gw_slot *slot;
    if (lane->held && msg->type != GW_MSG_PING)
        return handle_held(lane, msg);
    switch (msg->type) {
    case GW_MSG_PING:
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_PONG});
        return true;
    case GW_MSG_IDLE:
        note_barriers(lane->engine, lane->open.rank, msg->barrier.count);
        return true;
    case GW_MSG_DATA:
        slot = gw_granted_slot(lane, msg);
        if (slot)
            (lane->engine->rounds ? gw_on_upload_data : gw_on_data)(lane, slot);
        return slot;
    case GW_MSG_KEEP:
        return lane->engine->rounds && gw_on_keep(lane, &msg->transfer);
    case GW_MSG_ENTER:
        return on_transfer(lane, msg, msg->transfer.peek ? gw_on_peek : gw_on_enter);
    case GW_MSG_SKIP:
        return on_transfer(lane, msg, gw_on_skip);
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
    } else if (!lane->opened && lane->conn->site.serial) {
        gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED,
                                    "a site's token is good only for its trainer");
        gw_conn_send(lane->conn, &end);
        gw_lane_close(lane);
    } else if (msg->type == GW_MSG_PROBE && !lane->asked && engine->config.probed) {
        engine->config.probed(engine->config.host, give_away(lane));
    } else if (!lane->opened || !handle(lane, msg)) {
        gw_log(engine->config.log, GW_LOG_WARNING,
               "closed a lane from %s: a message of type %u broke the protocol",
               lane->conn->peer.host, msg->type);
        gw_lane_close(lane);
    }
    gw_engine_settle(engine);
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    const gw_slot *slot = msg->type == GW_MSG_DATA ? gw_granted_slot(owner, msg) : NULL;
    if (slot)
        *span = slot->span;
    return slot;
}

static void on_sent(void *owner, void *cookie)
{
    gw_lane *lane = owner;
    gw_block_release(&lane->engine->store, cookie);
    gw_list_add(&lane->engine->ready, &lane->ready);
    gw_engine_settle(lane->engine);
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_lane *lane = owner;
    gw_engine *engine = lane->engine;
    if (lane->opened)
        gw_log(engine->config.log, GW_LOG_DEBUG, "the lane of rank %u closed: %s", lane->open.rank,
               why->text);
    else
        gw_log(engine->config.log, GW_LOG_DEBUG, "an unopened lane closed: %s", why->text);
    lane->conn = NULL;
    gw_lane_close(lane);
    gw_engine_settle(engine);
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
