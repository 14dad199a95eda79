/*
 * Writing a dense tensor's values or state, or replacing its staged mean. The trainer locks the
 * tensor on every engine, writes only if it has got every lock, and unlocks. All engines thus put
 * the write on the same side of a checkpoint, or of the end of a staged step.
 */
#ifndef GW_CLIENT_CORE_REQUESTS_STORE_H
#define GW_CLIENT_CORE_REQUESTS_STORE_H

#include "client/core/connections/lane.h"

void gw_store_start(gw_handle *tensor);

/* Goes on to the next phase. Returns true if there is none, and the request is to be finished. */
bool gw_store_phase_done(gw_handle *tensor);

/* In a new epoch, gives the lane's engine the lock that this trainer already had. */
void gw_store_relock(const gw_handle *tensor, gw_trainer_lane *lane);

#endif
