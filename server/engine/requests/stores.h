/*
 * STORE: writing one plane of a dense tensor, or replacing its staged mean. The write is answered
 * once the followers have it too. Handlers return false for a breach of protocol.
 */
#ifndef GW_SERVER_ENGINE_REQUESTS_STORES_H
#define GW_SERVER_ENGINE_REQUESTS_STORES_H

#include "server/engine/core/pool.h"

/* Writes the chunk that has arrived in `buffer`, which stays the caller's. */
void gw_store_take(gw_rank_state *rs, const gw_recv_buffer *buffer);

/* Deals with the write's next chunk. Returns false if the lane has to wait. */
bool gw_store_grant_one(gw_lane *lane, gw_rank_state *rs);

/* Wakes one stalled write that now has room. Returns false if there is none. */
bool gw_stores_resume(gw_engine *engine);

/* Looks again at the shard's waiting writes, of planes or of rows. */
void gw_stores_review(gw_shard *shard);

/* Drops a rank's write and its lock. If it may have been half done, the shard remembers that. */
void gw_store_cancel(gw_rank_state *rs);

/* Handles a STORE in any of its phases: lock, write or unlock. */
bool gw_on_store(gw_lane *lane, gw_rank_state *rs, const gw_store_body *request);

#endif
