/* The sending half of the data path. */
#ifndef GW_COMMON_TRANSPORT_RDMA_DATA_H
#define GW_COMMON_TRANSPORT_RDMA_DATA_H

#include "common/transport/rdma/private.h"

/* Posts the lane's queued frames and pending READs, as far as credits and queue slots allow. */
void gw_rdma_flush(gw_base_conn *base);

#endif
