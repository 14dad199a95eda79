/*
 * A sparse table's shard, whose chunks are buckets of rows: making, restoring and freeing them. Its
 * mode closes their steps as it does a dense tensor's. A push is one batch, which counts in every
 * open bucket once it is whole.
 */
#ifndef GW_SERVER_ENGINE_DATA_TABLE_H
#define GW_SERVER_ENGINE_DATA_TABLE_H

#include "server/engine/core/shard.h"
#include "server/store/bucket.h"

typedef struct gw_shard_table {
    gw_buckets buckets;
    gw_link batches;       /* of the open step, by rank */
    uint32_t busy;         /* under mode=async, buckets that have yet to apply the push they took */
    uint64_t reclaim_from; /* the step from which a full table is searched for expired rows again */
    gw_error trouble;      /* why a request last failed */
    uint64_t refused;      /* new rows that did not fit */
    uint64_t restored_overhead; /* its part of gw_memory's */

    /* Scratch space for the means of one bucket. */
    gw_distinct distinct;
    gw_buf numbers, sums;
} gw_shard_table;

/* The number of floats in a row. */
static inline uint32_t gw_shard_width(const gw_shard *shard)
{
    return shard->table->buckets.format.width;
}

gw_status gw_table_open(gw_shard *shard, gw_error *err);

/* Does nothing to a dense shard. The caller first frees the batches and the buckets. */
void gw_table_close(gw_shard *shard);

/* Gives the chunk its bucket, with the rows in `source` unless that is empty. */
gw_status gw_chunk_open_bucket(gw_chunk *chunk, const char *source, gw_error *err);

/* Does nothing to a dense chunk. */
void gw_chunk_free_bucket(gw_chunk *chunk);

/* Appends a gw_table_size for each table, for a report. */
void gw_tables_list(const gw_engine *engine, gw_buf *out);

#endif
