/*
 * Tracks the chunks in which an update has made a NaN or infinity. An update works in place, so it
 * cannot be taken back. Until the chunk is finite again, every DONE says so and saves fail.
 */
#ifndef GW_SERVER_ENGINE_CORE_OVERFLOW_H
#define GW_SERVER_ENGINE_CORE_OVERFLOW_H

#include "server/engine/core/types.h"

/* `what` is a gw_overflow, and 0 for a chunk that is finite. */
void gw_chunk_set_overflow(gw_chunk *chunk, uint32_t what);

/* Call this after a change to a table's bucket, which has then closed `step` steps. */
void gw_chunk_review_rows(gw_chunk *chunk, uint64_t step);

/* Fills in the `overflow` and `row` of a DONE. */
void gw_shard_report_overflow(const gw_shard *shard, gw_done_body *done);

#endif
