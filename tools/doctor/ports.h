/* The doctor's check of RDMA ports. */
#ifndef GW_TOOLS_DOCTOR_PORTS_H
#define GW_TOOLS_DOCTOR_PORTS_H

#include "tools/doctor/check.h"

/* Reports the state, the GIDs and the MTU of each port that rdma_devices allows. */
void gw_check_ports(gw_check_context *context);

#endif
