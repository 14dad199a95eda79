/*
 * Puts to a stored array. A put carries the number of a lease, and a trainer may use that number
 * long after the coordinator gave it out. If the lease has ended or the array is gone, the answer
 * is GW_ERR_LATE, and the trainer asks the coordinator.
 */
#ifndef GW_SERVER_ENGINE_REQUESTS_LEASES_H
#define GW_SERVER_ENGINE_REQUESTS_LEASES_H

#include "server/engine/core/types.h"

/* Handles a STORE that has a lease. Returns false for a breach of protocol. */
bool gw_on_put(gw_lane *lane, const gw_store_body *put);

/*
 * Ends the lease, and refuses the puts that are under way, so that none is left unanswered when the
 * array is dropped. Takes NULL.
 */
void gw_shard_end_lease(gw_shard *shard);

#endif
