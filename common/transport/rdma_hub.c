/* Making connections: librdmacm's events, on the calling and on the listening side. */
#include "common/transport/rdma_private.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/random.h"
#include "common/transport/auth.h"

#define TICKET_LIFE (10 * GW_SECOND)

enum {
    RESOLVE_MS = 2000,
    ACK_TIMEOUT = 16, /* 4.096 us * 2^16 for each try */
    RETRIES = 6,      /* 7 can mean for ever */
    MAX_READS = 16,
    SHARED_RECEIVES = 2048 /* beyond this many, lanes get fewer each */
};

static struct rdma_conn_param parameters(gw_rdma_lane *lane)
{
    uint8_t timeout = ACK_TIMEOUT;
    rdma_set_option(lane->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    lane->greeting.depth = lane->depth;
    return (struct rdma_conn_param){.private_data = &lane->greeting,
                                    .private_data_len = sizeof lane->greeting,
                                    .retry_count = RETRIES,
                                    .rnr_retry_count = RETRIES};
}

static bool take_credits(gw_rdma_lane *lane, const gw_greeting *greeting)
{
    lane->credits = greeting->depth;
    return greeting->depth >= GW_RDMA_MIN_DEPTH && greeting->depth <= GW_RDMA_DEPTH;
}

/* ---- Calling ---- */

gw_status gw_rdma_connect(gw_rdma_hub *hub, const gw_welcome *offer, void (*ready)(void *owner),
                          gw_conn **conn, gw_error *err)
{
    gw_address address;
    gw_endpoint endpoint;
    size_t count = 1;
    if (*hub->retired)
        return gw_fail(err, GW_ERR_LIMIT, "%s", hub->retired);
    if (gw_address_parse(offer->rdma_address, &address, err) ||
        gw_address_resolve(&address, &endpoint, &count, err))
        return err->status;
    gw_rdma_lane *lane = gw_rdma_lane_new(hub);
    if (!lane)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for a lane");
    *conn = &lane->carrier.conn;
    (*conn)->peer = address;
    lane->ready = ready;
    memcpy(lane->greeting.ticket, offer->ticket, sizeof offer->ticket);
    if (rdma_create_id(hub->channel, &lane->id, lane, RDMA_PS_TCP) == 0 &&
        rdma_resolve_addr(lane->id, NULL, gw_sockaddr(&endpoint), RESOLVE_MS) == 0)
        return GW_OK;
    gw_error_set(err, GW_ERR_TRANSPORT, "no RDMA device has a route to %s: %s", address.host,
                 gw_errno_text(errno));
    gw_conn_close(conn);
    return err->status;
}

static void on_route(gw_rdma_lane *lane)
{
    gw_error err;
    if (gw_rdma_lane_build(lane, &err)) {
        gw_carrier_fail(&lane->carrier, "%s", err.text);
        return;
    }
    /* Only trainers read. The server lowers the depth to its own limit when it accepts. */
    struct rdma_conn_param wanted = parameters(lane);
    wanted.initiator_depth =
        (uint8_t)GW_MIN(lane->rail->device->limits.max_qp_init_rd_atom, MAX_READS);
    if (rdma_connect(lane->id, &wanted))
        gw_carrier_fail(&lane->carrier, "cannot connect over rdma: %s", gw_errno_text(errno));
}

static void on_lane_event(gw_rdma_lane *lane, const struct rdma_cm_event *event,
                          const gw_greeting *greeting)
{
    gw_carrier *carrier = &lane->carrier;
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(lane->id, RESOLVE_MS))
            gw_carrier_fail(carrier, "no rdma route to %s: %s", carrier->conn.peer.host,
                            gw_errno_text(errno));
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        on_route(lane);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        if (!lane->serving && take_credits(lane, greeting))
            lane->ready(carrier->conn.owner);
        else if (!lane->serving)
            gw_carrier_fail(carrier, "the server accepted with a malformed greeting");
        break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        gw_carrier_fail(carrier, "no RDMA device has a route to %s: %s", carrier->conn.peer.host,
                        gw_errno_text(abs(event->status)));
        break;
    case RDMA_CM_EVENT_REJECTED:
        gw_carrier_fail(carrier, "the server rejected the rdma connection (reason %d)",
                        event->status);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        gw_carrier_fail(carrier, "the peer closed the connection");
        break;
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        break;
    default:
        gw_carrier_fail(carrier, "the rdma connection ended with %s", rdma_event_str(event->event));
    }
}

