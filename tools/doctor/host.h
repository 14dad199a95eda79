/* The doctor's checks of this host's limits. */
#ifndef GW_TOOLS_DOCTOR_HOST_H
#define GW_TOOLS_DOCTOR_HOST_H

#include "tools/doctor/check.h"

/* Whether a server and a trainer may open a socket for each of their lanes. */
void gw_check_open_files(gw_check_context *context);

/* Whether transparent huge pages are on, for private and for shared memory. */
void gw_check_huge_pages(gw_check_context *context);

#endif
