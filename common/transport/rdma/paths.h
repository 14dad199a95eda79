/* The memory of which paths have failed lately, which gw_rdma_find_path() consults. */
#ifndef GW_COMMON_TRANSPORT_RDMA_PATHS_H
#define GW_COMMON_TRANSPORT_RDMA_PATHS_H

#include "common/transport/rdma/private.h"

/*
 * Records the path of a calling lane that is closing. Any close counts as a failure: the only other
 * reasons are that a better lane has replaced it, or that no more will be dialled.
 */
void gw_path_note_failure(gw_rdma_lane *lane);

#endif
