/*
 * Answers pulls. Each chunk goes out as soon as it has closed the step, straight from its block,
 * which is held until the transport is done with it.
 */
#ifndef GW_SERVER_ENGINE_REQUESTS_PULLS_H
#define GW_SERVER_ENGINE_REQUESTS_PULLS_H

#include "server/engine/core/types.h"

/* Handles PULL. Returns false for a breach of protocol. */
bool gw_on_pull(gw_lane *lane, gw_rank_state *rs, const gw_pull_body *pull);

/* Sends chunks and lookups' fragments until the lane's window is full. */
void gw_pulls_serve(gw_lane *lane);

#endif
