/*
 * A bucket: the rows of a table whose ids hash to it, and their admission counts. Its step and its
 * count of updates are its owner's to keep; `step` below is the number of steps that it has closed.
 * Records age by a clock that is `step` less the idle steps.
 *
 * What a bucket means is changed only by gw_bucket_apply() and gw_bucket_write(), as a function of
 * their arguments. A row that a lookup creates means the same as no row, and so does one that has
 * expired but is not reclaimed yet. So copies that get the same calls give the same bits.
 */
#ifndef GW_SERVER_STORE_BUCKET_H
#define GW_SERVER_STORE_BUCKET_H

#include "server/store/records.h"

/* What the buckets of one table on one engine have in common. */
typedef struct gw_buckets {
    gw_store *store;
    gw_record_format format;
    gw_sparse_options options;
    float first_state;
    uint64_t counts[GW_SET_COUNT]; /* records, in all of them */
    gw_buf scratch;
} gw_buckets;

typedef struct gw_bucket {
    gw_records sets[GW_SET_COUNT];
    uint32_t hands[GW_SET_COUNT]; /* the record at which reclaiming resumes */
    uint64_t idle;   /* steps that trained no row of the table; its owner counts them */
    bool overflowed; /* an update has made a row not finite, and it may still be there */
    gw_buckets *all;
} gw_bucket;

/* Distinct ids of one bucket, and `width` floats for each. */
typedef struct gw_row_list {
    size_t count;
    uint64_t *ids;
    float *rows;
} gw_row_list;

void gw_buckets_init(gw_buckets *all, gw_store *store, const gw_spec *spec);
void gw_buckets_free(gw_buckets *all);

/* The bytes that one record, and below that all records, count for against max_memory. */
static inline uint64_t gw_record_cost(const gw_buckets *all, gw_record_set set)
{
    return all->format.sizes[set] + GW_INDEX_BYTES;
}

static inline uint64_t gw_buckets_cost(const gw_buckets *all)
{
    return all->counts[GW_SET_ROWS] * gw_record_cost(all, GW_SET_ROWS) +
           all->counts[GW_SET_CANDIDATES] * gw_record_cost(all, GW_SET_CANDIDATES);
}

void gw_bucket_init(gw_bucket *bucket, gw_buckets *all);
void gw_bucket_free(gw_bucket *bucket); /* leaves it empty */

/* ---- Steps ---- */

/*
 * Takes out of the list the ids whose new records would cost more than `room`, and returns how many
 * those were. With `writing`, for gw_bucket_write(); otherwise for gw_bucket_apply().
 */
size_t gw_bucket_fit(const gw_bucket *bucket, gw_row_list *list, uint64_t step, bool writing,
                     uint64_t room);

/*
 * Closes step `step` with these mean gradients, of which there may be none. After a failure the
 * bucket means what it did before; GW_ERR_BUSY says to try again when held blocks are released.
 */
gw_status gw_bucket_apply(gw_bucket *bucket, const gw_row_list *means, const gw_options *options,
                          uint64_t step, uint64_t updates, gw_error *err);

/* Finds a row that an overflow has left with a NaN or infinity. It is quick if there was none. */
bool gw_bucket_find_overflow(gw_bucket *bucket, uint64_t step, uint64_t *id);

gw_status gw_bucket_write(gw_bucket *bucket, const gw_row_list *values, uint64_t step,
                          gw_error *err);

/* ---- Lookups ---- */

/* Fills in the list's rows, creates up to `most` missing ones, and returns how many are left. */
size_t gw_bucket_read(gw_bucket *bucket, const gw_row_list *list, uint64_t step, uint64_t most);

uint64_t gw_bucket_count(const gw_bucket *bucket, uint64_t step);

/* Frees every record that has expired, unless the bucket is held. */
void gw_bucket_reclaim(gw_bucket *bucket, uint64_t step);

/* ---- Images, for snapshots and full copies ---- */

typedef struct gw_bucket_image {
    uint64_t step; /* by the clock that its records age by */
    gw_held_records sets[GW_SET_COUNT];
} gw_bucket_image;

/* Takes an image, which never changes and may outlive the bucket. False if memory ran out. */
bool gw_bucket_hold(gw_bucket *bucket, uint64_t step, gw_bucket_image *image);

/* Ends the image's holds, and zeroes it. It may be zeroed already. */
void gw_bucket_release(gw_store *store, gw_bucket_image *image);

/*
 * Adds whole records of an image to a bucket that started empty. `total`, the set's count in the
 * image, saves growing; it may be 0. `later` is the bucket's step less the image's.
 */
gw_status gw_bucket_load(gw_bucket *bucket, gw_record_set set, gw_bytes records, uint64_t total,
                         uint64_t later, gw_error *err);

#endif
