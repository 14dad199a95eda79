/*
 * What reports say of synchronous steps: the one that has waited longest, and each rank's delay. A
 * rank delays a step from when the first rank's gradient is whole until its own is.
 */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_WAITS_H
#define GW_SERVER_ENGINE_MODES_SYNC_WAITS_H

#include "server/engine/core/types.h"

/* Call this when all of the rank's gradient for the open step is at hand. */
void gw_waits_note_whole(const gw_rank_state *rs);

/* Charges the ranks that the open step still waits for, up to now. */
void gw_waits_charge_missing(const gw_shard *shard);

/* Names in `report` the step that has waited longest, and returns its shard. NULL if none waits. */
const gw_shard *gw_waits_report(gw_engine *engine, gw_report *report);

#endif
