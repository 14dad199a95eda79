#include "client/core/connections/dial.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/core/connections/leave.h"
#include "client/core/connections/transports.h"

#define FIRST_UPGRADE_DELAY (30 * GW_SECOND)

#define LAST_UPGRADE_DELAY (600 * GW_SECOND)

static bool on_rdma(const gw_trainer_lane *lane)
{
    return lane->conn && gw_conn_can(lane->conn, GW_CAP_REGISTRATION);
}

static gw_address address_of(const gw_trainer_lane *lane)
{
    const gw_trainer *t = lane->trainer;
    return gw_view_address(&t->view, lane->server, t->session.coordinator_at.host);
}

/* ---- Losing a connection ---- */

static void dial(gw_trainer_lane *lane, bool upgrading);

static void try_again(gw_trainer_lane *lane, const char *why)
{
    gw_trainer *t = lane->trainer;
    gw_time delay = gw_backoff(gw_trainer_settings(t), ++lane->failures);
    snprintf(lane->trouble, sizeof lane->trouble, "%s", why);
    lane->next_dial = gw_trainer_now(t) + delay;
    if (!delay && !lane->dial)
        dial(lane, false);
}

static void postpone_upgrade(gw_trainer_lane *lane)
{
    lane->upgrade_delay = lane->upgrade_delay ? GW_MIN(2 * lane->upgrade_delay, LAST_UPGRADE_DELAY)
                                              : FIRST_UPGRADE_DELAY;
    lane->upgrade_at = gw_trainer_now(lane->trainer) + lane->upgrade_delay;
}

void gw_lane_redial(gw_trainer_lane *lane, const char *why)
{
    gw_trainer *t = lane->trainer;
    gw_log(t->session.context.log, GW_LOG_DEBUG, "redialling server %u: %s", lane->server, why);
    if (lane->was_rdma)
        snprintf(lane->rdma_trouble, sizeof lane->rdma_trouble, "%s", why);
    if (lane->was_rdma && gw_trainer_settings(t)->net.transport == GW_TRANSPORT_AUTO)
        postpone_upgrade(lane);
    gw_dial_cancel(t->session.context.dialer, &lane->dial);
    gw_lane_hang_up(lane);
    try_again(lane, why);
}

static void give_up(gw_trainer_lane *lane, const char *when)
{
    const gw_address address = address_of(lane);
    uint32_t transport = gw_trainer_settings(lane->trainer)->net.transport;
    char text[GW_ADDRESS_BYTES];
    gw_error err;
    gw_address_format(&address, text);
    gw_error_set(&err, GW_ERR_TRANSPORT, "cannot reach server %u at %s%s%s: %s", lane->server, text,
                 transport == GW_TRANSPORT_RDMA  ? " with transport=rdma"
                 : transport == GW_TRANSPORT_SHM ? " with transport=shm"
                                                 : "",
                 when, *lane->trouble ? lane->trouble : "no answer");
    gw_trainer_give_up(lane->trainer, &err);
}

/* ---- Making a connection ---- */

static void adopt(gw_trainer_lane *lane, gw_conn *conn, const gw_error *why_tcp)
{
    gw_trainer *t = lane->trainer;
    gw_lane_hang_up(lane);
    gw_conn_adopt(conn, t->lane_events, lane);
    lane->conn = conn;
    lane->was_rdma = on_rdma(lane);
    if (conn->zero_copy)
        t->has_shm = true;
    lane->heard = gw_trainer_now(t);
    lane->activity = conn->activity;
    lane->barriers_told = t->barriers;
    if (conn->device)
        gw_transports_note_path(lane);
    if (conn->on_fallback && lane->upgrade_at <= gw_trainer_now(t))
        postpone_upgrade(lane);
    else if (lane->was_rdma)
        lane->upgrade_at = conn->on_fallback ? lane->upgrade_at : 0;
    else if (*why_tcp->text)
        gw_transports_note_tcp(lane, why_tcp->status, "", why_tcp->text);
    else if (lane->upgrade_at)
        gw_transports_note_tcp(lane, GW_ERR_TRANSPORT, "its rdma lane broke: ", lane->rdma_trouble);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_OPEN,
                                 .open = {.job = t->view.job,
                                          .view = t->view.number,
                                          .serial = ++lane->serial,
                                          .barriers = t->barriers,
                                          .rank = t->session.rank,
                                          .incarnation = t->session.incarnation + t->halted}});
}

static void on_dialled(void *owner, gw_conn *conn, const gw_error *why)
{
    static const gw_error no_memory = {.status = GW_ERR_LIMIT, .text = "out of memory for a lane"};
    gw_trainer_lane *lane = owner;
    lane->dial = NULL;
    if (conn && lane->trainer->wrap_lane && !(conn = lane->trainer->wrap_lane(lane->trainer, conn)))
        why = &no_memory;
    if (conn) {
        adopt(lane, conn, why);
    } else if (lane->upgrading) {
        postpone_upgrade(lane);
    } else if (why->status == GW_ERR_LIMIT) {
        snprintf(lane->trouble, sizeof lane->trouble, "%s", why->text);
        give_up(lane, "");
    } else {
        try_again(lane, why->text);
    }
}