/* ---- Listening ---- */

void gw_rdma_offer(gw_rdma_hub *hub, gw_welcome *welcome)
{
    gw_ticket *ticket = &hub->tickets[hub->next_ticket++ % hub->max_lanes];
    gw_error err;
    if (*hub->retired || gw_random(ticket->secret, sizeof ticket->secret, &err)) {
        welcome->why_not = *hub->retired ? hub->retired : "the kernel gave no random bytes";
        welcome->unusable = true;
        return;
    }
    ticket->expires = hub->loop->now + TICKET_LIFE;
    memcpy(welcome->ticket, ticket->secret, sizeof ticket->secret);
    welcome->rdma_address = hub->address;
}

static bool redeem(gw_rdma_hub *hub, const uint8_t *secret)
{
    for (gw_ticket *ticket = hub->tickets; ticket < hub->tickets + hub->max_lanes; ticket++) {
        if (ticket->expires > hub->loop->now &&
            gw_secrets_equal(ticket->secret, secret, GW_NONCE_BYTES)) {
            ticket->expires = 0;
            return true;
        }
    }
    return false;
}

static bool accept_lane(gw_rdma_lane *lane, const struct rdma_conn_param *asked,
                        const gw_greeting *greeting)
{
    gw_error err;
    if (!take_credits(lane, greeting))
        return false;
    gw_status status = gw_rdma_lane_build(lane, &err);
    if (status == GW_ERR_LIMIT) /* the next caller is told why */
        gw_rdma_retire(lane->hub, err.text);
    if (status)
        return false;
    /* librdmacm has already turned the caller's figures round to our point of view. */
    struct rdma_conn_param granted = parameters(lane);
    granted.responder_resources =
        (uint8_t)GW_MIN(lane->rail->device->limits.max_qp_rd_atom, asked->responder_resources);
    return rdma_accept(lane->id, &granted) == 0;
}

/* Without a ticket from the token's handshake, a caller gets no queue pair. */
static void on_request(gw_rdma_hub *hub, const struct rdma_cm_event *event,
                       const gw_greeting *greeting)
{
    bool invited =
        !*hub->retired && hub->lane_count < hub->max_lanes && redeem(hub, greeting->ticket);
    gw_rdma_lane *lane = invited ? gw_rdma_lane_new(hub) : NULL;
    if (!lane) {
        rdma_reject(event->id, NULL, 0);
        rdma_destroy_id(event->id);
        return;
    }
    gw_conn *conn = &lane->carrier.conn;
    lane->serving = true;
    lane->id = event->id;
    lane->id->context = lane;
    if (accept_lane(lane, &event->param.conn, greeting)) {
        hub->accepted(hub->owner, conn);
    } else {
        rdma_reject(lane->id, NULL, 0);
        gw_conn_close(&conn);
    }
}

