/* libcuda.so.1. A context is a device's primary one. */
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/list.h"
#include "tests/device/fake/machine.h"
#include "tests/device/more_api.h"

#define DECLARE(name, ...) unsigned name(__VA_ARGS__);
GW_CUDA_CALLS(DECLARE)
GW_CUDA_NEWER_CALLS(DECLARE)
MORE_CUDA_CALLS(DECLARE)

#define NEED(condition, error)                                                                     \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return GW_CUDA_ERROR_##error;                                                          \
    } while (0)
#define NEED_DRIVER() NEED((fake_enter_driver(), fake_started), NOT_INITIALIZED)
#define NEED_CONTEXT()                                                                             \
    NEED_DRIVER();                                                                                 \
    NEED(stack[depth], INVALID_CONTEXT);                                                           \
    NEED(!fake_failed, ILLEGAL_ADDRESS)

const bool fake_needs_flush = true;

static struct CUctx_st {
    int ordinal;
} contexts[FAKE_DEVICES] = {{0}, {1}};

static _Thread_local CUcontext stack[8];
static _Thread_local size_t depth;
static _Thread_local void *window;

/* ---- Devices and contexts ---- */

unsigned cuInit(unsigned flags)
{
    NEED(!flags, INVALID_VALUE);
    NEED(!getenv("FAKE_DEVICE_ABSENT"), NO_DEVICE);
    fake_started = true;
    return 0;
}

unsigned cuDriverGetVersion(int *version)
{
    *version = 13000;
    return 0;
}

unsigned cuGetErrorString(unsigned code, const char **text)
{
    *text = code == GW_CUDA_ERROR_ILLEGAL_ADDRESS ? "an illegal memory access was encountered"
            : code == GW_CUDA_ERROR_NO_DEVICE     ? "no CUDA-capable device is detected"
                                                  : "the fake driver refused";
    return 0;
}

unsigned cuDeviceGetCount(int *count)
{
    NEED_DRIVER();
    *count = FAKE_DEVICES;
    return 0;
}

unsigned cuDeviceGet(int *device, int ordinal)
{
    NEED_DRIVER();
    NEED(ordinal >= 0 && ordinal < FAKE_DEVICES, INVALID_DEVICE);
    *device = ordinal;
    return 0;
}

unsigned cuDeviceGetAttribute(int *value, unsigned attribute, int device)
{
    NEED_DRIVER();
    NEED(device >= 0 && device < FAKE_DEVICES, INVALID_DEVICE);
    if (attribute == GW_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS)
        *value = !getenv("FAKE_DEVICE_NO_FLUSH");
    else
        *value = attribute != GW_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING;
    return 0;
}

unsigned cuDevicePrimaryCtxRetain(CUcontext *context, int device)
{
    NEED_DRIVER();
    NEED(device >= 0 && device < FAKE_DEVICES, INVALID_DEVICE);
    *context = &contexts[device];
    fake_resources++;
    return 0;
}

unsigned cuDevicePrimaryCtxRelease_v2(int device)
{
    NEED(device >= 0 && device < FAKE_DEVICES, INVALID_DEVICE);
    fake_resources--;
    return 0;
}

unsigned cuCtxGetCurrent(CUcontext *context)
{
    NEED_DRIVER();
    *context = stack[depth];
    return 0;
}

unsigned cuCtxSetCurrent(CUcontext context)
{
    NEED_DRIVER();
    stack[depth] = context;
    return 0;
}

unsigned cuCtxGetDevice(int *device)
{
    NEED_CONTEXT();
    *device = stack[depth]->ordinal;
    return 0;
}

unsigned cuCtxPushCurrent_v2(CUcontext context)
{
    NEED_DRIVER();
    NEED(context, INVALID_CONTEXT);
    CHECK_THAT(depth + 1 < GW_LENGTH(stack), "contexts are pushed and not popped");
    stack[++depth] = context;
    return 0;
}

unsigned cuCtxPopCurrent_v2(CUcontext *context)
{
    CHECK_THAT(depth, "a context was popped that was not pushed");
    if (window)
        fake_device_peer_window(window, false);
    window = NULL;
    *context = stack[depth--];
    return 0;
}

/* ---- Memory ---- */

static bool describe(const fake_block *block, unsigned attribute, void *value)
{
    bool mapped = block->kind == FAKE_MAPPED;
    switch (attribute) {
    case GW_CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = block->kind && !mapped ? &contexts[block->ordinal] : NULL;
        return true;
    case GW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = block->kind == FAKE_PINNED ? GW_CU_MEMORYTYPE_HOST
                             : block->kind              ? GW_CU_MEMORYTYPE_DEVICE
                                                        : 0;
        return true;
    case GW_CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case GW_CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        *(unsigned long long *)value = block->id;
        return true;
    case GW_CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = block->kind == FAKE_MANAGED;
        return true;
    case GW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = block->kind ? block->ordinal : -2;
        return true;
    default:
        return false;
    }
}

