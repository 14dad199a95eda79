/* A table's request, with its repeated ids merged, as one batch for each engine. */
#ifndef GW_CLIENT_CORE_SPLIT_H
#define GW_CLIENT_CORE_SPLIT_H

#include "common/base/codec.h"
#include "common/proto/sparse.h"

/* Ids, and straight after them their floats. */
typedef struct gw_split_batch {
    uint64_t *ids;
    uint32_t count;
} gw_split_batch;

/* Start from zero. Its memory serves one request after another. */
typedef struct gw_split {
    gw_split_batch batches[GW_BUCKETS]; /* by owner */
    uint8_t owners[GW_BUCKETS];
    uint32_t width; /* the same in every request */
    size_t count;
    gw_distinct distinct;
    gw_buf numbers; /* for each of the caller's ids, its number among the distinct */
    gw_buf places;  /* for each of those, where its floats are */
    gw_buf bytes;   /* the batches */
} gw_split;

/* `owners` gives each bucket's batch. If memory runs out, all are empty and the result is false. */
bool gw_split_ids(gw_split *split, const uint64_t *ids, size_t count, uint32_t width,
                  const uint8_t owners[GW_BUCKETS]);

/* Fill in the batches' floats. Of a repeated id, one takes the sum and the other the last. */
void gw_split_sum(gw_split *split, const float *rows);
void gw_split_set(gw_split *split, const float *rows);

/* The position among the caller's ids of the first whose floats are not all finite, or `count`. */
size_t gw_split_find_nonfinite(const gw_split *split);

/* Gives each of the caller's ids the floats that its batch has for it. */
void gw_split_spread(const gw_split *split, float *rows);

void gw_split_empty(gw_split *split);

/* Frees its memory if that is more than `kept` bytes. */
void gw_split_trim(gw_split *split, size_t kept);

#endif
