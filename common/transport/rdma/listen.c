/* An engine's listeners: offers, tickets, and accepting lanes. */
#include "common/transport/rdma/listen.h"

#include <errno.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/transport/base/secret.h"
#include "common/transport/rdma/device.h"
#include "common/transport/rdma/iface.h"
#include "common/transport/rdma/lane.h"
#include "common/transport/rdma/nics.h"
#include "common/transport/rdma/rail.h"

#define TICKET_LIFE (10 * GW_SECOND)

enum { SHARED_RECEIVES = 2048 }; /* beyond this many, lanes get fewer each */

enum { ENGINE_LANES = 2048 }; /* to and from other engines, besides those of trainers */

/*
 * Writes iface->offer. A port that is down stays in the list, marked with '!', so that trainers
 * know to come back to it.
 */
static void list_addresses(gw_rdma_iface *iface)
{
    gw_error why = {0};
    *iface->offer = '\0';
    for (gw_rdma_listener *l = iface->listeners; l < iface->listeners + iface->listener_count;
         l++) {
        gw_status status = gw_nic_check(iface->rdma, l->nic, &why);
        if (status != GW_ERR_LIMIT)
            gw_append(iface->offer, sizeof iface->offer, "%s%s%s", *iface->offer ? " " : "",
                      status ? "!" : "", l->address);
    }
    if (!*iface->offer)
        gw_rdma_retire(iface, why.text);
}

/* Nobody can connect without a ticket, so there is no need to listen before the first is out. */
static void start_listening(gw_rdma_iface *iface)
{
    gw_error why;
    iface->listening = true;
    for (gw_rdma_listener *l = iface->listeners; l < iface->listeners + iface->listener_count;
         l++) {
        if (!l->id || !rdma_listen(l->id, (int)iface->max_lanes))
            continue;
        gw_error_set(&why, GW_ERR_TRANSPORT, "cannot listen on %s at %s: %s", l->nic->name,
                     l->address, gw_errno_text(errno));
        gw_rdma_retire(iface, why.text);
    }
}

void gw_rdma_offer(gw_rdma_iface *iface, gw_welcome *welcome)
{
    gw_ticket *ticket = &iface->tickets[iface->next_ticket++ % iface->max_lanes];
    gw_error err;
    if (!iface->listening)
        start_listening(iface);
    list_addresses(iface);
    if (*iface->retired || gw_random(ticket->secret, sizeof ticket->secret, &err)) {
        welcome->why_not = *iface->retired ? iface->retired : "the kernel gave no random bytes";
        welcome->unusable = true;
        return;
    }
    ticket->expires = iface->loop->now + TICKET_LIFE;
    ticket->used = 0;
    memcpy(welcome->ticket, ticket->secret, sizeof ticket->secret);
    welcome->rdma_address = iface->offer;
}

static uint32_t listener_of(const gw_rdma_iface *iface, const struct rdma_cm_id *id)
{
    uint32_t index = 0;
    while (index + 1 < iface->listener_count && iface->listeners[index].id != id)
        index++;
    return index;
}

static bool redeem(gw_rdma_iface *iface, const uint8_t *secret, uint32_t listener)
{
    for (gw_ticket *ticket = iface->tickets; ticket < iface->tickets + iface->max_lanes; ticket++) {
        if (ticket->expires > iface->loop->now && !(ticket->used & 1U << listener) &&
            gw_secrets_equal(ticket->secret, secret, GW_NONCE_BYTES)) {
            ticket->used |= 1U << listener;
            return true;
        }
    }
    return false;
}

static bool accept_lane(gw_rdma_lane *lane, const struct rdma_conn_param *asked,
                        const gw_rdma_greeting *greeting)
{
    gw_error err;
    if (!gw_rdma_take_credits(lane, greeting))
        return false;
    gw_status status = gw_rdma_lane_build(lane, &err);
    if (status == GW_ERR_LIMIT) /* the next caller is told why */
        gw_rdma_retire(lane->iface, err.text);
    if (status)
        return false;
    /* librdmacm has already turned the caller's figures round to our point of view. */
    struct rdma_conn_param granted = gw_rdma_parameters(lane);
    granted.responder_resources =
        (uint8_t)GW_MIN(lane->rail->device->limits.max_qp_rd_atom, asked->responder_resources);
    return rdma_accept(lane->id, &granted) == 0;
}

