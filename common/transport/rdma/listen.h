/* The librdmacm events that concern an engine's listeners. iface.c passes them on. */
#ifndef GW_COMMON_TRANSPORT_RDMA_LISTEN_H
#define GW_COMMON_TRANSPORT_RDMA_LISTEN_H

#include "common/transport/rdma/private.h"

/* Accepts a connection request that has a valid ticket, and rejects any other. */
void gw_rdma_listener_on_request(gw_rdma_iface *iface, const struct rdma_cm_event *event,
                                 const gw_rdma_greeting *greeting);

/* The device of the listener with this id has been removed. */
void gw_rdma_listener_on_removal(gw_rdma_iface *iface, struct rdma_cm_id *id);

#endif
