/* The steps of setting up a connection that the calling and the accepting side share. */
#ifndef GW_COMMON_TRANSPORT_RDMA_IFACE_H
#define GW_COMMON_TRANSPORT_RDMA_IFACE_H

#include "common/transport/rdma/private.h"

/* Applies rdma_traffic_class, which must be done before the route is resolved. */
bool gw_rdma_set_traffic_class(const gw_rdma *rdma, struct rdma_cm_id *id);

/* Applies rdma_timeout, and returns the parameters for rdma_connect() or rdma_accept(). */
struct rdma_conn_param gw_rdma_parameters(gw_rdma_lane *lane);

/* Starts the lane with a credit for each receive of the peer's. False if their number is invalid.
 */
bool gw_rdma_take_credits(gw_rdma_lane *lane, const gw_rdma_greeting *greeting);

#endif
