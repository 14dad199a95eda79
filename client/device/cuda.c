/* NVIDIA GPUs, through the driver API. */
#include "client/device/cuda_api.h"
#include "client/device/driver.h"
#include "common/base/list.h"
#include "common/base/random.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name` */
#define POINTER(name, ...) unsigned (*name)(__VA_ARGS__);
static struct {
    GW_CUDA_CALLS(POINTER)
    GW_CUDA_NEWER_CALLS(POINTER)
} cu;

#define REQUIRED(name, ...) {#name, &cu.name, false},
#define OPTIONAL(name, ...) {#name, &cu.name, true},
static const gw_driver_call calls[] = {GW_CUDA_CALLS(REQUIRED) GW_CUDA_NEWER_CALLS(OPTIONAL){0}};

static gw_words explain(int code)
{
    const char *text = NULL;
    gw_words words = {""};
    cu.cuGetErrorString(code, &text);
    gw_append(words.text, sizeof words.text, "%s (CUDA error %d)", text ? text : "unknown", code);
    return words;
}

/* ---- Devices and contexts ---- */

static int start(int *devices, gw_words *version)
{
    int number = 0, code = cu.cuInit(0);
    cu.cuDriverGetVersion(&number);
    gw_append(version->text, sizeof version->text, "CUDA %d.%d", number / 1000, number % 1000 / 10);
    *devices = 0;
    if (code)
        return code == GW_CUDA_ERROR_NO_DEVICE ? 0 : code;
    return cu.cuDeviceGetCount(devices);
}

static void *current_context_on(int ordinal)
{
    CUcontext context = NULL;
    int current, wanted;
    bool there = !cu.cuCtxGetCurrent(&context) && context && !cu.cuCtxGetDevice(&current) &&
                 !cu.cuDeviceGet(&wanted, ordinal) && current == wanted;
    return there ? context : NULL;
}

/* Memory from cuMemMap() or from a pool belongs to no context. */
static int locate(const void *address, gw_place *place)
{
    unsigned type = 0, managed = 0;
    int ordinal = 0;
    CUcontext context = NULL;
    unsigned asked[] = {GW_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, GW_CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        GW_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, GW_CU_POINTER_ATTRIBUTE_CONTEXT};
    void *answers[] = {&type, &managed, &ordinal, &context};
    int code = cu.cuPointerGetAttributes(GW_LENGTH(asked), asked, answers, (uintptr_t)address);
    ordinal = GW_MAX(ordinal, 0);
    if (!code && (type == GW_CU_MEMORYTYPE_DEVICE || managed))
        *place =
            (gw_place){&gw_cuda, ordinal, context ? context : current_context_on(ordinal), managed};
    return code == GW_CUDA_ERROR_NOT_INITIALIZED ? 0 : code;
}

static int attribute(int ordinal, unsigned name, int unknown)
{
    int device, value;
    return cu.cuDeviceGet(&device, ordinal) || cu.cuDeviceGetAttribute(&value, name, device)
               ? unknown
               : value;
}