/* An upgrade runs beside the working connection, and replaces it only if it succeeds. */
static void dial(gw_trainer_lane *lane, bool upgrading)
{
    const gw_context *context = &lane->trainer->session.context;
    gw_dial_request request = {
        .address = address_of(lane),
        .purpose = GW_PURPOSE_LANE,
        .engine = lane->engine,
        .transport = upgrading ? GW_TRANSPORT_RDMA : context->settings->net.transport,
        .avoid_rdma = !upgrading && lane->upgrade_at,
        .no_fallback = upgrading && on_rdma(lane),
        .no_shm = gw_transports_shm_failure(lane->trainer),
        .timeout = gw_redial_after(context->settings) << GW_MIN(lane->failures / 2, 2U),
        .done = on_dialled,
        .owner = lane};
    lane->upgrading = upgrading;
    lane->dial = context->dialer->dial(context->dialer, &request);
}

/* ---- Time ---- */

void gw_lane_note_working(gw_trainer_lane *lane)
{
    lane->working = gw_trainer_now(lane->trainer);
    lane->failures = lane->silences = 0;
}

/*
 * Only a lane that a request depends on is pinged. Each silence in a row doubles the wait for an
 * answer.
 */
static void watch_for_silence(gw_trainer_lane *lane)
{
    const gw_trainer *t = lane->trainer;
    gw_time now = gw_trainer_now(t), patience = gw_redial_after(gw_trainer_settings(t));
    bool idle =
        lane->open && gw_list_empty(&lane->parts) && !t->fence && gw_list_empty(&t->joining);
    if (idle || lane->activity != lane->conn->activity)
        lane->heard = now;
    lane->activity = lane->conn->activity;
    if (idle) {
        lane->working = now;
        lane->failures = 0;
    } else if (now - lane->heard > patience << GW_MIN(lane->silences, 3U)) {
        lane->silences++;
        gw_lane_redial(lane, "no answer");
    } else if (gw_lane_is_answered(lane) &&
               now - GW_MAX(lane->heard, lane->pinged) >= patience / 4) {
        lane->pinged = now;
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_PING});
    }
}

/* The limits are longer than dead_after, so that the coordinator reports a dead server first. */
static void tick(gw_trainer_lane *lane)
{
    const gw_settings *settings = gw_trainer_settings(lane->trainer);
    gw_time now = gw_trainer_now(lane->trainer),
            limit = GW_MAX(settings->job.lane_timeout, 2 * settings->job.dead_after);
    if (!lane->ever_open && !gw_may_use(settings, GW_TRANSPORT_TCP) && lane->failures > 3)
        limit = 2 * settings->job.dead_after;
    if (lane->conn)
        watch_for_silence(lane);
    if (!lane->open && now - lane->working > limit) {
        char when[64];
        snprintf(when, sizeof when, " for %gs", gw_seconds(limit));
        give_up(lane, when);
    } else if (!lane->dial && !lane->conn && now >= lane->next_dial) {
        dial(lane, false);
    } else if (!lane->dial && lane->open && lane->upgrade_at && now >= lane->upgrade_at) {
        dial(lane, true);
    }
}

void gw_lanes_tick(gw_trainer *t)
{
    for (gw_trainer_lane *lane = t->lanes; lane && lane < gw_lanes_end(t) && !t->leaving; lane++)
        if (lane->needed)
            tick(lane);
}

/* ---- All lanes ---- */

gw_status gw_lanes_start(gw_trainer *t, gw_error *err)
{
    gw_trainer_lane *lane = t->lanes = calloc(t->view.engine_count, sizeof *lane);
    if (!lane)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for the lanes");
    for (uint32_t server = 0; server < t->view.server_count; server++) {
        for (uint32_t engine = 0; engine < t->view.servers[server].engines; engine++, lane++) {
            *lane = (gw_trainer_lane){
                .trainer = t, .server = server, .engine = engine, .working = gw_trainer_now(t)};
            gw_list_init(&lane->parts);
            gw_list_init(&lane->buffers);
            gw_list_init(&lane->spare_buffers);
        }
    }
    t->lanes_needed = 0;
    for (uint32_t partition = 0; partition < GW_PARTITIONS; partition++) {
        lane = &t->lanes[t->view.owners[partition]];
        if (lane->needed)
            continue;
        lane->needed = true;
        t->lanes_needed++;
        dial(lane, false);
    }
    return GW_OK;
}

void gw_lanes_reopen(gw_trainer *t)
{
    gw_lanes_close(t);
    for (gw_trainer_lane *lane = t->lanes; lane && lane < gw_lanes_end(t); lane++) {
        lane->working = gw_trainer_now(t);
        if (lane->needed)
            dial(lane, false);
    }
}
