/* What the lanes of one loop share on one device: completion events, receives and bounce buffers.
 */
#ifndef GW_COMMON_TRANSPORT_RDMA_RAIL_H
#define GW_COMMON_TRANSPORT_RDMA_RAIL_H

#include "common/transport/rdma/private.h"

/* Finds the interface's rail on the device of `verbs`, and opens it if this is the first time. */
gw_status gw_rail_get(gw_rdma_iface *iface, struct ibv_context *verbs, gw_rail **found,
                      gw_error *err);
void gw_rail_close(gw_rail *rail);

/* Makes a shared receive queue of `count` buffers, if the device can. */
gw_status gw_rail_share_receives(gw_rail *rail, uint32_t count, gw_error *err);

/* Posts to the lane's own queue, or to the shared one if it uses that or is NULL. Returns an errno.
 */
int gw_rail_post_receive(gw_rail *rail, gw_rdma_lane *lane, void *buffer);

/* Bounce buffers carry the payloads whose own memory is not registered. Only callers need them. */
gw_status gw_rail_make_bounces(gw_rail *rail, gw_error *err);

/* NULL if none is free. The lane is then flushed again once one is returned. */
void *gw_rail_take_bounce(gw_rdma_lane *lane);
void gw_rail_return_bounce(gw_rail *rail, void *bounce); /* takes NULL */

#endif
