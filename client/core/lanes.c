/* One lane to each engine: dialling, noticing silence, redialling, and saying which transport it
 * got. */
#include "client/core/state.h"

#include <stdio.h>
#include <stdlib.h>

#define FIRST_UPGRADE_DELAY (30 * GW_SECOND)
#define LAST_UPGRADE_DELAY (600 * GW_SECOND)

static gw_trainer_lane *lanes_end(const gw_trainer *t)
{
    return t->lanes ? t->lanes + t->view.engine_count : NULL;
}

static bool is_answered(const gw_trainer_lane *lane)
{
    return lane->open || lane->held;
}

static bool on_rdma(const gw_trainer_lane *lane)
{
    return lane->conn && gw_conn_can(lane->conn, GW_CAP_REGISTRATION);
}

/* Some lane's connection whose capabilities, among those in `mask`, are `wanted`; or NULL. */
static const gw_conn *find_conn(const gw_trainer *t, uint32_t mask, uint32_t wanted)
{
    for (const gw_trainer_lane *lane = t->lanes; lane < lanes_end(t); lane++)
        if (lane->conn && (lane->conn->ops->capabilities & mask) == wanted)
            return lane->conn;
    return NULL;
}

static gw_address address_of(const gw_trainer_lane *lane)
{
    const gw_trainer *t = lane->trainer;
    return gw_view_address(&t->view, lane->server, t->session.coordinator_at.host);
}

/* ---- Saying which transport ---- */

/* The first reason stands, unless a later one is a real fault and it was not. */
static void note_why_tcp(gw_trainer_lane *lane, gw_status status, const char *what, const char *why)
{
    gw_error *kept = &lane->trainer->why_tcp;
    if (!*kept->text || (status && !kept->status))
        gw_error_set(kept, status, "server %u: %s%s", lane->server, what, why);
}

static void name_devices(const gw_trainer *t, char *text, size_t room)
{
    const char *separator = "";
    for (const gw_trainer_lane *lane = t->lanes; lane < lanes_end(t); lane++) {
        const char *device = lane->conn ? lane->conn->device : NULL;
        const gw_trainer_lane *first = t->lanes;
        while (device && (!first->conn || first->conn->device != device))
            first++;
        if (device && first == lane) {
            gw_append(text, room, "%s%s", separator, device);
            separator = ", ";
        }
    }
}

static void note_path(gw_trainer_lane *lane)
{
    char path[sizeof lane->path];
    snprintf(path, sizeof path, "%s to %s", lane->conn->device, lane->conn->peer.host);
    if (*lane->path && strcmp(path, lane->path) != 0)
        gw_log(lane->trainer->session.context.log, lane->upgrading ? GW_LOG_INFO : GW_LOG_WARNING,
               "the lane to engine %u of server %u now goes from %s, not from %s: %s", lane->engine,
               lane->server, path, lane->path,
               lane->upgrading ? "that path works again" : lane->rdma_trouble);
    memcpy(lane->path, path, sizeof path);
}

