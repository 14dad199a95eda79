#include "common/os/region_set.h"

#include <string.h>

static gw_region **all_of(const gw_buf *regions)
{
    return (gw_region **)(void *)regions->data;
}

static size_t count_of(const gw_buf *regions)
{
    return regions->size / sizeof(gw_region *);
}

/* The number of regions that end at or below the address. */
static size_t count_below(const gw_buf *regions, const void *address)
{
    size_t low = 0, high = count_of(regions);
    while (low < high) {
        size_t middle = (low + high) / 2;
        const gw_region *region = all_of(regions)[middle];
        if ((uintptr_t)region->base + region->bytes <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

gw_region *gw_regions_from(const gw_buf *regions, const void *address)
{
    size_t index = count_below(regions, address);
    return index < count_of(regions) ? all_of(regions)[index] : NULL;
}

bool gw_regions_add(gw_buf *regions, gw_region *region)
{
    size_t index = count_below(regions, region->base);
    if (!gw_buf_reserve(regions, sizeof(gw_region *)))
        return false;
    gw_region **at = all_of(regions) + index;
    memmove(at + 1, at, (count_of(regions) - index) * sizeof(gw_region *));
    *at = region;
    regions->size += sizeof(gw_region *);
    return true;
}

void gw_regions_remove(gw_buf *regions, const gw_region *region)
{
    size_t index = count_below(regions, region->base);
    gw_region **at = all_of(regions) + index;
    regions->size -= sizeof(gw_region *);
    memmove(at, at + 1, (count_of(regions) - index) * sizeof(gw_region *));
}

gw_region *gw_regions_pop(gw_buf *regions)
{
    if (!regions->size)
        return NULL;
    regions->size -= sizeof(gw_region *);
    return all_of(regions)[count_of(regions)];
}
