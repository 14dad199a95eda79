/* What the tests call, and the fakes implement, beyond what the library does. */
#ifndef GW_TESTS_DEVICE_MORE_API_H
#define GW_TESTS_DEVICE_MORE_API_H

#include "client/device/ascend_api.h"
#include "client/device/cuda_api.h"

struct CUmemAllocationProp_st;
struct CUmemAccessDesc_st;

typedef struct cuda_properties {
    unsigned type, handle_types, location;
    int ordinal;
    void *windows;
    unsigned char compression, rdma_capable, rest[6];
} cuda_properties;

typedef struct cuda_access {
    unsigned location;
    int ordinal;
    unsigned flags;
} cuda_access;

#define MORE_CUDA_CONSTANTS(X)                                                                     \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                                                 \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_INVALID_DEVICE, 101)                                                              \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)                                                             \
    X(CUDA_ERROR_INVALID_HANDLE, 400)                                                              \
    X(CUDA_ERROR_NOT_FOUND, 500)                                                                   \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                                                             \
    X(CU_MEMORYTYPE_HOST, 1)                                                                       \
    X(CU_MEM_ATTACH_GLOBAL, 1)                                                                     \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                                            \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                                              \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                                       \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110)                            \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)
enum { MORE_CUDA_CONSTANTS(GW_CUDA_CONSTANT) };

struct CUgraph_st;

#define MORE_CUDA_CALLS(X)                                                                         \
    X(cuCtxSetCurrent, CUcontext)                                                                  \
    X(cuLaunchHostFunc, CUstream, void (*)(void *), void *)                                        \
    X(cuStreamBeginCapture_v2, CUstream, unsigned)                                                 \
    X(cuStreamEndCapture, CUstream, struct CUgraph_st **)                                          \
    X(cuMemAllocManaged, CUdeviceptr *, size_t, unsigned)                                          \
    X(cuMemGetAllocationGranularity, size_t *, const struct CUmemAllocationProp_st *, unsigned)    \
    X(cuMemAddressReserve, CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)         \
    X(cuMemCreate, unsigned long long *, size_t, const struct CUmemAllocationProp_st *,            \
      unsigned long long)                                                                          \
    X(cuMemMap, CUdeviceptr, size_t, size_t, unsigned long long, unsigned long long)               \
    X(cuMemSetAccess, CUdeviceptr, size_t, const struct CUmemAccessDesc_st *, size_t)              \
    X(cuMemRelease, unsigned long long)                                                            \
    X(cuMemUnmap, CUdeviceptr, size_t)

enum { ACL_DEVICE_TO_DEVICE = 3 };

#define MORE_ASCEND_CALLS(X) X(aclrtLaunchHostFunc, void *, void (*)(void *), void *)

#endif
