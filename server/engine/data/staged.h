/*
 * Writes to a dense chunk, and what trainers may do while its step is staged: read the mean,
 * replace it, and write the planes.
 *
 * A plane that is written while staged keeps its former block until the step closes. A lower rank's
 * write starts over from that block, so the outcome does not depend on the order of arrival. A
 * checkpoint saves that block too, since it lies before the step.
 */
#ifndef GW_SERVER_ENGINE_DATA_STAGED_H
#define GW_SERVER_ENGINE_DATA_STAGED_H

#include "server/engine/core/rank.h"

/* Writes a prepared chunk's mean gradient to `out`, in the tensor's dtype. */
void gw_staged_read_mean(const gw_chunk *chunk, gw_block *out);

/* Sets `staging.square` from the chunk's sum. */
void gw_staged_measure(gw_chunk *chunk);

void gw_staged_replace_mean(gw_chunk *chunk, uint64_t number, const void *data);

/*
 * False if some chunk's mean is not finite, or with `only_if_replaced` is still the gradients'.
 * Chunks that closed the step in an earlier epoch are left out.
 */
bool gw_staged_may_apply(const gw_shard *shard, bool only_if_replaced);

/* False if a write that overrides this one has already reached the chunk. */
bool gw_staged_wants(const gw_chunk *chunk, const gw_write *write);

/*
 * Writes a plane or the count of updates, in a staged step or outside one. The caller then tells
 * the followers. Returns false if the engine broke before anything changed.
 */
bool gw_chunk_write(gw_chunk *chunk, const gw_write *write, const void *data);

/* The count of updates that goes with gw_chunk_former(). */
uint64_t gw_chunk_former_updates(const gw_chunk *chunk);

/* The overflow that goes with gw_chunk_former(). */
uint32_t gw_chunk_former_overflow(const gw_chunk *chunk);

/* Forgets what was done to a prepared chunk, and leaves it unprepared. */
void gw_staged_clear(gw_chunk *chunk);

#endif
