#include "perf/fabric/buffers.h"

#include <stdlib.h>

#include "client/device/loader.h"
#include "perf/fabric/traffic.h"

struct gw_buffers {
    char *memory, *view; /* `view` is a host copy of `memory`, or the same if that is on the host */
    int ordinal;
    void *context, *before, *stream; /* `before` is the context that was current */
    bool entered;
};

static gw_status driver_call(const gw_buffers *b, const char *what, int code, gw_error *err)
{
    if (!code)
        return GW_OK;
    return gw_fail(err, GW_ERR_DEVICE, "cannot %s on CUDA device %d: %s", what, b->ordinal,
                   gw_cuda.explain(code).text);
}

static gw_status open_device(gw_buffers *b, gw_error *err)
{
    bool present;
    int count;
    gw_words version = {""};
    if (gw_driver_load(&gw_cuda, &present, err))
        return gw_fail(err, GW_ERR_DEVICE, "--use_cuda needs NVIDIA's driver: %s", err->text);
    if (driver_call(b, "start", gw_cuda.start(&count, &version), err))
        return err->status;
    if (b->ordinal >= count)
        return gw_fail(err, GW_ERR_DEVICE,
                       "there is no CUDA device %d: the driver has %d; see CUDA_VISIBLE_DEVICES",
                       b->ordinal, count);
    if (driver_call(b, "make a context", gw_cuda.retain(b->ordinal, &b->context), err) ||
        driver_call(b, "enter the context", gw_cuda.enter(b->context, &b->before), err))
        return err->status;
    b->entered = true;
    return driver_call(b, "make a stream", gw_cuda.stream_new(&b->stream), err);
}

gw_status gw_buffers_open(gw_client *client, const gw_fabric_options *options, gw_buffers **buffers,
                          gw_error *err)
{
    size_t bytes = gw_traffic_bytes(options, options->size);
    gw_buffers *b = *buffers = calloc(1, sizeof *b);
    if (!b)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    if (gw_perf_call(gw_alloc(client, bytes, (void **)&b->view), err))
        return err->status;
    if (!*options->use_cuda) {
        b->memory = b->view;
        return GW_OK;
    }
    b->ordinal = (int)strtol(options->use_cuda, NULL, 10);
    if (open_device(b, err) ||
        driver_call(b, "allocate the buffers", gw_cuda.allocate(bytes, (void **)&b->memory), err))
        return err->status;
    return gw_perf_call(gw_register(client, b->memory, bytes), err);
}

void gw_buffers_close(gw_buffers *b)
{
    if (b && b->entered) {
        if (b->memory)
            gw_cuda.free(b->memory);
        if (b->stream)
            gw_cuda.stream_free(b->stream);
        gw_cuda.leave(b->before);
    }
    if (b && b->context)
        gw_cuda.release(b->ordinal);
    free(b);
}

void *gw_buffers_at(const gw_buffers *buffers, size_t offset)
{
    return buffers->memory + offset;
}

void *gw_buffers_view(const gw_buffers *buffers, size_t offset)
{
    return buffers->view + offset;
}

static gw_status copy(const gw_buffers *b, gw_direction direction, void *to, const void *from,
                      size_t bytes, gw_error *err)
{
    if (to == from)
        return GW_OK;
    int code = gw_cuda.copy(direction, to, from, bytes, b->stream);
    return driver_call(b, "copy", code ? code : gw_cuda.stream_wait(b->stream), err);
}

gw_status gw_buffers_store(gw_buffers *b, size_t offset, size_t bytes, gw_error *err)
{
    return copy(b, GW_TO_DEVICE, b->memory + offset, b->view + offset, bytes, err);
}

gw_status gw_buffers_load(gw_buffers *b, size_t offset, size_t bytes, gw_error *err)
{
    return copy(b, GW_TO_HOST, b->view + offset, b->memory + offset, bytes, err);
}
