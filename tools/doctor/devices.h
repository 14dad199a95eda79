/* The doctor's checks of GPUs and NPUs, made with the code that a trainer runs. */
#ifndef GW_TOOLS_DOCTOR_DEVICES_H
#define GW_TOOLS_DOCTOR_DEVICES_H

#include "tools/doctor/check.h"

/* Whether the CUDA driver loads, and how many devices it has. */
void gw_check_cuda(gw_check_context *context);

/* The same for AscendCL. */
void gw_check_ascend(gw_check_context *context);

/* Copies bytes to each device and back, and reports how a NIC would reach its memory. */
void gw_check_device_paths(gw_check_context *context);

#endif
