/* How a tensor is cut into chunks, and which partition each chunk belongs to. */
#ifndef GW_COMMON_PROTO_PLACEMENT_H
#define GW_COMMON_PROTO_PLACEMENT_H

#include "common/config/spec.h"

enum { GW_PARTITIONS = 4096 };

typedef struct gw_layout {
    uint64_t elements; /* 0 for a table, whose chunks are its buckets */
    uint64_t chunks;   /* an empty tensor has one empty chunk, which counts its steps */
    uint32_t chunk_elements;
    uint32_t first_partition;
} gw_layout;

gw_layout gw_layout_of(const gw_spec *spec, uint32_t chunk_elements);

static inline uint32_t gw_chunk_partition(const gw_layout *layout, uint64_t chunk)
{
    return (uint32_t)((layout->first_partition + chunk) % GW_PARTITIONS);
}

static inline uint64_t gw_chunk_first(const gw_layout *layout, uint64_t chunk)
{
    return chunk * layout->chunk_elements;
}

static inline uint32_t gw_chunk_length(const gw_layout *layout, uint64_t chunk)
{
    uint64_t rest = layout->elements ? layout->elements - gw_chunk_first(layout, chunk) : 0;
    return rest < layout->chunk_elements ? (uint32_t)rest : layout->chunk_elements;
}

/*
 * How many of the tensor's chunks share the partition of `chunk`, itself included. `chunk` must be
 * below GW_PARTITIONS.
 */
static inline uint64_t gw_chunks_alongside(const gw_layout *layout, uint64_t chunk)
{
    return (layout->chunks - chunk + GW_PARTITIONS - 1) / GW_PARTITIONS;
}

#endif
