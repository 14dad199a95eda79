/* Making connections: librdmacm's events, and the calling side. */
#include "common/transport/rdma/iface.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/transport/rdma/device.h"
#include "common/transport/rdma/lane.h"
#include "common/transport/rdma/listen.h"
#include "common/transport/rdma/rail.h"

enum {
    RESOLVE_MS = 2000,
    ACK_UNIT_NS = 4096,
    RETRIES = 6, /* 7 can mean for ever */
    MAX_READS = 16
};

static uint8_t ack_exponent(gw_time timeout)
{
    uint8_t exponent = 1; /* 0 means for ever */
    while (((gw_time)ACK_UNIT_NS << exponent) < timeout)
        exponent++;
    return exponent;
}

bool gw_rdma_set_traffic_class(const gw_rdma *rdma, struct rdma_cm_id *id)
{
    uint8_t class = (uint8_t)rdma->settings->net.rdma_traffic_class;
    return !class || !rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, sizeof class);
}

struct rdma_conn_param gw_rdma_parameters(gw_rdma_lane *lane)
{
    uint8_t timeout = ack_exponent(lane->iface->rdma->settings->net.rdma_timeout);
    rdma_set_option(lane->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    lane->greeting.depth = lane->depth;
    return (struct rdma_conn_param){.private_data = &lane->greeting,
                                    .private_data_len = sizeof lane->greeting,
                                    .retry_count = RETRIES,
                                    .rnr_retry_count = RETRIES};
}

bool gw_rdma_take_credits(gw_rdma_lane *lane, const gw_rdma_greeting *greeting)
{
    lane->credits = greeting->depth;
    return greeting->depth >= GW_RDMA_MIN_DEPTH && greeting->depth <= GW_RDMA_DEPTH;
}

/* ---- Calling ---- */

gw_status gw_rdma_connect(gw_rdma_iface *iface, const gw_rdma_path *path,
                          const uint8_t ticket[GW_NONCE_BYTES], void (*ready)(void *owner),
                          gw_conn **conn, gw_error *err)
{
    gw_endpoint from = path->nic->origin.at;
    gw_rdma_lane *lane = gw_rdma_lane_new(iface);
    if (!lane)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for a lane");
    *conn = &lane->base.conn;
    (*conn)->peer = gw_endpoint_address(&path->to);
    (*conn)->device = path->nic->name;
    (*conn)->on_fallback = path->on_fallback;
    lane->path = *path;
    lane->ready = ready;
    memcpy(lane->greeting.ticket, ticket, sizeof lane->greeting.ticket);
    if (rdma_create_id(iface->channel, &lane->id, lane, RDMA_PS_TCP) == 0 &&
        gw_rdma_set_traffic_class(iface->rdma, lane->id) &&
        rdma_resolve_addr(lane->id, gw_sockaddr(&from), gw_sockaddr(&lane->path.to), RESOLVE_MS) ==
            0)
        return GW_OK;
    gw_error_set(err, GW_ERR_TRANSPORT, "%s has no route to %s: %s", path->nic->name,
                 (*conn)->peer.host, gw_errno_text(errno));
    gw_conn_close(conn);
    return err->status;
}

static void on_route(gw_rdma_lane *lane)
{
    gw_error err;
    if (gw_rdma_lane_build(lane, &err)) {
        gw_base_conn_fail(&lane->base, "%s", err.text);
        return;
    }
    /* Only the caller reads. The server lowers the depth to its own limit when it accepts. */
    struct rdma_conn_param wanted = gw_rdma_parameters(lane);
    wanted.initiator_depth =
        (uint8_t)GW_MIN(lane->rail->device->limits.max_qp_init_rd_atom, MAX_READS);
    if (rdma_connect(lane->id, &wanted))
        gw_base_conn_fail(&lane->base, "cannot connect over rdma: %s", gw_errno_text(errno));
}

static void on_lane_event(gw_rdma_lane *lane, const struct rdma_cm_event *event,
                          const gw_rdma_greeting *greeting)
{
    gw_base_conn *base = &lane->base;
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(lane->id, RESOLVE_MS))
            gw_base_conn_fail(base, "no rdma route to %s: %s", base->conn.peer.host,
                              gw_errno_text(errno));
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        on_route(lane);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        if (!lane->serving && gw_rdma_take_credits(lane, greeting))
            lane->ready(base->conn.owner);
        else if (!lane->serving)
            gw_base_conn_fail(base, "the server accepted with a malformed greeting");
        break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        gw_base_conn_fail(base, "%s has no route to %s: %s", base->conn.device,
                          base->conn.peer.host, gw_errno_text(abs(event->status)));
        break;
    case RDMA_CM_EVENT_REJECTED:
        gw_base_conn_fail(base, "the server rejected the rdma connection (reason %d)",
                          event->status);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        gw_base_conn_fail(base, "the peer closed the connection");
        break;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        break;
    default:
        gw_base_conn_fail(base, "the rdma connection ended with %s", rdma_event_str(event->event));
    }
}

