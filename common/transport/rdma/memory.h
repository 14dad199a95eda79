/* The transport's own registered buffers. rdma.h has the calls that register other memory. */
#ifndef GW_COMMON_TRANSPORT_RDMA_MEMORY_H
#define GW_COMMON_TRANSPORT_RDMA_MEMORY_H

#include "common/transport/rdma/private.h"

/* Allocates `bytes`, and registers them with this one device. */
gw_status gw_rdma_buffers_map(gw_rdma *rdma, const gw_device *device, size_t bytes,
                              gw_region *region, gw_error *err);
void gw_rdma_buffers_unmap(gw_rdma *rdma, gw_region *region);

/* Explains a verb that failed with errno `code`, and blames the locked-memory limit if that fits.
 */
gw_status gw_rdma_explain_failure(gw_rdma *rdma, const gw_device *device, const char *what,
                                  size_t bytes, int code, gw_error *err);

#endif
