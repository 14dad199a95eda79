/* The doctor's checks of RDMA as a trainer would open it. */
#ifndef GW_TOOLS_DOCTOR_RDMA_H
#define GW_TOOLS_DOCTOR_RDMA_H

#include "common/transport/rdma/rdma.h"
#include "tools/doctor/check.h"

/*
 * Opens RDMA and chooses a NIC. On failure `*rdma` is NULL, and `*present` says whether the host
 * has a NIC at all.
 */
gw_status gw_check_open_rdma(const gw_check_context *context, gw_rdma **rdma, bool *present,
                             gw_error *err);

/* Whether RDMA works, and through which NIC. */
void gw_check_rdma(gw_check_context *context);

/* Whether the limit on locked memory leaves room to register buffers. */
void gw_check_locked_memory(gw_check_context *context);

#endif
