#include "common/proto/sparse.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/config/rules.h"

gw_record_format gw_record_format_of(const gw_spec *spec)
{
    const gw_options *options = &spec->options;
    gw_record_format format = {.width = gw_table_width(spec),
                               .expire_after = (uint32_t)options->sparse.expire_after};
    for (gw_plane plane = GW_PLANE_STATE0; plane < GW_PLANE_COUNT; plane++)
        if (gw_state_in_use(options, plane))
            format.state += options->rowwise ? 1 : format.width;
    format.body = sizeof(uint64_t) + (format.expire_after ? sizeof(uint32_t) : 0);
    format.sizes[GW_SET_ROWS] = format.body + (format.width + format.state) * sizeof(float);
    format.sizes[GW_SET_CANDIDATES] = format.body + sizeof(uint32_t);
    return format;
}

void gw_distinct_free(gw_distinct *distinct)
{
    free(distinct->ids);
    *distinct = (gw_distinct){0};
}

bool gw_distinct_reset(gw_distinct *distinct, size_t most)
{
    size_t capacity = 8;
    while (capacity < most)
        capacity *= 2;
    if (capacity > distinct->capacity) {
        gw_distinct_free(distinct);
        distinct->ids = malloc(capacity * (sizeof(uint64_t) + 2 * sizeof(uint32_t)));
        if (!distinct->ids)
            return false;
        distinct->slots = (uint32_t *)(distinct->ids + capacity);
        distinct->capacity = capacity;
    }
    distinct->count = 0;
    distinct->mask = (uint32_t)(2 * capacity - 1);
    memset(distinct->slots, 0, 2 * capacity * sizeof(uint32_t));
    return true;
}

void gw_distinct_number(gw_distinct *distinct, const uint64_t *ids, size_t count, uint32_t *numbers)
{
    enum { AHEAD = 16 };
    uint32_t *slots = distinct->slots, mask = distinct->mask, known = distinct->count;
    uint64_t *seen = distinct->ids;
    for (size_t i = 0; i < count; i++)
        numbers[i] = (uint32_t)XXH3_64bits(&ids[i], sizeof *ids) & mask;
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count)
            __builtin_prefetch(&slots[numbers[i + AHEAD]]);
        /* An empty slot matches as the next number, since a branch on it would often go wrong. */
        uint32_t at = numbers[i], number;
        seen[known] = ids[i];
        while (seen[number = GW_MIN(slots[at] - 1, known)] != ids[i])
            at = (at + 1) & mask;
        slots[at] = number + 1;
        known += number == known;
        numbers[i] = number;
    }
    distinct->count = known;
}
