/* The doctor's check of host names and addresses. */
#ifndef GW_TOOLS_DOCTOR_NAMES_H
#define GW_TOOLS_DOCTOR_NAMES_H

#include "tools/doctor/check.h"

/* Lists this host's addresses, and resolves its name, the coordinator's and the peer's. */
void gw_check_names(gw_check_context *context);

#endif