/* Without a ticket from the token's handshake, a caller gets no queue pair. */
void gw_rdma_listener_on_request(gw_rdma_iface *iface, const struct rdma_cm_event *event,
                                 const gw_rdma_greeting *greeting)
{
    bool invited = !*iface->retired && iface->lane_count < iface->max_lanes &&
                   redeem(iface, greeting->ticket, listener_of(iface, event->listen_id));
    gw_rdma_lane *lane = invited ? gw_rdma_lane_new(iface) : NULL;
    if (!lane) {
        rdma_reject(event->id, NULL, 0);
        rdma_destroy_id(event->id);
        return;
    }
    gw_conn *conn = &lane->base.conn;
    lane->serving = true;
    lane->id = event->id;
    lane->id->context = lane;
    if (accept_lane(lane, &event->param.conn, greeting)) {
        iface->accepted(iface->owner, conn);
    } else {
        rdma_reject(lane->id, NULL, 0);
        gw_conn_close(&conn);
    }
}

void gw_rdma_listener_on_removal(gw_rdma_iface *iface, struct rdma_cm_id *id)
{
    gw_rdma_listener *listener = &iface->listeners[listener_of(iface, id)];
    listener->device->lost = GW_DEVICE_GONE;
    rdma_destroy_id(id);
    listener->id = NULL;
}

static gw_status bind_listener(gw_rdma_iface *iface, const gw_nic *nic, gw_error *err)
{
    gw_rdma_listener *listener = &iface->listeners[iface->listener_count++];
    gw_endpoint at = nic->origin.at;
    gw_address address = gw_endpoint_address(&at);
    listener->nic = nic;
    if (rdma_create_id(iface->channel, &listener->id, NULL, RDMA_PS_TCP) ||
        !gw_rdma_set_traffic_class(iface->rdma, listener->id) ||
        rdma_bind_addr(listener->id, gw_sockaddr(&at)))
        return gw_fail(err, GW_ERR_TRANSPORT, "cannot listen on %s at %s: %s", nic->name,
                       address.host, gw_errno_text(errno));
    address.port = be16toh(rdma_get_src_port(listener->id));
    gw_address_format(&address, listener->address);
    if (gw_rdma_check_port(iface->rdma, listener->id, err))
        return err->status;
    return gw_rdma_device(iface->rdma, nic->verbs, &listener->device, err);
}

gw_status gw_rdma_listen(gw_rdma_iface *iface, const gw_engine_plan *plan, uint32_t lanes,
                         void (*accepted)(void *owner, gw_conn *conn), void *owner, gw_error *err)
{
    const gw_rdma *rdma = iface->rdma;
    gw_rail *rail;
    iface->accepted = accepted;
    iface->owner = owner;
    iface->shares = 2 * lanes; /* a redial overlaps the lane that it replaces */
    iface->max_lanes = iface->shares + ENGINE_LANES;
    iface->depth = GW_MAX((uint32_t)GW_RDMA_MIN_DEPTH,
                          GW_MIN(SHARED_RECEIVES / iface->shares, (uint32_t)GW_RDMA_DEPTH));
    iface->tickets = calloc(iface->max_lanes, sizeof *iface->tickets);
    if (!iface->tickets)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for an rdma listener");
    for (uint32_t i = 0; i < rdma->served_count; i++)
        if (bind_listener(iface, rdma->served[plan->order[i]], err))
            return err->status;
    if (gw_rail_get(iface, iface->listeners->nic->verbs, &rail, err))
        return err->status;
    /*
     * Every credit that can be out at once has a receive behind it. The other devices are seldom
     * used, so lanes there bring their own.
     */
    return rdma->settings->net.rdma_srq
               ? gw_rail_share_receives(rail, iface->shares * iface->depth, err)
               : GW_OK;
}

bool gw_rdma_shares_receives(const gw_rdma_iface *iface)
{
    return iface->rails[iface->listeners->device->index].srq;
}