unsigned cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values, CUdeviceptr at)
{
    NEED_DRIVER();
    fake_block block = fake_block_at((void *)at);
    for (unsigned i = 0; i < count; i++)
        NEED(describe(&block, attributes[i], values[i]), INVALID_VALUE);
    return 0;
}

/* From here until the context is popped, the kernel can pin the memory. */
unsigned cuPointerSetAttribute(const void *value, unsigned attribute, CUdeviceptr at)
{
    NEED_CONTEXT();
    fake_kind kind = fake_block_at((void *)at).kind;
    NEED(kind && attribute == GW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && *(const unsigned *)value,
         INVALID_VALUE);
    CHECK_THAT(kind != FAKE_MANAGED, "managed memory can migrate, so a NIC must not have it");
    if (!getenv("FAKE_DEVICE_NO_PEER_MEMORY"))
        fake_device_peer_window(window = (void *)at, true);
    return kind == FAKE_MAPPED ? GW_CUDA_ERROR_NOT_SUPPORTED : 0;
}

unsigned cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *bytes, CUdeviceptr at)
{
    NEED_CONTEXT();
    fake_block block = fake_block_at((void *)at);
    NEED(block.kind, NOT_FOUND);
    *base = (uintptr_t)block.base;
    *bytes = block.bytes;
    return 0;
}

/* No NIC takes this descriptor: Soft-RoCE has no dma-buf. */
unsigned cuMemGetHandleForAddressRange(void *handle, CUdeviceptr at, size_t bytes, unsigned type,
                                       unsigned long long flags)
{
    NEED_CONTEXT();
    CHECK_THAT((at | bytes) % (size_t)getpagesize() == 0, "a dma-buf is made of whole pages");
    NEED(type == GW_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && !flags, INVALID_VALUE);
    *(int *)handle = memfd_create("fake-dma-buf", MFD_CLOEXEC);
    return 0;
}

unsigned cuFlushGPUDirectRDMAWrites(unsigned target, unsigned scope)
{
    NEED_CONTEXT();
    NEED(!target && scope >= GW_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER, INVALID_VALUE);
    fake_flush(stack[depth]->ordinal);
    return 0;
}

static unsigned allocate(fake_kind kind, CUdeviceptr *at, size_t bytes)
{
    NEED_CONTEXT();
    NEED(bytes, INVALID_VALUE);
    *at = (uintptr_t)fake_allocate(kind, stack[depth]->ordinal, bytes, NULL);
    return *at ? 0 : GW_CUDA_ERROR_OUT_OF_MEMORY;
}

unsigned cuMemAlloc_v2(CUdeviceptr *at, size_t bytes)
{
    return allocate(FAKE_PLAIN, at, bytes);
}

unsigned cuMemAllocManaged(CUdeviceptr *at, size_t bytes, unsigned flags)
{
    NEED(flags == GW_CU_MEM_ATTACH_GLOBAL, INVALID_VALUE);
    return allocate(FAKE_MANAGED, at, bytes);
}

unsigned cuMemFree_v2(CUdeviceptr at)
{
    NEED_CONTEXT();
    return fake_release((void *)at) ? 0 : GW_CUDA_ERROR_INVALID_VALUE;
}

unsigned cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    CUdeviceptr at = 0;
    NEED(!flags, INVALID_VALUE);
    unsigned code = allocate(FAKE_PINNED, &at, bytes);
    *memory = (void *)at;
    fake_resources += !code;
    return code;
}

/* Like the real one, it first waits for the whole device. */
unsigned cuMemFreeHost(void *memory)
{
    NEED_CONTEXT();
    fake_device_synchronize();
    NEED(fake_release(memory), INVALID_VALUE);
    fake_resources--;
    return 0;
}

/* ---- Mapping by hand. A handle is 1 + its device. ---- */

unsigned cuMemGetAllocationGranularity(size_t *bytes,
                                       const struct CUmemAllocationProp_st *properties,
                                       unsigned option)
{
    NEED(properties && option <= 1, INVALID_VALUE);
    *bytes = FAKE_GRANULE;
    return 0;
}

unsigned cuMemAddressReserve(CUdeviceptr *at, size_t bytes, size_t alignment, CUdeviceptr wanted,
                             unsigned long long flags)
{
    NEED(bytes % FAKE_GRANULE == 0 && !alignment && !wanted && !flags, INVALID_VALUE);
    return allocate(FAKE_RESERVED, at, bytes);
}

unsigned cuMemCreate(unsigned long long *handle, size_t bytes,
                     const struct CUmemAllocationProp_st *properties, unsigned long long flags)
{
    NEED(bytes % FAKE_GRANULE == 0 && !flags, INVALID_VALUE);
    *handle = 1 + ((const cuda_properties *)properties)->ordinal;
    return 0;
}

unsigned cuMemMap(CUdeviceptr at, size_t bytes, size_t offset, unsigned long long handle,
                  unsigned long long flags)
{
    NEED(!offset && !flags && !fake_block_at((void *)at).kind, INVALID_VALUE);
    fake_allocate(FAKE_MAPPED, (int)handle - 1, bytes, (void *)at);
    return 0;
}

