/* A table's request, with its repeated ids merged, as one batch for each engine. */
#ifndef GW_CLIENT_CORE_TRANSFER_SPLIT_H
#define GW_CLIENT_CORE_TRANSFER_SPLIT_H

#include "common/base/codec.h"
#include "common/proto/sparse.h"

/* `count` ids, followed in memory by their rows. */
typedef struct gw_split_batch {
    uint64_t *ids;
    uint32_t count;
} gw_split_batch;

/* Start from zero. Its memory serves one request after another. */
typedef struct gw_split {
    gw_split_batch batches[GW_BUCKETS];
    uint8_t owners[GW_BUCKETS]; /* for each bucket, its batch */
    uint32_t width;             /* floats in a row; the same in every request */
    size_t count;               /* of the caller's ids */
    gw_distinct distinct;
    gw_buf numbers; /* for each of the caller's ids, its number among the distinct ids */
    gw_buf places;  /* for each distinct id, the offset of its row in `bytes`, in floats */
    gw_buf bytes;   /* the batches */
    bool unread;    /* some rows of this lookup will not arrive */
} gw_split;

/* Sorts the ids into batches. If memory runs out, all are empty and the result is false. */
bool gw_split_ids(gw_split *split, const uint64_t *ids, size_t count, uint32_t width,
                  const uint8_t owners[GW_BUCKETS]);

/*
 * These fill in the batches' rows. For a repeated id, the first adds its rows and the second takes
 * the last.
 */
void gw_split_sum(gw_split *split, const float *rows);
void gw_split_set(gw_split *split, const float *rows);

/* The position among the caller's ids of the first whose row is not finite, or `count`. */
size_t gw_split_find_nonfinite(const gw_split *split);

/* Copies the batches' rows out, one for each of the caller's ids. */
void gw_split_spread(const gw_split *split, float *rows);
void gw_split_empty(gw_split *split);

/* Frees the split's memory if that is more than `kept` bytes. */
void gw_split_trim(gw_split *split, size_t kept);

#endif
