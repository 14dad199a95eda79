/*
 * Receives the batch of any request on a table: a push, a lookup or a write. A small batch comes
 * inside its request, and another in fragments of chunk_size, through granted buffers. Nothing of
 * it counts until it is whole, so after a redial it simply starts over.
 */
#ifndef GW_SERVER_ENGINE_REQUESTS_ROWS_H
#define GW_SERVER_ENGINE_REQUESTS_ROWS_H

#include "server/engine/core/pool.h"

/* Answers the rank's write of rows, if it has one that the followers now have too. */
void gw_rows_finish_write(gw_rank_state *rs);

/* Takes a batch that came inside its request. */
void gw_rows_take_inline(gw_rank_state *rs, gw_bytes data);

/*
 * Asks for the batch's next fragment, or uses a whole one that had to wait. Returns false if the
 * lane has to wait.
 */
bool gw_rows_grant_one(gw_lane *lane, gw_rank_state *rs);

/* Copies a fragment out of `buffer`, which stays the caller's. */
void gw_rows_take_fragment(gw_rank_state *rs, const gw_recv_buffer *buffer);

/* Handles ROWS. Returns false for a breach of protocol. */
bool gw_on_rows(gw_lane *lane, gw_rank_state *rs, const gw_rows_body *request);

#endif
