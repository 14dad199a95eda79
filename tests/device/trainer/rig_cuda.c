#include "tests/device/trainer/rig.h"

struct cuda_calls cu;

static void bind(void *library)
{
#define BIND(name, ...) bind_call(library, #name, &cu.name);
    GW_CUDA_CALLS(BIND)
    MORE_CUDA_CALLS(BIND)
}

static int start(void)
{
    int count;
    CHECK_THAT(cu.cuDeviceGetCount(&count) == GW_CUDA_ERROR_NOT_INITIALIZED,
               "gradwire has initialized CUDA");
    DRIVER_OK(cu.cuInit(0));
    DRIVER_OK(cu.cuDeviceGetCount(&count));
    return count;
}

static void select_device(int ordinal)
{
    CUcontext context;
    int device;
    DRIVER_OK(cu.cuDeviceGet(&device, ordinal));
    DRIVER_OK(cu.cuDevicePrimaryCtxRetain(&context, device));
    DRIVER_OK(cu.cuCtxSetCurrent(context));
}

static void *context(void)
{
    CUcontext current;
    DRIVER_OK(cu.cuCtxGetCurrent(&current));
    return current;
}

static void *alloc(size_t bytes)
{
    CUdeviceptr memory;
    DRIVER_OK(cu.cuMemAlloc_v2(&memory, bytes));
    return (void *)memory;
}

static void free_memory(void *memory)
{
    DRIVER_OK(cu.cuMemFree_v2((uintptr_t)memory));
}

static void *stream_new(void)
{
    CUstream stream;
    DRIVER_OK(cu.cuStreamCreate(&stream, GW_CU_STREAM_NON_BLOCKING));
    return stream;
}

static void copy(void *to, const void *from, size_t bytes, int acl_kind, void *stream)
{
    (void)acl_kind;
    DRIVER_OK(cu.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, stream));
}

static void call(void *stream, void (*function)(void *), void *argument)
{
    DRIVER_OK(cu.cuLaunchHostFunc(stream, function, argument));
}

static void wait_for(void *stream)
{
    DRIVER_OK(cu.cuStreamSynchronize(stream));
}

const rig cuda_rig = {"cuda", {"libcuda.so.1"}, bind,       start, select_device, context,
                      alloc,  free_memory,      stream_new, copy,  call,          wait_for};
