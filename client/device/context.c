#include "client/device/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const char *const gw_path_names[] = {"dma-buf", "peer-memory", "staged"};

gw_status gw_device_failed(const gw_device_context *device, const char *what, int code,
                           gw_error *err)
{
    return gw_fail_with_fix(err, GW_ERR_DEVICE, device->driver->repair, "cannot %s on %s: %s", what,
                            device->name, device->driver->explain(code).text);
}

/* ---- Opening and closing ---- */

/* If the NIC refuses to register the slots, the transport copies them like any host memory. */
static gw_status make_slots(gw_device_context *device, const gw_settings *settings, gw_rdma *rdma,
                            gw_error *err)
{
    size_t size = settings->job.chunk_size;
    size_t count = GW_MAX(GW_MIN(settings->device_staging / 2 / size, (size_t)GW_MAX_SLOTS), 1U);
    void *memory = NULL;
    int code = device->driver->allocate_pinned(2 * count * size, &memory);
    if (code)
        return gw_fail_with_fix(
            err, GW_ERR_DEVICE, "lower device_staging", "cannot pin %s of host memory for %s: %s",
            gw_size_text(2 * count * size).text, device->name, device->driver->explain(code).text);
    device->bounce = (gw_region){.base = memory, .bytes = 2 * count * size};
    for (size_t i = 0; i < 2 * count; i++) {
        gw_slots *slots = &device->slots[i / count];
        slots->free[slots->count++] = (char *)memory + i * size;
    }
    if (rdma)
        gw_rdma_register(rdma, &device->bounce, GW_ACCESS_BUFFER, err);
    return GW_OK;
}

static gw_status make_resources(gw_device_context *device, const gw_settings *settings,
                                gw_rdma *rdma, gw_error *err)
{
    const gw_driver *driver = device->driver;
    void *before;
    int code = device->context ? 0 : driver->retain(device->ordinal, &device->context);
    device->retained &= !code;
    if (code || (code = driver->enter(device->context, &before)))
        return gw_device_failed(device, "use the context", code, err);
    for (size_t i = 0; i < GW_LENGTH(device->streams) && !code; i++)
        code = driver->stream_new(&device->streams[i]);
    gw_status status = code ? gw_device_failed(device, "create a stream", code, err)
                            : make_slots(device, settings, rdma, err);
    driver->leave(before);
    return status;
}

gw_status gw_device_open(const gw_place *place, const gw_settings *settings, gw_rdma *rdma,
                         gw_device_context **out, gw_error *err)
{
    gw_device_context *device = malloc(sizeof *device);
    if (!device)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *device = (gw_device_context){.driver = place->driver,
                                  .ordinal = place->ordinal,
                                  .context = place->context,
                                  .retained = !place->context,
                                  .can = place->driver->abilities(place->ordinal)};
    snprintf(device->name, sizeof device->name, "%s:%d", place->driver->name, place->ordinal);
    gw_list_init(&device->registrations);
    gw_list_init(&device->starved);
    gw_status status = make_resources(device, settings, rdma, err);
    if (status)
        gw_device_close(device, rdma);
    else
        *out = device;
    return status;
}

/* Freeing pinned memory waits for the whole device, so after a stuck stream it is left behind. */
static void free_resources(gw_device_context *device)
{
    const gw_driver *driver = device->driver;
    void **events = (void **)(void *)device->spare_events.data;
    for (size_t i = 0; i < device->spare_events.size / sizeof *events; i++)
        driver->event_free(events[i]);
    for (size_t i = 0; i < GW_LENGTH(device->streams); i++)
        if (device->streams[i])
            driver->stream_free(device->streams[i]);
    if (device->bounce.base && !device->stuck)
        driver->free_pinned(device->bounce.base);
}

void gw_device_close(gw_device_context *device, gw_rdma *rdma)
{
    const gw_driver *driver = device->driver;
    void *before;
    if (rdma)
        gw_rdma_deregister(rdma, &device->bounce);
    if (device->context && !driver->enter(device->context, &before)) {
        free_resources(device);
        driver->leave(before);
    }
    if (device->retained && driver->release && !device->stuck)
        driver->release(device->ordinal);
    gw_buf_free(&device->spare_events);
    free(device);
}

gw_status gw_device_copy(gw_device_context *device, gw_direction direction, void *to,
                         const void *from, size_t bytes, gw_error *err)
{
    const gw_driver *driver = device->driver;
    void *before, *stream = device->streams[direction];
    int code = driver->enter(device->context, &before);
    if (code)
        return gw_device_failed(device, "use the context", code, err);
    code = driver->copy(direction, to, from, bytes, stream);
    if (!code)
        code = driver->stream_wait(stream);
    driver->leave(before);
    return code ? gw_device_failed(device, "copy", code, err) : GW_OK;
}

/* ---- The direct path ---- */

const char *gw_device_obstacle(const gw_device_context *device, const gw_settings *settings)
{
    if (settings->device_path == GW_DEVICE_STAGED)
        return "device_path=staged";
    if (settings->job.chunk_size <= GW_INLINE_BYTES)
        return "chunk_size is so small that every chunk travels inside a message";
    if (!device->driver->extent && settings->device_path != GW_DEVICE_DIRECT)
        return "on this kind of device, the direct path takes device_path=direct and gw_register()";
    return device->can.no_direct;
}

static gw_status try_dma_buf(gw_device_context *device, gw_rdma *rdma, gw_region *region,
                             gw_error *err)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), offset = (uintptr_t)region->base % page;
    size_t bytes = (offset + region->bytes + page - 1) / page * page;
    int fd = -1;
    if (!device->can.dma_buf)
        return gw_fail(err, GW_ERR_DEVICE, "the driver exports none");
    int code = device->driver->export_dma_buf((char *)region->base - offset, bytes, &fd);
    if (code)
        return gw_fail(err, GW_ERR_DEVICE, "%s", device->driver->explain(code).text);
    gw_status status = gw_rdma_register_device(rdma, region, fd, offset, err);
    close(fd);
    return status;
}

gw_path gw_device_register(gw_device_context *device, gw_rdma *rdma, gw_region *region,
                           gw_error *err)
{
    const gw_driver *driver = device->driver;
    gw_error first;
    void *before;
    int code = driver->enter(device->context, &before);
    if (code) {
        gw_device_failed(device, "use the context", code, err);
        return GW_PATH_STAGED;
    }
    if (driver->prepare_direct)
        driver->prepare_direct(region->base);
    gw_path path = !try_dma_buf(device, rdma, region, &first)           ? GW_PATH_DMA_BUF
                   : !gw_rdma_register_device(rdma, region, -1, 0, err) ? GW_PATH_PEER_MEMORY
                                                                        : GW_PATH_STAGED;
    driver->leave(before);
    if (path == GW_PATH_STAGED)
        gw_error_set_with_fix(err, GW_ERR_DEVICE, driver->direct_needs,
                              "no dma-buf (%s) and no peer memory (%s)", first.text, err->text);
    else
        gw_error_set(err, GW_OK, "%s%s", path == GW_PATH_DMA_BUF ? "" : "no dma-buf: ",
                     path == GW_PATH_DMA_BUF ? "" : first.text);
    return path;
}
