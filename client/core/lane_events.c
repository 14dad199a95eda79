#include "client/core/lane_events.h"

#include "client/core/connections/dial.h"
#include "client/core/connections/lane.h"
#include "client/core/connections/narrow.h"
#include "client/core/connections/parts.h"
#include "client/core/connections/transports.h"
#include "client/core/queue.h"
#include "client/core/requests/completion.h"
#include "client/core/reroute.h"
#include "client/core/steps/align.h"
#include "client/core/transfer/receive.h"
#include "client/core/transfer/send.h"

static void finish_if_done(gw_part *part)
{
    if (gw_part_try_finish(part))
        gw_handle_transfer_done(part->tensor);
}

static void on_all_open(gw_trainer *t)
{
    gw_transports_announce(t);
    gw_op *connect = gw_trainer_find_awaiting(t, GW_OP_CONNECT, 0);
    if (connect)
        gw_op_finish(connect, GW_OK, "");
}

/* Sends every unfinished transfer again. The engine knows what it has already counted. */
static void on_opened(gw_trainer_lane *lane)
{
    gw_trainer *t = lane->trainer;
    gw_link parts;
    lane->open = lane->ever_open = true;
    lane->paused = false;
    if (t->barriers > lane->barriers_told)
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_IDLE, .barrier.count = t->barriers});
    gw_list_take(&parts, &lane->parts);
    for (gw_link *link; (link = gw_list_pop(&parts));) {
        gw_list_add(&lane->parts, link);
        gw_part *part = GW_OWNER(link, gw_part, link);
        gw_part_send_due(part);
        finish_if_done(part); /* it may have waited only for the old connection to let go */
    }
    if (++t->lanes_open == t->lanes_needed)
        on_all_open(t);
}

/* Returns false if the message breaks the protocol. */
static bool on_transfer(gw_trainer_lane *lane, const gw_msg *msg)
{
    gw_part *part = lane->open ? gw_transfer_receive(lane, msg) : NULL;
    if (part)
        finish_if_done(part);
    return part;
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_trainer_lane *lane = owner;
    gw_trainer *t = lane->trainer;
    if (msg->type == GW_MSG_OPENED && !lane->open) {
        on_opened(lane);
    } else if (msg->type == GW_MSG_HOLD && !gw_lane_is_answered(lane)) {
        lane->paused = lane->ever_open = true;
        gw_lane_resume(lane);
    } else if (gw_lane_is_answered(lane) && msg->type == GW_MSG_AWAITED) {
        gw_align_note(t, &msg->awaited);
    } else if (msg->type == GW_MSG_PONG ? gw_lane_is_answered(lane) : on_transfer(lane, msg)) {
        gw_lane_note_working(lane);
    } else {
        gw_log_bad_message(t->session.context.log, GW_LOG_DEBUG, "a server", msg->type);
        gw_lane_redial(lane, "it broke the protocol");
    }
    gw_queue_progress(t);
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    return gw_transfer_place(owner, msg, span);
}

static void on_sent(void *owner, void *cookie)
{
    gw_trainer_lane *lane = owner;
    gw_part *part = gw_narrow_sent(lane, cookie);
    part->sending--;
    finish_if_done(part);
    gw_queue_progress(lane->trainer);
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_trainer_lane *lane = owner;
    lane->conn = NULL;
    gw_lane_redial(lane, why->text);
}

const gw_conn_events gw_lane_events = {
    .place = on_place, .message = on_message, .sent = on_sent, .closed = on_closed};
