/* What a tensor's running transfer moves, for the code that sends and receives it. */
#ifndef GW_CLIENT_CORE_TRANSFER_SHAPE_H
#define GW_CLIENT_CORE_TRANSFER_SHAPE_H

#include "client/core/base/handle.h"

static inline uint32_t gw_transfer_element_bytes(const gw_handle *tensor)
{
    uint32_t plane = gw_running(tensor)->plane;
    return (uint32_t)gw_dtype_size(gw_transfer_dtype(&tensor->spec, plane));
}

/* The size of a chunk on the wire. */
static inline uint32_t gw_transfer_chunk_bytes(const gw_handle *tensor, uint64_t chunk)
{
    return gw_chunk_length(&tensor->layout, chunk) * gw_transfer_element_bytes(tensor) >>
           gw_running(tensor)->narrow;
}

/* The chunk's place in one of the request's buffers. */
static inline gw_span gw_transfer_chunk_of(const gw_handle *tensor, gw_span whole, uint64_t chunk)
{
    if (whole.data)
        whole.data = (char *)whole.data +
                     gw_chunk_first(&tensor->layout, chunk) * gw_transfer_element_bytes(tensor);
    return whole;
}

/* Whether the transfer is the second phase of a step. */
static inline bool gw_transfer_decides(const gw_handle *tensor)
{
    return tensor->state == GW_MOVING && tensor->staged && gw_op_ends_step(gw_running(tensor));
}

static inline bool gw_transfer_moves_rows(const gw_handle *tensor)
{
    return tensor->split && tensor->state == GW_MOVING;
}

#endif
