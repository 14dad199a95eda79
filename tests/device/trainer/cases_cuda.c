/* Cases for what only CUDA has. */
#include "tests/device/trainer/bench.h"

void case_per_thread_stream(void)
{
    produce_on((void *)GW_CU_STREAM_PER_THREAD, 3 * CHUNK, expect_pending);
}

void case_foreign_stream(void)
{
    void *grad = device->alloc(CHUNK * sizeof(float));
    model m = model_new(CHUNK, grad);
    gw_request *request;
    sem_t gate;
    upload(grad, next_gradient(&m), m.bytes);
    device->select(1);
    void *stream = device->stream();
    hold(stream, &gate);
    OK(gw_set_stream(m.tensor, stream));
    OK(gw_exchange(m.tensor, grad, 1, grad, &request));
    expect_pending(request);
    release(stream, &gate);
    OK(gw_wait(request));
    device->select(0);
    expect_on_device(&m, grad);
    device->free(grad);
    model_free(&m);
}

void case_managed(void)
{
    CUdeviceptr memory;
    DRIVER_OK(cu.cuMemAllocManaged(&memory, 3 * CHUNK * sizeof(float), GW_CU_MEM_ATTACH_GLOBAL));
    model m = model_new(3 * CHUNK, (void *)memory);
    step_in(&m, (void *)memory);
    device->free((void *)memory);
    model_free(&m);
}

static void map_fresh(CUdeviceptr at, size_t bytes, const cuda_properties *properties)
{
    const cuda_access access = {GW_CU_MEM_LOCATION_TYPE_DEVICE, 0,
                                GW_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    unsigned long long handle;
    DRIVER_OK(cu.cuMemCreate(&handle, bytes, (const void *)properties, 0));
    DRIVER_OK(cu.cuMemMap(at, bytes, 0, handle, 0));
    DRIVER_OK(cu.cuMemSetAccess(at, bytes, (const void *)&access, 1));
    DRIVER_OK(cu.cuMemRelease(handle));
}

/* As in an expandable segment: the buffer spans three mappings, and the middle one is replaced. */
void case_remapped(void)
{
    cuda_properties properties = {.type = GW_CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = GW_CU_MEM_LOCATION_TYPE_DEVICE};
    CUdeviceptr base;
    size_t piece;
    int capable;
    DRIVER_OK(cu.cuDeviceGetAttribute(
        &capable, GW_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 0));
    properties.rdma_capable = (unsigned char)capable;
    DRIVER_OK(cu.cuMemGetAllocationGranularity(&piece, (const void *)&properties, 0));
    DRIVER_OK(cu.cuMemAddressReserve(&base, 8 * piece, 0, 0, 0));
    for (size_t i = 0; i < 3; i++)
        map_fresh(base + i * piece, piece, &properties);
    void *buffer = (void *)(base + piece / 2 + 512);
    model m = model_new(2 * piece / sizeof(float), buffer);
    step_in(&m, buffer);
    DRIVER_OK(cu.cuMemUnmap(base + piece, piece));
    map_fresh(base + piece, piece, &properties);
    step_in(&m, buffer);

    void *context = device->context();
    upload(buffer, next_gradient(&m), m.bytes);
    DRIVER_OK(cu.cuCtxSetCurrent(NULL)); /* now neither the thread nor the memory has one */
    OK(gw_exchange(m.tensor, buffer, 1, buffer, NULL));
    CHECK(!device->context());
    DRIVER_OK(cu.cuCtxSetCurrent(context));
    expect_on_device(&m, buffer);
    model_free(&m);
}

void case_capture(void)
{
    void *buffer = device->alloc(CHUNK * sizeof(float)), *stream = device->stream();
    model m = model_new(CHUNK, buffer);
    struct CUgraph_st *graph;
    OK(gw_set_stream(m.tensor, stream));
    DRIVER_OK(cu.cuStreamBeginCapture_v2(stream, GW_CU_STREAM_CAPTURE_MODE_RELAXED));
    EXPECT(GW_ERR_INVALID, gw_push(m.tensor, buffer, 1, NULL));
    CHECK_HAS(gw_last_error(), "capturing a graph");
    DRIVER_OK(cu.cuStreamEndCapture(stream, &graph));
    step_in(&m, buffer);
    device->free(buffer);
    model_free(&m);
}