static void announce_transport(gw_trainer *t)
{
    const gw_conn *local = find_conn(t, GW_CAP_SAME_HOST, GW_CAP_SAME_HOST);
    const gw_conn *fast =
        find_conn(t, GW_CAP_SAME_HOST | GW_CAP_KERNEL_BYPASS, GW_CAP_KERNEL_BYPASS);
    const gw_conn *slow = find_conn(t, GW_CAP_KERNEL_BYPASS, 0);
    char text[GW_ERROR_BYTES] = "", devices[GW_ERROR_BYTES] = "";
    gw_data_path path = {.names = {local ? local->ops->name : NULL, fast ? fast->ops->name : NULL,
                                   slow ? slow->ops->name : NULL}};
    if (t->no_shm.status)
        gw_log(t->session.context.log, GW_LOG_WARNING,
               "cannot use shm with a server on this host: %s", t->no_shm.text);
    t->no_shm.status = GW_OK;
    const char *why = slow ? t->why_tcp.text : "";
    if (!slow && fast)
        gw_error_set(&t->why_tcp, GW_OK, "%s", "");
    name_devices(t, devices, sizeof devices);
    path.reason = *why ? why : devices;
    gw_append(text, sizeof text, "%s%s%s", gw_data_path_text(&path).text, *path.reason ? ": " : "",
              path.reason);
    if (strcmp(text, t->transport) == 0)
        return;
    /* Further lanes that fall back for the same reason are no news. */
    const char *said = strstr(t->transport, ": ");
    gw_log_level level = said && strcmp(said + 2, why) == 0 ? GW_LOG_DEBUG
                         : *why && t->why_tcp.status        ? GW_LOG_WARNING
                                                            : GW_LOG_INFO;
    gw_log(t->session.context.log, level, "using %s", text);
    memcpy(t->transport, text, sizeof text);
    gw_session_send(&t->session, &(gw_msg){.type = GW_MSG_TRANSPORT, .transport.path = path});
}

/* ---- Losing a connection ---- */

static void dial(gw_trainer_lane *lane, bool upgrading);

static void hang_up(gw_trainer_lane *lane)
{
    gw_conn_close(&lane->conn);
    gw_narrow_free(lane);
    GW_ASSERT(lane->trainer->lanes_open >= lane->open);
    lane->trainer->lanes_open -= lane->open;
    lane->open = lane->held = false;
    GW_LIST_EACH (part, &lane->parts, gw_part, link)
        part->sending = part->arriving = 0;
}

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

static void drop(gw_trainer_lane *lane, const char *why)
{
    gw_trainer *t = lane->trainer;
    gw_log(t->session.context.log, GW_LOG_DEBUG, "redialling server %u: %s", lane->server, why);
    if (lane->was_rdma)
        snprintf(lane->rdma_trouble, sizeof lane->rdma_trouble, "%s", why);
    if (lane->was_rdma && gw_trainer_settings(t)->transport == GW_TRANSPORT_AUTO)
        postpone_upgrade(lane);
    gw_dial_cancel(t->session.context.dialer, &lane->dial);
    hang_up(lane);
    try_again(lane, why);
}

static void give_up(gw_trainer_lane *lane, const char *when)
{
    const gw_address address = address_of(lane);
    uint32_t transport = gw_trainer_settings(lane->trainer)->transport;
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

/* ---- A connection's events ---- */

/* Every unfinished request is announced again; the engine knows what it has already counted. */
static void on_opened(gw_trainer_lane *lane)
{
    gw_trainer *t = lane->trainer;
    gw_link parts;
    lane->open = lane->ever_open = true;
    lane->held = false;
    if (t->barriers > lane->barriers_told)
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_IDLE, .barrier.count = t->barriers});
    gw_list_take(&parts, &lane->parts);
    for (gw_link *link; (link = gw_list_pop(&parts));) {
        gw_list_add(&lane->parts, link);
        gw_part_resend(GW_OWNER(link, gw_part, link));
    }
    if (++t->lanes_open == t->lanes_needed) {
        announce_transport(t);
        gw_trainer_connected(t);
    }
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_trainer_lane *lane = owner;
    gw_trainer *t = lane->trainer;
    if (msg->type == GW_MSG_OPENED && !lane->open) {
        on_opened(lane);
    } else if (msg->type == GW_MSG_HOLD && !is_answered(lane)) {
        lane->held = lane->ever_open = true;
        gw_lane_resume(lane);
    } else if (is_answered(lane) && msg->type == GW_MSG_AWAITED) {
        gw_align_note(t, &msg->transfer);
    } else if (msg->type == GW_MSG_PONG ? is_answered(lane)
                                        : lane->open && gw_part_message(lane, msg)) {
        lane->working = gw_trainer_now(t);
        lane->failures = lane->silences = 0;
    } else {
        drop(lane, "it broke the protocol");
    }
    gw_trainer_advance(t);
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    return gw_part_place(owner, msg, span);
}

