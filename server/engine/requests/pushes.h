/*
 * Brings a push's gradient in. The shard's mode admits the push and says which chunks want it; this
 * module grants a buffer for each, and hands the mode what arrives.
 */
#ifndef GW_SERVER_ENGINE_REQUESTS_PUSHES_H
#define GW_SERVER_ENGINE_REQUESTS_PUSHES_H

#include "server/engine/core/pool.h"

/* Handles PUSH. Returns false for a breach of protocol. */
bool gw_on_push(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push);

/* Deals with the push's next chunk. Returns false if the lane has to wait. */
bool gw_push_grant_one(gw_lane *lane, gw_rank_state *rs);

/*
 * Takes a buffer that DATA has filled for the rank's push. Under a quorum the step may have closed
 * since the grant, and the payload is then dropped.
 */
void gw_push_take(gw_rank_state *rs, gw_recv_buffer *buffer);

/* Wakes one stalled push that now has room. Returns false if there is none. */
bool gw_pushes_resume(gw_engine *engine);

#endif
