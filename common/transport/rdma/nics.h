/* The ports of this host that have an IP address, which are those that librdmacm can use. */
#ifndef GW_COMMON_TRANSPORT_RDMA_NICS_H
#define GW_COMMON_TRANSPORT_RDMA_NICS_H

#include "common/transport/rdma/private.h"

/* Fills in rdma->nics, as far as the settings allow. Fails if there is none. */
gw_status gw_nics_find(gw_rdma *rdma, gw_error *err);

/* Fails if the NIC does not work now, and with GW_ERR_LIMIT if it will not work again. */
gw_status gw_nic_check(gw_rdma *rdma, const gw_nic *nic, gw_error *err);

#endif
