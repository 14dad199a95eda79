/*
 * A sparse table's share of an engine is a shard whose chunks are buckets. steps.c decides when
 * they close, as for a tensor. A push is one batch, which counts in every open bucket once it is
 * whole, and is kept until the step has closed.
 */
#ifndef GW_SERVER_ENGINE_TABLE_H
#define GW_SERVER_ENGINE_TABLE_H

#include "server/engine/state.h"
#include "server/store/bucket.h"

/* The ids of one request, and its gradients or values if it has any. */
struct gw_batch {
    gw_link link; /* in the open step, by rank */
    uint32_t rank, count;
    uint32_t missing; /* pieces */
    float weight;
    bool empty;
    size_t bytes;
    uint32_t starts[GW_BUCKETS + 1]; /* of each bucket's ids, once it is whole */
    uint64_t ids[];
};

struct gw_shard_table {
    gw_buckets buckets;
    gw_link batches;
    uint32_t busy;         /* async: buckets that have taken a push, and have yet to apply it */
    uint64_t reclaim_from; /* the step from which a full table is searched for expired rows again */
    gw_error trouble;      /* why something last did not fit */
    uint64_t refused;      /* new rows that did not */

    uint64_t restored_overhead; /* its part of the engine's */

    /* For the means of one bucket. */
    gw_distinct distinct;
    gw_buf numbers, sums;
};

static inline uint32_t gw_shard_width(const gw_shard *shard)
{
    return shard->table->buckets.format.width;
}

static inline gw_row_list gw_batch_list(gw_batch *batch, uint64_t bucket, uint32_t width)
{
    size_t first = batch->starts[bucket];
    return (gw_row_list){batch->starts[bucket + 1] - first, batch->ids + first,
                         (float *)(void *)(batch->ids + batch->count) + first * width};
}

/* table.c: buckets, their memory and their steps. What ends a thing takes a dense one too. */
gw_status gw_table_open(gw_shard *shard, gw_error *err);
void gw_table_close(gw_shard *shard);
gw_status gw_chunk_open_bucket(gw_chunk *chunk, const char *source, gw_error *err);
void gw_chunk_free_bucket(gw_chunk *chunk);
uint64_t gw_table_room(gw_shard *shard, uint64_t wanted); /* if it is less, `trouble` says why */
bool gw_chunk_apply_rows(gw_chunk *chunk);                /* as gw_chunk_apply() */
bool gw_chunk_may_write_rows(gw_chunk *chunk);            /* false if that must wait for a save */
gw_status gw_chunk_write_rows(gw_chunk *chunk, gw_row_list *values);
void gw_table_step_closed(gw_shard *shard);
void gw_tables_list(const gw_engine *engine, gw_buf *out); /* for a report */

void gw_chunk_fix_means(gw_chunk *chunk); /* in `partial`, if the step counts as an update */

/* bucket_copies.c */
gw_block *gw_rows_to_block(gw_shard *shard, const gw_row_list *list); /* NULL: the engine broke */
gw_row_list gw_rows_in_block(const gw_shard *shard, const gw_block *block);
bool gw_chunk_follow_write(gw_chunk *chunk, const gw_block *rows);
void gw_chunk_pack_bucket(gw_chunk *chunk, gw_codec *head, gw_buf *blocks);
bool gw_chunk_unpack_bucket(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count);
void gw_chunk_inherit_bucket(gw_chunk *chunk, gw_chunk *from);

/* batches.c: receiving them */
bool gw_batch_plausible(const gw_shard *shard, const gw_transfer *request, bool has_floats);
bool gw_on_rows(gw_lane *lane, gw_seat *seat, const gw_transfer *request);
void gw_batch_take_inline(gw_seat *seat, gw_bytes data);
bool gw_batch_grant_one(gw_lane *lane, gw_seat *seat); /* false if the lane has to wait */
void gw_batch_take_piece(gw_seat *seat, const gw_slot *slot);
void gw_batch_free(gw_engine *engine, gw_batch **batch);

/* lookups.c */
void gw_lookup_start(gw_seat *seat);
void gw_lookup_serve(gw_lane *lane, gw_seat *seat, gw_block **hold);

#endif