/* ---- The RDMA interface ---- */

void gw_rdma_retire(gw_rdma_iface *iface, const char *why)
{
    if (!*iface->retired)
        snprintf(iface->retired, sizeof iface->retired, "%s", why);
}

/* The event is acknowledged first, since destroying its id would otherwise wait for that. */
static void on_event(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_rdma_iface *iface = GW_OWNER(watch, gw_rdma_iface, watch);
    struct rdma_cm_event *pending;
    if (rdma_get_cm_event(iface->channel, &pending))
        return;
    struct rdma_cm_event event = *pending;
    gw_rdma_greeting greeting = {0};
    if (event.param.conn.private_data_len >= sizeof greeting) /* it may be padded */
        memcpy(&greeting, event.param.conn.private_data, sizeof greeting);
    rdma_ack_cm_event(pending);

    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        gw_rdma_listener_on_request(iface, &event, &greeting);
    } else if (event.id->context) {
        on_lane_event(event.id->context, &event, &greeting);
    } else if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        gw_rdma_listener_on_removal(iface, event.id);
    }
}

static void on_tick(gw_task *task)
{
    gw_rdma_lanes_check(GW_OWNER(task, gw_rdma_iface, ticker));
}

gw_status gw_rdma_iface_open(gw_rdma *rdma, gw_loop *loop, gw_rdma_iface **out, gw_error *err)
{
    struct rdma_event_channel *channel;
    if (gw_rdma_channel_open(&channel, err))
        return err->status;
    gw_rdma_iface *iface = malloc(sizeof *iface);
    if (iface) {
        *iface = (gw_rdma_iface){.rdma = rdma,
                                 .loop = loop,
                                 .channel = channel,
                                 .watch = {.fd = channel->fd, .ready = on_event},
                                 .ticker.run = on_tick,
                                 .depth = GW_RDMA_DEPTH};
        gw_list_init(&iface->lanes);
    }
    if (!iface || !gw_loop_watch(loop, &iface->watch, EPOLLIN)) {
        gw_error_set(err, GW_ERR_SYSTEM, "cannot watch for rdma connections: %s",
                     gw_errno_text(errno));
        gw_rdma_channel_close(channel);
        free(iface);
        return err->status;
    }
    gw_loop_every_tick(loop, &iface->ticker);
    *out = iface;
    return GW_OK;
}

void gw_rdma_iface_close(gw_rdma_iface *iface)
{
    if (!iface)
        return;
    gw_list_remove(&iface->ticker.link);
    gw_loop_watch(iface->loop, &iface->watch, 0);
    for (uint32_t i = 0; i < iface->listener_count; i++)
        if (iface->listeners[i].id)
            rdma_destroy_id(iface->listeners[i].id);
    for (size_t i = 0; i < GW_MAX_DEVICES; i++)
        gw_rail_close(&iface->rails[i]);
    gw_rdma_channel_close(iface->channel);
    gw_fifo_free(&iface->failures);
    free(iface->tickets);
    free(iface);
}
