/* Compiled only where the CUDA toolkit is, and never linked. */
#include "client/device/check/compare.h"
#include "client/device/cuda_api.h"

GW_CUDA_CONSTANTS(GW_CHECK_CONSTANT)
GW_CUDA_CALLS(GW_CHECK_CALL)
GW_CUDA_NEWER_CALLS(GW_CHECK_CALL)