static gw_abilities abilities(int ordinal)
{
    int ordering = attribute(ordinal, GW_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 0);
    int flushes =
        attribute(ordinal, GW_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, 0);
    gw_abilities can = {.dma_buf = cu.cuMemGetHandleForAddressRange &&
                                   attribute(ordinal, GW_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0),
                        .needs_flush = ordering < GW_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER};
    if (!can.dma_buf && !attribute(ordinal, GW_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 1))
        can.no_direct = "this GPU has no GPUDirect RDMA";
    else if (can.needs_flush && !(cu.cuFlushGPUDirectRDMAWrites &&
                                  flushes & GW_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
        can.no_direct = "this GPU needs a flush after a NIC's writes, and its driver offers none";
    return can;
}

static int retain(int ordinal, void **context)
{
    int device, code = cu.cuDeviceGet(&device, ordinal);
    return code ? code : (int)cu.cuDevicePrimaryCtxRetain((CUcontext *)context, device);
}

static void release(int ordinal)
{
    int device;
    if (!cu.cuDeviceGet(&device, ordinal))
        cu.cuDevicePrimaryCtxRelease_v2(device);
}

/* Without this, a query from the copier would spoil a graph that another thread is capturing. */
static void prepare_thread(void)
{
    cu.cuThreadExchangeStreamCaptureMode(&(unsigned){GW_CU_STREAM_CAPTURE_MODE_RELAXED});
}

static int stream_context(void *stream, void **context)
{
    return (uintptr_t)stream > GW_CU_STREAM_PER_THREAD
               ? cu.cuStreamGetCtx(stream, (CUcontext *)context)
               : 0;
}

static int enter(void *context, void **before)
{
    *before = NULL; /* the driver keeps a stack */
    return cu.cuCtxPushCurrent_v2(context);
}

static void leave(void *before)
{
    (void)before;
    cu.cuCtxPopCurrent_v2(&(CUcontext){NULL});
}

/* ---- Memory, streams and events ---- */

static int allocate(size_t bytes, void **memory)
{
    CUdeviceptr address = 0;
    int code = cu.cuMemAlloc_v2(&address, bytes);
    *memory = (void *)address;
    return code;
}

static void free_memory(void *memory)
{
    cu.cuMemFree_v2((uintptr_t)memory);
}

static int allocate_pinned(size_t bytes, void **memory)
{
    return cu.cuMemHostAlloc(memory, bytes, 0);
}

static void free_pinned(void *memory)
{
    cu.cuMemFreeHost(memory);
}

static int stream_new(void **stream)
{
    return cu.cuStreamCreate((CUstream *)stream, GW_CU_STREAM_NON_BLOCKING);
}

static int stream_wait(void *stream)
{
    return cu.cuStreamSynchronize(stream);
}

static void stream_free(void *stream)
{
    cu.cuStreamDestroy_v2(stream);
}

static int capturing(void *stream, bool *yes)
{
    unsigned status = 0;
    int code = cu.cuStreamIsCapturing(stream, &status);
    *yes = status;
    return code;
}

static int copy(gw_direction direction, void *to, const void *from, size_t bytes, void *stream)
{
    (void)direction;
    return cu.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, bytes, stream);
}

static int event_new(void **event)
{
    return cu.cuEventCreate((CUevent *)event, GW_CU_EVENT_DISABLE_TIMING);
}

static int event_record(void *event, void *stream)
{
    return cu.cuEventRecord(event, stream);
}

static int event_reached(void *event, bool *yes)
{
    int code = cu.cuEventQuery(event);
    *yes = !code;
    return code == GW_CUDA_ERROR_NOT_READY ? 0 : code;
}

static void event_free(void *event)
{
    cu.cuEventDestroy_v2(event);
}

/* ---- The direct path ---- */

static uint64_t id_at(CUdeviceptr address, unsigned kind)
{
    unsigned long long id = 0;
    return cu.cuPointerGetAttributes(1, &kind, &(void *){&id}, address) ? 0 : id;
}

/* In an expandable segment a buffer spans several mappings, and any of them can be replaced. */
static int extent(const void *address, size_t bytes, gw_extent *found)
{
    *found = (gw_extent){0};
    for (CUdeviceptr at = (uintptr_t)address, base; at < (uintptr_t)address + bytes;) {
        size_t size;
        int code = cu.cuMemGetAddressRange_v2(&base, &size, at);
        if (code)
            return code;
        uint64_t buffer = id_at(at, GW_CU_POINTER_ATTRIBUTE_BUFFER_ID);
        uint64_t block = id_at(base, GW_CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID);
        if (!(buffer | block) || base + size <= at)
            return GW_CUDA_ERROR_NOT_SUPPORTED;
        at = base + size;
        found->base = found->base ? found->base : (char *)base;
        found->bytes = at - (uintptr_t)found->base;
        found->id = gw_mix(gw_mix(found->id + buffer) + block);
    }
    return 0;
}

/*
 * Makes synchronous copies wait for the memory, as GPUDirect RDMA asks. Memory from cuMemMap()
 * refuses this, which does no harm: the stream orders those copies too.
 */
static void prepare_direct(void *address)
{
    cu.cuPointerSetAttribute(&(unsigned){1}, GW_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                             (uintptr_t)address);
}

static int export_dma_buf(void *pages, size_t bytes, int *fd)
{
    return cu.cuMemGetHandleForAddressRange(fd, (uintptr_t)pages, bytes,
                                            GW_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
}

static int flush(void)
{
    return cu.cuFlushGPUDirectRDMAWrites(GW_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                         GW_CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
}

const gw_driver gw_cuda = {
    .name = "cuda",
    .title = "CUDA",
    .files = {"libcuda.so.1"},
    .repair = "check the GPU with nvidia-smi, and the program's kernels with compute-sanitizer",
    .direct_needs =
        "use NVIDIA's open kernel modules with a NIC that takes dma-buf, or load nvidia-peermem",
    .calls = calls,
    .explain = explain,
    .start = start,
    .locate = locate,
    .abilities = abilities,
    .retain = retain,
    .release = release,
    .prepare_thread = prepare_thread,
    .stream_context = stream_context,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .free = free_memory,
    .allocate_pinned = allocate_pinned,
    .free_pinned = free_pinned,
    .stream_new = stream_new,
    .stream_wait = stream_wait,
    .stream_free = stream_free,
    .capturing = capturing,
    .copy = copy,
    .event_new = event_new,
    .event_record = event_record,
    .event_reached = event_reached,
    .event_free = event_free,
    .extent = extent,
    .prepare_direct = prepare_direct,
    .export_dma_buf = export_dma_buf,
    .flush = flush,
};
