/* A set of regions that do not overlap: a gw_buf of pointers, sorted by address. */
#ifndef GW_COMMON_OS_REGION_SET_H
#define GW_COMMON_OS_REGION_SET_H

#include "common/base/codec.h"
#include "common/os/region.h"

/* The region that has the address, or else the next above it, or NULL. */
gw_region *gw_regions_from(const gw_buf *regions, const void *address);
/* False if memory ran out. */
bool gw_regions_add(gw_buf *regions, gw_region *region);
void gw_regions_remove(gw_buf *regions, const gw_region *region);
/* Removes and returns the highest, or NULL. */
gw_region *gw_regions_pop(gw_buf *regions);

#endif
