/* As client/device/check/cuda.c, for what only the tests call. */
#include "client/device/check/compare.h"
#include "tests/device/more_api.h"

MORE_CUDA_CONSTANTS(GW_CHECK_CONSTANT)
MORE_CUDA_CALLS(GW_CHECK_CALL)
GW_CHECK_CONSTANT(sizeof(CUmemAllocationProp), sizeof(cuda_properties))
GW_CHECK_CONSTANT(offsetof(CUmemAllocationProp, location.id), offsetof(cuda_properties, ordinal))
GW_CHECK_CONSTANT(offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable),
                  offsetof(cuda_properties, rdma_capable))
GW_CHECK_CONSTANT(sizeof(CUmemAccessDesc), sizeof(cuda_access))
