/* A histogram of staleness: the updates applied between a trainer's last pull and its push. */
#ifndef GW_COMMON_PROTO_STALENESS_H
#define GW_COMMON_PROTO_STALENESS_H

#include <stdint.h>

#include "common/base/list.h"

enum { GW_STALENESS_BUCKETS = 13 };

typedef struct gw_staleness {
    uint64_t pushes[GW_STALENESS_BUCKETS];
    uint64_t sum, max;
} gw_staleness;

/*
 * The largest staleness that a bucket counts: 0, 1, 2, 4, and so on. The last bucket has no limit.
 */
static inline uint64_t gw_staleness_edge(unsigned bucket)
{
    return (UINT64_C(1) << bucket) / 2;
}

static inline void gw_staleness_add(gw_staleness *histogram, uint64_t updates)
{
    unsigned bucket = 0;
    while (bucket < GW_STALENESS_BUCKETS - 1 && updates > gw_staleness_edge(bucket))
        bucket++;
    histogram->pushes[bucket]++;
    histogram->sum += updates;
    histogram->max = GW_MAX(histogram->max, updates);
}

static inline void gw_staleness_merge(gw_staleness *into, const gw_staleness *other)
{
    for (unsigned bucket = 0; bucket < GW_STALENESS_BUCKETS; bucket++)
        into->pushes[bucket] += other->pushes[bucket];
    into->sum += other->sum;
    into->max = GW_MAX(into->max, other->max);
}

#endif
