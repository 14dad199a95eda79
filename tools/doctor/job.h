/* The doctor's check of a running job. */
#ifndef GW_TOOLS_DOCTOR_JOB_H
#define GW_TOOLS_DOCTOR_JOB_H

#include "tools/doctor/check.h"

/*
 * Reports the transport and device paths that each trainer got, and tries every transport from this
 * host to each server. Does nothing unless the settings name a coordinator.
 */
void gw_check_job(gw_check_context *context);

#endif
