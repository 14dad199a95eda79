/*
 * Chunks in which an update has made a NaN or infinity. An update works in place, so it cannot be
 * taken back. Until the chunk is sound again, trainers are told in every answer and saves fail.
 */
#ifndef GW_SERVER_ENGINE_OVERFLOW_H
#define GW_SERVER_ENGINE_OVERFLOW_H

#include "server/engine/shard.h"

/* `what` is a gw_overflow, and 0 for a chunk that is sound. */
void gw_chunk_set_overflow(gw_chunk *chunk, uint32_t what);

/* After a change to a table's bucket, which has then closed `step` steps. */
void gw_chunk_review_rows(gw_chunk *chunk, uint64_t step);

/* Fills in the `overflow` and `row` of a DONE. */
void gw_shard_report_overflow(const gw_shard *shard, gw_transfer *done);

#endif
