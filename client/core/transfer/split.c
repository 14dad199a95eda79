#include "client/core/transfer/split.h"

#include "common/math/finite.h"

enum { AHEAD = 16 }; /* rows, for prefetching */

static uint32_t *words(const gw_buf *buf)
{
    return (uint32_t *)(void *)buf->data;
}

static float *floats_of(const gw_split *split, size_t position)
{
    return (float *)(void *)split->bytes.data +
           words(&split->places)[words(&split->numbers)[position]];
}

/*
 * Prefetches both ends, since a row seldom starts a cache line. Unless it is inlined, gcc drops a
 * call that only prefetches.
 */
__attribute__((always_inline)) static inline void prefetch(const gw_split *split, size_t position)
{
    const float *row = floats_of(split, GW_MIN(position, split->count - 1));
    __builtin_prefetch(row);
    __builtin_prefetch(row + GW_MIN(split->width, 32U) - 1);
}

void gw_split_empty(gw_split *split)
{
    memset(split->batches, 0, sizeof split->batches);
    split->count = split->distinct.count = 0;
}

void gw_split_trim(gw_split *split, size_t kept)
{
    if (split->bytes.capacity + split->numbers.capacity <= kept && kept)
        return;
    gw_split_empty(split);
    gw_distinct_free(&split->distinct);
    gw_buf_free(&split->numbers);
    gw_buf_free(&split->places);
    gw_buf_free(&split->bytes);
}

/* A counting sort by owner and bucket. */
static void deal(gw_split *split, const uint8_t owners[GW_BUCKETS])
{
    const uint64_t *ids = split->distinct.ids;
    uint32_t *places = words(&split->places), counts[GW_BUCKETS] = {0}, next[GW_BUCKETS];
    for (uint32_t i = 0; i < split->distinct.count; i++)
        counts[places[i] = gw_hash_bucket(gw_id_hash(ids[i]))]++;
    for (uint32_t bucket = 0; bucket < GW_BUCKETS; bucket++) {
        next[bucket] = split->batches[owners[bucket]].count;
        split->batches[owners[bucket]].count += counts[bucket];
    }
    uint64_t *start = (uint64_t *)(void *)split->bytes.data, *at = start;
    for (gw_split_batch *batch = split->batches; batch < split->batches + GW_BUCKETS; batch++) {
        batch->ids = at;
        at += gw_div_up(gw_batch_bytes(batch->count, split->width), sizeof *at);
    }
    for (uint32_t i = 0; i < split->distinct.count; i++) {
        const gw_split_batch *batch = &split->batches[owners[places[i]]];
        uint32_t rank = next[places[i]]++;
        batch->ids[rank] = ids[i];
        places[i] = 2 * (uint32_t)(batch->ids + batch->count - start) + rank * split->width;
    }
}

/* Whether the batches already have these ids, as when a push follows its lookup. */
static bool is_dealt(const gw_split *split, const uint64_t *ids, size_t count,
                     const uint8_t owners[GW_BUCKETS])
{
    const uint32_t *numbers = words(&split->numbers);
    if (!count || count != split->count || memcmp(owners, split->owners, GW_BUCKETS) != 0)
        return false;
    for (size_t i = 0; i < count; i++)
        if (split->distinct.ids[numbers[i]] != ids[i])
            return false;
    return true;
}

bool gw_split_ids(gw_split *split, const uint64_t *ids, size_t count, uint32_t width,
                  const uint8_t owners[GW_BUCKETS])
{
    if (is_dealt(split, ids, count, owners))
        return true;
    gw_split_empty(split);
    memcpy(split->owners, owners, GW_BUCKETS);
    split->width = width;
    if (!count)
        return true;
    bool enough = gw_distinct_reset(&split->distinct, count) &&
                  gw_buf_reserve(&split->numbers, count * sizeof(uint32_t));
    if (enough)
        gw_distinct_number(&split->distinct, ids, count, words(&split->numbers));
    size_t distinct = split->distinct.count, padding = GW_BUCKETS * sizeof(float);
    if (!enough || !gw_buf_reserve(&split->places, distinct * sizeof(uint32_t)) ||
        !gw_buf_reserve(&split->bytes, gw_batch_bytes(distinct, width) + padding)) {
        gw_split_trim(split, 0);
        return false;
    }
    split->count = count;
    deal(split, owners);
    return true;
}

/* Distinct ids are numbered in order of appearance, so an id is new if its number is `met`. */
void gw_split_sum(gw_split *split, const float *rows)
{
    const uint32_t *numbers = words(&split->numbers);
    uint32_t width = split->width, met = 0;
    for (size_t i = 0, count = split->count; i < count; i++, rows += width) {
        prefetch(split, i + AHEAD);
        if (numbers[i] == met) {
            gw_floats_copy(floats_of(split, i), rows, width);
            met++;
        } else {
            gw_floats_add(floats_of(split, i), rows, width);
        }
    }
}

void gw_split_set(gw_split *split, const float *rows)
{
    for (size_t i = 0; i < split->count; i++)
        gw_floats_copy(floats_of(split, i), rows + i * split->width, split->width);
}

void gw_split_spread(const gw_split *split, float *rows)
{
    uint32_t width = split->width;
    for (size_t i = 0, count = split->count; i < count; i++, rows += width) {
        prefetch(split, i + AHEAD);
        gw_floats_copy(rows, floats_of(split, i), width);
    }
}

static bool all_finite(const float *floats, size_t count)
{
    return gw_find_nonfinite(GW_F32, GW_F32, floats, count) == count;
}

size_t gw_split_find_nonfinite(const gw_split *split)
{
    bool finite = true;
    for (const gw_split_batch *b = split->batches; b < split->batches + GW_BUCKETS; b++)
        finite &= !b->count || all_finite((const float *)(const void *)(b->ids + b->count),
                                          (size_t)b->count * split->width);
    size_t position = finite ? split->count : 0;
    while (position < split->count && all_finite(floats_of(split, position), split->width))
        position++;
    return position;
}