unsigned cuMemSetAccess(CUdeviceptr at, size_t bytes, const struct CUmemAccessDesc_st *access,
                        size_t count)
{
    NEED(fake_on_device((void *)at, bytes) && access && count, INVALID_VALUE);
    return 0;
}

unsigned cuMemRelease(unsigned long long handle)
{
    return handle ? 0 : GW_CUDA_ERROR_INVALID_VALUE;
}

unsigned cuMemUnmap(CUdeviceptr at, size_t bytes)
{
    NEED(fake_block_at((void *)at).bytes == bytes && fake_release((void *)at), INVALID_VALUE);
    return 0;
}

/* ---- Streams and events ---- */

/* NULL unless it is a stream of the current context. */
static fake_stream *stream_of(CUstream handle)
{
    static _Thread_local fake_stream *own[FAKE_DEVICES];
    fake_stream *stream = (fake_stream *)handle;
    int ordinal = stack[depth]->ordinal;
    if ((uintptr_t)handle < GW_CU_STREAM_PER_THREAD)
        return fake_default_stream(ordinal);
    if ((uintptr_t)handle == GW_CU_STREAM_PER_THREAD)
        return own[ordinal] ? own[ordinal] : (own[ordinal] = fake_stream_new(ordinal));
    return fake_is_stream(stream) && stream->ordinal == ordinal ? stream : NULL;
}

#define NEED_STREAM(handle)                                                                        \
    NEED_CONTEXT();                                                                                \
    NEED(stream_of(handle), INVALID_HANDLE)

unsigned cuStreamCreate(CUstream *stream, unsigned flags)
{
    NEED_CONTEXT();
    CHECK_THAT(flags == GW_CU_STREAM_NON_BLOCKING, "it would wait for the default stream");
    *stream = (CUstream)fake_stream_new(stack[depth]->ordinal);
    fake_resources++;
    return 0;
}

unsigned cuStreamDestroy_v2(CUstream stream)
{
    NEED_STREAM(stream);
    stream_of(stream)->destroyed = true;
    fake_resources--;
    return 0;
}

unsigned cuStreamSynchronize(CUstream stream)
{
    NEED_STREAM(stream);
    fake_wait(stream_of(stream));
    return fake_failed ? GW_CUDA_ERROR_ILLEGAL_ADDRESS : 0;
}

unsigned cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    NEED_DRIVER();
    NEED(fake_is_stream(stream), INVALID_HANDLE);
    *context = &contexts[((fake_stream *)stream)->ordinal];
    return 0;
}

unsigned cuStreamBeginCapture_v2(CUstream stream, unsigned mode)
{
    NEED_STREAM(stream);
    NEED(mode <= GW_CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    stream_of(stream)->capturing = true;
    return 0;
}

unsigned cuStreamEndCapture(CUstream stream, struct CUgraph_st **graph)
{
    NEED_STREAM(stream);
    stream_of(stream)->capturing = false;
    *graph = NULL;
    return 0;
}

unsigned cuStreamIsCapturing(CUstream stream, unsigned *status)
{
    NEED_STREAM(stream);
    *status = stream_of(stream)->capturing ? GW_CU_STREAM_CAPTURE_STATUS_ACTIVE : 0;
    return 0;
}

unsigned cuThreadExchangeStreamCaptureMode(unsigned *mode)
{
    static _Thread_local unsigned current;
    unsigned before = current;
    current = *mode;
    *mode = before;
    return 0;
}

unsigned cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    NEED_STREAM(stream);
    NEED(fake_copy(stream_of(stream), (void *)to, (void *)from, bytes), INVALID_VALUE);
    return 0;
}

unsigned cuLaunchHostFunc(CUstream stream, void (*call)(void *), void *argument)
{
    NEED_STREAM(stream);
    fake_enqueue(stream_of(stream), (fake_work){.call = call, .to = argument});
    return 0;
}

unsigned cuEventCreate(CUevent *event, unsigned flags)
{
    NEED_CONTEXT();
    NEED(flags == GW_CU_EVENT_DISABLE_TIMING, INVALID_VALUE);
    fake_event *fresh = calloc(1, sizeof *fresh);
    NEED(fresh, OUT_OF_MEMORY);
    fresh->ordinal = stack[depth]->ordinal;
    *event = (CUevent)fresh;
    fake_resources++;
    return 0;
}

unsigned cuEventDestroy_v2(CUevent event)
{
    free(event);
    fake_resources--;
    return 0;
}

unsigned cuEventRecord(CUevent event, CUstream stream)
{
    NEED_STREAM(stream);
    NEED(((fake_event *)event)->ordinal == stack[depth]->ordinal, INVALID_HANDLE);
    CHECK_THAT(!stream_of(stream)->capturing, "the event would become part of a graph");
    fake_record((fake_event *)event, stream_of(stream));
    return 0;
}

unsigned cuEventQuery(CUevent event)
{
    NEED_CONTEXT();
    NEED(fake_reached((fake_event *)event), NOT_READY);
    return fake_failed ? GW_CUDA_ERROR_ILLEGAL_ADDRESS : 0;
}
