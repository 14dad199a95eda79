/* The receiving half of the data path. */
#ifndef GW_COMMON_TRANSPORT_RDMA_POLL_H
#define GW_COMMON_TRANSPORT_RDMA_POLL_H

#include "common/transport/rdma/private.h"

/* The two functions of a lane's gw_poller. */
bool gw_rdma_poll(gw_poller *poller);
bool gw_rdma_arm(gw_poller *poller);

/* As ibv_poll_cq(), but starts with the completion that gw_rdma_arm() found, if any. */
int gw_rdma_take_completions(gw_rdma_lane *lane, int room, struct ibv_wc *completions);

#endif
