/*
 * How a checkpoint stores a table. For each table of which an engine has buckets, its part holds
 * the entries "rows/NAME" and "candidates/NAME", with the records as they lay in memory, bucket
 * after bucket.
 */
#ifndef GW_SERVER_CHECKPOINT_BUCKETS_H
#define GW_SERVER_CHECKPOINT_BUCKETS_H

#include "common/base/codec.h"
#include "common/proto/sparse.h"

/* A row of "index/NAME", for one bucket. */
typedef struct gw_bucket_row {
    uint64_t bucket, updates, step;
    struct {
        uint64_t count, checksum;
    } sets[GW_SET_COUNT];
} gw_bucket_row;

enum { GW_BUCKET_COLUMNS = sizeof(gw_bucket_row) / sizeof(uint64_t) };

/* In a model, a table NAME is two entries whose names end like this. */
#define GW_EXPORT_IDS ".ids"
#define GW_EXPORT_ROWS ".rows"

/*
 * Receives a bucket. The reading fills in the fields after `take`, and then calls `take` with some
 * records at a time.
 */
typedef struct gw_bucket_reader {
    gw_status (*take)(struct gw_bucket_reader *reader, gw_record_set set, gw_bytes records,
                      gw_error *err); /* may be NULL */
    uint64_t step, updates, counts[GW_SET_COUNT];
    bool values_only; /* a model's record is an id and its values, whatever is declared */
} gw_bucket_reader;

#endif
