/*
 * The sum of a chunk's open step. Gradients wait in their receive buffers, so that the update can
 * read them all in one pass. A waiting buffer can always be freed by reducing it into the chunk's
 * partial sum, so no grant ever waits on another trainer.
 */
#ifndef GW_SERVER_ENGINE_CORE_SUM_H
#define GW_SERVER_ENGINE_CORE_SUM_H

#include "server/engine/core/pool.h"

/* Adds the rank's gradient, and takes over its buffer. With no buffer, only its weight counts. */
void gw_sum_add(gw_chunk *chunk, gw_rank_state *rs, gw_recv_buffer *buffer);

gw_sum gw_sum_pending(const gw_chunk *chunk, gw_summand summands[GW_MAX_WAITING]);

/* Reduces the waiting buffers into the partial sum, and frees them. */
void gw_sum_reduce(gw_chunk *chunk);

/* Empties the sum for the next step. */
void gw_sum_clear(gw_chunk *chunk);

#endif
