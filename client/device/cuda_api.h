/*
 * The part of CUDA's driver API that gradwire calls, so that building needs no toolkit. Where there
 * is one, check/cuda.c compares all of this with cuda.h. Its enums are `unsigned` here.
 */
#ifndef GW_CLIENT_DEVICE_CUDA_API_H
#define GW_CLIENT_DEVICE_CUDA_API_H

#include <stddef.h>

typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef unsigned long long CUdeviceptr;

#define GW_CUDA_CONSTANTS(X)                                                                       \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                               \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                   \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                                                               \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                                             \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                                                         \
    X(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                                                           \
    X(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                                                          \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, 20)                                                    \
    X(CU_MEMORYTYPE_DEVICE, 2)                                                                     \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 116)                                          \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 117)                               \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)                                    \
    X(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                                                  \
    X(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)                                               \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, 1)                                              \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, 0)                                       \
    X(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, 100)                                               \
    X(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                                                      \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_EVENT_DISABLE_TIMING, 2)

/* Stream handles up to this one name a default stream of the current context. */
enum { GW_CU_STREAM_PER_THREAD = 2 };

#define GW_CUDA_CALLS(X)                                                                           \
    X(cuInit, unsigned)                                                                            \
    X(cuDriverGetVersion, int *)                                                                   \
    X(cuGetErrorString, unsigned, const char **)                                                   \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetAttribute, int *, unsigned, int)                                                  \
    X(cuDevicePrimaryCtxRetain, CUcontext *, int)                                                  \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                           \
    X(cuCtxGetCurrent, CUcontext *)                                                                \
    X(cuCtxGetDevice, int *)                                                                       \
    X(cuCtxPushCurrent_v2, CUcontext)                                                              \
    X(cuCtxPopCurrent_v2, CUcontext *)                                                             \
    X(cuPointerGetAttributes, unsigned, unsigned *, void **, CUdeviceptr)                          \
    X(cuPointerSetAttribute, const void *, unsigned, CUdeviceptr)                                  \
    X(cuMemGetAddressRange_v2, CUdeviceptr *, size_t *, CUdeviceptr)                               \
    X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                        \
    X(cuMemFree_v2, CUdeviceptr)                                                                   \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                   \
    X(cuMemFreeHost, void *)                                                                       \
    X(cuMemcpyAsync, CUdeviceptr, CUdeviceptr, size_t, CUstream)                                   \
    X(cuStreamCreate, CUstream *, unsigned)                                                        \
    X(cuStreamDestroy_v2, CUstream)                                                                \
    X(cuStreamSynchronize, CUstream)                                                               \
    X(cuStreamGetCtx, CUstream, CUcontext *)                                                       \
    X(cuStreamIsCapturing, CUstream, unsigned *)                                                   \
    X(cuThreadExchangeStreamCaptureMode, unsigned *)                                               \
    X(cuEventCreate, CUevent *, unsigned)                                                          \
    X(cuEventDestroy_v2, CUevent)                                                                  \
    X(cuEventRecord, CUevent, CUstream)                                                            \
    X(cuEventQuery, CUevent)

/* Drivers before 11.7 lack one or both. */
#define GW_CUDA_NEWER_CALLS(X)                                                                     \
    X(cuMemGetHandleForAddressRange, void *, CUdeviceptr, size_t, unsigned, unsigned long long)    \
    X(cuFlushGPUDirectRDMAWrites, unsigned, unsigned)

#define GW_CUDA_CONSTANT(name, value) GW_##name = (value),
enum { GW_CUDA_CONSTANTS(GW_CUDA_CONSTANT) };

#endif
