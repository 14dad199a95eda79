/* Ranges of memory, with what a transport needs to send from them or receive into them. */
#ifndef GW_COMMON_OS_REGION_H
#define GW_COMMON_OS_REGION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { GW_MAX_DEVICES = 16 }; /* NICs that one process can register memory with */

/* One NIC's registration of a region. Only the transport that made it can look inside. */
typedef struct gw_memory_key gw_memory_key;

/* An allocation that may be registered with NICs, or shared with other processes on this host. */
typedef struct gw_region {
    void *base;
    size_t bytes;
    gw_memory_key *keys[GW_MAX_DEVICES]; /* by NIC; NULL where the region is not registered */
    bool on_device;                      /* GPU or NPU memory, which the CPU must not touch */
    void *shared;    /* private to shared.c; NULL unless peers on this host can read the region */
    uint64_t offset; /* if `shared`: where the region starts in the shared memory file */
} gw_region;

/* An address, and the region that contains it. */
typedef struct gw_span {
    void *data;
    const gw_region *region; /* NULL for ordinary memory */
} gw_span;

static inline bool gw_span_on_device(gw_span span)
{
    return span.region && span.region->on_device;
}

static inline bool gw_span_shared(gw_span span)
{
    return span.region && span.region->shared;
}

/* Where a shared span starts in the shared memory file. */
static inline uint64_t gw_span_offset(gw_span span)
{
    return span.region->offset + (uint64_t)((char *)span.data - (char *)span.region->base);
}

#endif
