/* The life of one rdma connection. */
#ifndef GW_COMMON_TRANSPORT_RDMA_LANE_H
#define GW_COMMON_TRANSPORT_RDMA_LANE_H

#include "common/transport/rdma/private.h"

/* A lane with no queue pair yet, or NULL. gw_conn_close() ends it. */
gw_rdma_lane *gw_rdma_lane_new(gw_rdma_iface *iface);

/* Makes the queues and buffers, once lane->id is bound to a device. */
gw_status gw_rdma_lane_build(gw_rdma_lane *lane, gw_error *err);

/* Fails each lane of the interface that has an alarm or is unusable. */
void gw_rdma_lanes_check(gw_rdma_iface *iface);

#endif
