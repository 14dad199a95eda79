/* Passes each message of an opened lane to the module that handles it. */
#ifndef GW_SERVER_ENGINE_DISPATCH_H
#define GW_SERVER_ENGINE_DISPATCH_H

#include "server/engine/core/types.h"

/*
 * Records that the lane's trainer has entered that many barriers, so nothing waits for it in vain.
 */
void gw_dispatch_barriers(gw_lane *lane, uint64_t entered);

/* Returns false for a breach of protocol. */
bool gw_dispatch(gw_lane *lane, const gw_msg *msg);

#endif
