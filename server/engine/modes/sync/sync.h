/*
 * Synchronous steps, as the rest of the engine sees them. A step averages one push from every rank
 * that it waits for, or from a quorum.
 */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_SYNC_H
#define GW_SERVER_ENGINE_MODES_SYNC_SYNC_H

#include "server/engine/core/mode.h"

extern const gw_mode_ops gw_sync_ops;

/* Call this when a rank has entered a barrier, which may end the waits for it. */
void gw_sync_review_rank(gw_engine *engine, uint32_t rank);

/* Call this on a new view, which may have ended a pause. */
void gw_sync_review(gw_engine *engine);

void gw_sync_tick(gw_engine *engine);

#endif