gw_status gw_rdma_listen(gw_rdma_hub *hub, uint32_t lanes,
                         void (*accepted)(void *owner, gw_conn *conn), void *owner, gw_error *err)
{
    gw_endpoint at = hub->rdma->chosen_at;
    gw_rail *rail;
    hub->accepted = accepted;
    hub->owner = owner;
    hub->max_lanes = 2 * lanes; /* a redial overlaps the lane that it replaces */
    hub->depth = GW_MAX((uint32_t)GW_RDMA_MIN_DEPTH,
                        GW_MIN(SHARED_RECEIVES / hub->max_lanes, (uint32_t)GW_RDMA_DEPTH));
    hub->tickets = calloc(hub->max_lanes, sizeof *hub->tickets);
    if (!hub->tickets || rdma_create_id(hub->channel, &hub->listener, NULL, RDMA_PS_TCP) ||
        rdma_bind_addr(hub->listener, gw_sockaddr(&at)) ||
        rdma_listen(hub->listener, (int)hub->max_lanes))
        return gw_fail(err, GW_ERR_TRANSPORT, "cannot listen on %s: %s", hub->rdma->chosen,
                       gw_errno_text(errno));
    gw_address address = gw_endpoint_address(&at);
    address.port = be16toh(rdma_get_src_port(hub->listener));
    gw_address_format(&address, hub->address);
    if (gw_rdma_check_port(hub->rdma, hub->listener, err) ||
        gw_rail_get(hub, hub->listener->verbs, &rail, err))
        return err->status;
    /* Every credit that can be out at once has a receive behind it. */
    return hub->rdma->settings->rdma_srq
               ? gw_rail_share_receives(rail, hub->max_lanes * hub->depth, err)
               : GW_OK;
}

bool gw_rdma_shares_receives(const gw_rdma_hub *hub)
{
    return hub->rails[0].srq;
}

/* ---- The hub ---- */

void gw_rdma_retire(gw_rdma_hub *hub, const char *why)
{
    if (!*hub->retired)
        snprintf(hub->retired, sizeof hub->retired, "%s", why);
}

/* The event is acknowledged first, since destroying its id would otherwise wait for that. */
static void on_event(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_rdma_hub *hub = GW_OWNER(watch, gw_rdma_hub, watch);
    struct rdma_cm_event *pending;
    if (rdma_get_cm_event(hub->channel, &pending))
        return;
    struct rdma_cm_event event = *pending;
    gw_greeting greeting = {0};
    if (event.param.conn.private_data_len >= sizeof greeting) /* it may be padded */
        memcpy(&greeting, event.param.conn.private_data, sizeof greeting);
    rdma_ack_cm_event(pending);

    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
        on_request(hub, &event, &greeting);
    } else if (event.id->context) {
        on_lane_event(event.id->context, &event, &greeting);
    } else if (event.event == RDMA_CM_EVENT_DEVICE_REMOVAL) {
        gw_rdma_retire(hub, "the RDMA device was removed");
        rdma_destroy_id(hub->listener);
        hub->listener = NULL;
    }
}

static void on_tick(gw_task *task)
{
    gw_rdma_lanes_check(GW_OWNER(task, gw_rdma_hub, ticker));
}

gw_status gw_rdma_hub_open(gw_rdma *rdma, gw_loop *loop, gw_rdma_hub **out, gw_error *err)
{
    struct rdma_event_channel *channel;
    if (gw_rdma_channel_open(&channel, err))
        return err->status;
    gw_rdma_hub *hub = malloc(sizeof *hub);
    if (hub) {
        *hub = (gw_rdma_hub){.rdma = rdma,
                             .loop = loop,
                             .channel = channel,
                             .watch = {.fd = channel->fd, .ready = on_event},
                             .ticker.run = on_tick,
                             .depth = GW_RDMA_DEPTH};
        gw_list_init(&hub->lanes);
    }
    if (!hub || !gw_loop_watch(loop, &hub->watch, EPOLLIN)) {
        gw_error_set(err, GW_ERR_SYSTEM, "cannot watch for rdma connections: %s",
                     gw_errno_text(errno));
        gw_rdma_channel_close(channel);
        free(hub);
        return err->status;
    }
    gw_loop_every_tick(loop, &hub->ticker);
    *out = hub;
    return GW_OK;
}

void gw_rdma_hub_close(gw_rdma_hub *hub)
{
    if (!hub)
        return;
    gw_list_remove(&hub->ticker.link);
    gw_loop_watch(hub->loop, &hub->watch, 0);
    if (hub->listener)
        rdma_destroy_id(hub->listener);
    for (size_t i = 0; i < GW_MAX_DEVICES; i++)
        gw_rail_close(&hub->rails[i]);
    gw_rdma_channel_close(hub->channel);
    free(hub->tickets);
    free(hub);
}
