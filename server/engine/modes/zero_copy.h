/*
 * Zero-copy pushes, whose gradient the engine reads in place, from a trainer's shared memory. A
 * chunk takes one only at the moment when it can be summed. So nothing refers to that memory once
 * the lane has closed, and a push that is cut off has simply not been counted yet.
 */
#ifndef GW_SERVER_ENGINE_MODES_ZERO_COPY_H
#define GW_SERVER_ENGINE_MODES_ZERO_COPY_H

#include "server/engine/core/pool.h"

/* Makes the rank's push zero-copy if the trainer offers that and the lane can do it. */
void gw_zero_copy_map(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push);

/* Whether the rank has an admitted zero-copy push that can be read now. */
bool gw_zero_copy_ready(const gw_rank_state *rs);

/*
 * A buffer that stands for the rank's gradient for this chunk. The caller must apply or reduce the
 * chunk's sum before it turns to another chunk.
 */
gw_recv_buffer *gw_zero_copy_buffer(const gw_chunk *chunk, const gw_rank_state *rs);

#endif
