/* The rows of one request on a table, and the batches that its open step has collected. */
#ifndef GW_SERVER_ENGINE_DATA_BATCH_H
#define GW_SERVER_ENGINE_DATA_BATCH_H

#include "server/engine/data/table.h"

/* The ids of one request, and its gradients or values if it has any. */
typedef struct gw_batch {
    gw_link link; /* in the open step, by rank */
    uint32_t rank, count;
    uint32_t missing; /* fragments that have yet to arrive */
    float weight;
    bool empty;
    size_t bytes;
    uint32_t starts[GW_BUCKETS + 1]; /* of each bucket's ids, once it is whole */
    uint64_t ids[];
} gw_batch;

/* The rows of a whole batch that belong to one bucket. */
static inline gw_row_list gw_batch_list(gw_batch *batch, uint64_t bucket, uint32_t width)
{
    size_t first = batch->starts[bucket];
    return (gw_row_list){batch->starts[bucket + 1] - first, batch->ids + first,
                         (float *)(void *)(batch->ids + batch->count) + first * width};
}

/* Checks a request's count of rows, and its inline batch. `has_floats` is false for a lookup. */
bool gw_batch_plausible(const gw_shard *shard, uint32_t rows, gw_bytes data, bool has_floats);

/* Frees `*batch`, if there is one, and clears the pointer. */
void gw_batch_free(gw_engine *engine, gw_batch **batch);

bool gw_batch_find_starts(const gw_shard *shard, gw_batch *batch);
void gw_batches_add(gw_shard_table *table, gw_batch *batch);

/* Frees the batches of a step that has closed. Does nothing to a dense shard. */
void gw_batches_clear(gw_shard *shard);

/* Packs rows for followers: the ids, then their floats. NULL means that the engine broke. */
gw_block *gw_rows_to_block(gw_shard *shard, const gw_row_list *list);

/* Reads what gw_rows_to_block() packed, in place. */
gw_row_list gw_rows_in_block(const gw_shard *shard, const gw_block *block);

#endif
