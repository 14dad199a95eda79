/* Asynchronous device events, such as a port that goes down. They set the `alarm` of lanes. */
#ifndef GW_COMMON_TRANSPORT_RDMA_ALARMS_H
#define GW_COMMON_TRANSPORT_RDMA_ALARMS_H

#include "common/transport/rdma/private.h"

/* Adds the lane to those that an event can mark, or removes it. */
void gw_alarms_watch(gw_rdma_lane *lane);
void gw_alarms_unwatch(gw_rdma_lane *lane);

/* Reads the pending events of the rail's device. False if the device is gone for good. */
bool gw_alarms_read(const gw_rail *rail);

#endif