static void on_sent(void *owner, void *cookie)
{
    gw_trainer_lane *lane = owner;
    gw_part *part = gw_narrow_sent(lane, cookie);
    part->sending--;
    gw_part_review(part);
    gw_trainer_advance(lane->trainer);
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_trainer_lane *lane = owner;
    lane->conn = NULL;
    drop(lane, why->text);
}

static void adopt(gw_trainer_lane *lane, gw_conn *conn, const gw_error *why_tcp)
{
    static const gw_conn_events events = {on_place, on_message, on_sent, on_closed};
    gw_trainer *t = lane->trainer;
    hang_up(lane);
    gw_conn_adopt(conn, &events, lane);
    lane->conn = conn;
    lane->was_rdma = on_rdma(lane);
    if (conn->zero_copy)
        t->has_shm = true;
    lane->heard = gw_trainer_now(t);
    lane->activity = conn->activity;
    lane->barriers_told = t->barriers;
    if (conn->device)
        note_path(lane);
    if (conn->on_fallback && lane->upgrade_at <= gw_trainer_now(t))
        postpone_upgrade(lane);
    else if (lane->was_rdma)
        lane->upgrade_at = conn->on_fallback ? lane->upgrade_at : 0;
    else if (*why_tcp->text)
        note_why_tcp(lane, why_tcp->status, "", why_tcp->text);
    else if (lane->upgrade_at)
        note_why_tcp(lane, GW_ERR_TRANSPORT, "its rdma lane broke: ", lane->rdma_trouble);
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
    static const gw_error no_memory = {GW_ERR_LIMIT, "out of memory for a lane"};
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
        .transport = upgrading ? GW_TRANSPORT_RDMA : context->settings->transport,
        .avoid_rdma = !upgrading && lane->upgrade_at,
        .no_fallback = upgrading && on_rdma(lane),
        .no_shm = &lane->trainer->no_shm,
        .timeout = gw_redial_after(context->settings) << GW_MIN(lane->failures / 2, 2U),
        .done = on_dialled,
        .owner = lane};
    lane->upgrading = upgrading;
    lane->dial = context->dialer->dial(context->dialer, &request);
}

/* ---- Time ---- */

/* Only a lane that something depends on is pinged. Each silence in a row doubles the patience. */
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
        drop(lane, "no answer");
    } else if (is_answered(lane) && now - GW_MAX(lane->heard, lane->pinged) >= patience / 4) {
        lane->pinged = now;
        gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_PING});
    }
}

/* The limits lie beyond dead_after, so that a dead server is named by the coordinator first. */
static void tick(gw_trainer_lane *lane)
{
    const gw_settings *settings = gw_trainer_settings(lane->trainer);
    gw_time now = gw_trainer_now(lane->trainer),
            limit = GW_MAX(settings->lane_timeout, 2 * settings->dead_after);
    if (!lane->ever_open && !gw_may_use(settings, GW_TRANSPORT_TCP) && lane->failures > 3)
        limit = 2 * settings->dead_after;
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
    for (gw_trainer_lane *lane = t->lanes; lane && lane < lanes_end(t) && !t->leaving; lane++)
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

void gw_lanes_tell(gw_trainer *t, const gw_msg *msg)
{
    for (gw_trainer_lane *lane = t->lanes; lane < lanes_end(t); lane++)
        if (lane->open)
            gw_conn_send(lane->conn, msg);
}

void gw_lanes_reopen(gw_trainer *t)
{
    gw_lanes_close(t);
    for (gw_trainer_lane *lane = t->lanes; lane && lane < lanes_end(t); lane++) {
        lane->working = gw_trainer_now(t);
        if (lane->needed)
            dial(lane, false);
    }
}

void gw_lanes_close(gw_trainer *t)
{
    for (gw_trainer_lane *lane = t->lanes; lane && lane < lanes_end(t); lane++) {
        gw_dial_cancel(t->session.context.dialer, &lane->dial);
        hang_up(lane);
    }
}
