/* Counts each rank's gradient exactly once in each chunk of the open step. */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_COUNTING_H
#define GW_SERVER_ENGINE_MODES_SYNC_COUNTING_H

#include "server/engine/core/pool.h"

/* Adds the rank's gradient to the chunk's sum, and takes over the buffer, which may be NULL. */
void gw_count_gradient(gw_chunk *chunk, gw_rank_state *rs, gw_recv_buffer *buffer);

/* Forgets who has counted, once the chunk has closed the step. */
void gw_count_reset(gw_chunk *chunk);

/*
 * Counts the zero-copy pushes that are due. If it returns true, the caller must apply or reduce the
 * chunk's sum at once.
 */
bool gw_count_zero_copy(gw_chunk *chunk);

#endif
