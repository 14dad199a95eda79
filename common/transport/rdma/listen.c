/* An engine's listeners: offers, tickets, and accepting lanes. */
#include "common/transport/rdma/private.h"

#include <errno.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/transport/auth.h"

#define TICKET_LIFE (10 * GW_SECOND)

enum { SHARED_RECEIVES = 2048 }; /* beyond this many, lanes get fewer each */

enum { ENGINE_LANES = 2048 }; /* to and from other engines, besides those of trainers */

/* A port that is down stays in the list, marked, so that trainers know to come back for it. */
static void list_addresses(gw_rdma_hub *hub)
{
    gw_error why = {0};
    *hub->offer = '\0';
    for (gw_listener *l = hub->listeners; l < hub->listeners + hub->listener_count; l++) {
        gw_status status = gw_nic_check(hub->rdma, l->nic, &why);
        if (status != GW_ERR_LIMIT)
            gw_append(hub->offer, sizeof hub->offer, "%s%s%s", *hub->offer ? " " : "",
                      status ? "!" : "", l->address);
    }
    if (!*hub->offer)
        gw_rdma_retire(hub, why.text);
}

/* Nobody can connect without a ticket, so there is no need to listen before the first is out. */
static void start_listening(gw_rdma_hub *hub)
{
    gw_error why;
    hub->listening = true;
    for (gw_listener *l = hub->listeners; l < hub->listeners + hub->listener_count; l++) {
        if (!l->id || !rdma_listen(l->id, (int)hub->max_lanes))
            continue;
        gw_error_set(&why, GW_ERR_TRANSPORT, "cannot listen on %s at %s: %s", l->nic->name,
                     l->address, gw_errno_text(errno));
        gw_rdma_retire(hub, why.text);
    }
}

void gw_rdma_offer(gw_rdma_hub *hub, gw_welcome *welcome)
{
    gw_ticket *ticket = &hub->tickets[hub->next_ticket++ % hub->max_lanes];
    gw_error err;
    if (!hub->listening)
        start_listening(hub);
    list_addresses(hub);
    if (*hub->retired || gw_random(ticket->secret, sizeof ticket->secret, &err)) {
        welcome->why_not = *hub->retired ? hub->retired : "the kernel gave no random bytes";
        welcome->unusable = true;
        return;
    }
    ticket->expires = hub->loop->now + TICKET_LIFE;
    ticket->used = 0;
    memcpy(welcome->ticket, ticket->secret, sizeof ticket->secret);
    welcome->rdma_address = hub->offer;
}

static uint32_t listener_of(const gw_rdma_hub *hub, const struct rdma_cm_id *id)
{
    uint32_t index = 0;
    while (index + 1 < hub->listener_count && hub->listeners[index].id != id)
        index++;
    return index;
}

static bool redeem(gw_rdma_hub *hub, const uint8_t *secret, uint32_t listener)
{
    for (gw_ticket *ticket = hub->tickets; ticket < hub->tickets + hub->max_lanes; ticket++) {
        if (ticket->expires > hub->loop->now && !(ticket->used & 1U << listener) &&
            gw_secrets_equal(ticket->secret, secret, GW_NONCE_BYTES)) {
            ticket->used |= 1U << listener;
            return true;
        }
    }
    return false;
}

static bool accept_lane(gw_rdma_lane *lane, const struct rdma_conn_param *asked,
                        const gw_greeting *greeting)
{
    gw_error err;
    if (!gw_rdma_take_credits(lane, greeting))
        return false;
    gw_status status = gw_rdma_lane_build(lane, &err);
    if (status == GW_ERR_LIMIT) /* the next caller is told why */
        gw_rdma_retire(lane->hub, err.text);
    if (status)
        return false;
    /* librdmacm has already turned the caller's figures round to our point of view. */
    struct rdma_conn_param granted = gw_rdma_parameters(lane);
    granted.responder_resources =
        (uint8_t)GW_MIN(lane->rail->device->limits.max_qp_rd_atom, asked->responder_resources);
    return rdma_accept(lane->id, &granted) == 0;
}

/* Without a ticket from the token's handshake, a caller gets no queue pair. */
void gw_listener_on_request(gw_rdma_hub *hub, const struct rdma_cm_event *event,
                            const gw_greeting *greeting)
{
    bool invited = !*hub->retired && hub->lane_count < hub->max_lanes &&
                   redeem(hub, greeting->ticket, listener_of(hub, event->listen_id));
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

void gw_listener_on_removal(gw_rdma_hub *hub, struct rdma_cm_id *id)
{
    gw_listener *listener = &hub->listeners[listener_of(hub, id)];
    listener->device->lost = GW_DEVICE_GONE;
    rdma_destroy_id(id);
    listener->id = NULL;
}

static gw_status bind_listener(gw_rdma_hub *hub, const gw_nic *nic, gw_error *err)
{
    gw_listener *listener = &hub->listeners[hub->listener_count++];
    gw_endpoint at = nic->origin.at;
    gw_address address = gw_endpoint_address(&at);
    listener->nic = nic;
    if (rdma_create_id(hub->channel, &listener->id, NULL, RDMA_PS_TCP) ||
        !gw_rdma_classify(hub->rdma, listener->id) ||
        rdma_bind_addr(listener->id, gw_sockaddr(&at)))
        return gw_fail(err, GW_ERR_TRANSPORT, "cannot listen on %s at %s: %s", nic->name,
                       address.host, gw_errno_text(errno));
    address.port = be16toh(rdma_get_src_port(listener->id));
    gw_address_format(&address, listener->address);
    if (gw_rdma_check_port(hub->rdma, listener->id, err))
        return err->status;
    return gw_rdma_device(hub->rdma, nic->verbs, &listener->device, err);
}

gw_status gw_rdma_listen(gw_rdma_hub *hub, const gw_engine_plan *plan, uint32_t lanes,
                         void (*accepted)(void *owner, gw_conn *conn), void *owner, gw_error *err)
{
    const gw_rdma *rdma = hub->rdma;
    gw_rail *rail;
    hub->accepted = accepted;
    hub->owner = owner;
    hub->shares = 2 * lanes; /* a redial overlaps the lane that it replaces */
    hub->max_lanes = hub->shares + ENGINE_LANES;
    hub->depth = GW_MAX((uint32_t)GW_RDMA_MIN_DEPTH,
                        GW_MIN(SHARED_RECEIVES / hub->shares, (uint32_t)GW_RDMA_DEPTH));
    hub->tickets = calloc(hub->max_lanes, sizeof *hub->tickets);
    if (!hub->tickets)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for an rdma listener");
    for (uint32_t i = 0; i < rdma->served_count; i++)
        if (bind_listener(hub, rdma->served[plan->order[i]], err))
            return err->status;
    if (gw_rail_get(hub, hub->listeners->nic->verbs, &rail, err))
        return err->status;
    /*
     * Every credit that can be out at once has a receive behind it. The other devices are seldom
     * used, so lanes there bring their own.
     */
    return rdma->settings->rdma_srq ? gw_rail_share_receives(rail, hub->shares * hub->depth, err)
                                    : GW_OK;
}

bool gw_rdma_shares_receives(const gw_rdma_hub *hub)
{
    return hub->rails[hub->listeners->device->index].srq;
}
