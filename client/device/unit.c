#include "client/device/unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const char *const gw_path_names[] = {"dma-buf", "peer-memory", "staged"};

gw_status gw_unit_failed(const gw_unit *unit, const char *what, int code, gw_error *err)
{
    return gw_fail(err, GW_ERR_DEVICE, "cannot %s on %s: %s; %s", what, unit->name,
                   unit->driver->explain(code).text, unit->driver->repair);
}

/* ---- Opening and closing ---- */

/* If the NIC refuses the slots, they go through the bounce ring like any host memory. */
static gw_status make_slots(gw_unit *unit, const gw_settings *settings, gw_rdma *rdma,
                            gw_error *err)
{
    size_t size = settings->chunk_size;
    size_t count = GW_MAX(GW_MIN(settings->device_staging / 2 / size, (size_t)GW_MAX_SLOTS), 1U);
    void *memory = NULL;
    int code = unit->driver->allocate_pinned(2 * count * size, &memory);
    if (code)
        return gw_fail(
            err, GW_ERR_DEVICE, "cannot pin %s of host memory for %s: %s; lower device_staging",
            gw_size_text(2 * count * size).text, unit->name, unit->driver->explain(code).text);
    unit->staging = (gw_region){.base = memory, .bytes = 2 * count * size};
    for (size_t i = 0; i < 2 * count; i++) {
        gw_slots *slots = &unit->slots[i / count];
        slots->free[slots->count++] = (char *)memory + i * size;
    }
    if (rdma)
        gw_rdma_register(rdma, &unit->staging, GW_ACCESS_BUFFER, err);
    return GW_OK;
}

static gw_status equip(gw_unit *unit, const gw_settings *settings, gw_rdma *rdma, gw_error *err)
{
    const gw_driver *driver = unit->driver;
    void *before;
    int code = unit->context ? 0 : driver->retain(unit->ordinal, &unit->context);
    unit->retained &= !code;
    if (code || (code = driver->enter(unit->context, &before)))
        return gw_unit_failed(unit, "use the context", code, err);
    for (size_t i = 0; i < GW_LENGTH(unit->streams) && !code; i++)
        code = driver->stream_new(&unit->streams[i]);
    gw_status status = code ? gw_unit_failed(unit, "create a stream", code, err)
                            : make_slots(unit, settings, rdma, err);
    driver->leave(before);
    return status;
}

gw_status gw_unit_open(const gw_place *place, const gw_settings *settings, gw_rdma *rdma,
                       gw_unit **out, gw_error *err)
{
    gw_unit *unit = malloc(sizeof *unit);
    if (!unit)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *unit = (gw_unit){.driver = place->driver,
                      .ordinal = place->ordinal,
                      .context = place->context,
                      .retained = !place->context,
                      .can = place->driver->abilities(place->ordinal)};
    snprintf(unit->name, sizeof unit->name, "%s:%d", place->driver->name, place->ordinal);
    gw_list_init(&unit->registrations);
    gw_list_init(&unit->starved);
    gw_status status = equip(unit, settings, rdma, err);
    if (status)
        gw_unit_close(unit, rdma);
    else
        *out = unit;
    return status;
}

/* Freeing pinned memory waits for the whole device, so after a stuck stream it is left behind. */
static void unequip(gw_unit *unit)
{
    const gw_driver *driver = unit->driver;
    void **events = (void **)(void *)unit->spare_events.data;
    for (size_t i = 0; i < unit->spare_events.size / sizeof *events; i++)
        driver->event_free(events[i]);
    for (size_t i = 0; i < GW_LENGTH(unit->streams); i++)
        if (unit->streams[i])
            driver->stream_free(unit->streams[i]);
    if (unit->staging.base && !unit->stuck)
        driver->free_pinned(unit->staging.base);
}

void gw_unit_close(gw_unit *unit, gw_rdma *rdma)
{
    const gw_driver *driver = unit->driver;
    void *before;
    if (rdma)
        gw_rdma_deregister(rdma, &unit->staging);
    if (unit->context && !driver->enter(unit->context, &before)) {
        unequip(unit);
        driver->leave(before);
    }
    if (unit->retained && driver->release && !unit->stuck)
        driver->release(unit->ordinal);
    gw_buf_free(&unit->spare_events);
    free(unit);
}

gw_status gw_unit_copy(gw_unit *unit, gw_direction direction, void *to, const void *from,
                       size_t bytes, gw_error *err)
{
    const gw_driver *driver = unit->driver;
    void *before, *stream = unit->streams[direction];
    int code = driver->enter(unit->context, &before);
    if (code)
        return gw_unit_failed(unit, "use the context", code, err);
    code = driver->copy(direction, to, from, bytes, stream);
    if (!code)
        code = driver->stream_wait(stream);
    driver->leave(before);
    return code ? gw_unit_failed(unit, "copy", code, err) : GW_OK;
}

/* ---- The direct path ---- */

const char *gw_unit_obstacle(const gw_unit *unit, const gw_settings *settings)
{
    if (settings->device_path == GW_DEVICE_STAGED)
        return "device_path=staged";
    if (settings->chunk_size <= GW_INLINE_BYTES)
        return "chunk_size is so small that every chunk travels inside a message";
    if (!unit->driver->extent && settings->device_path != GW_DEVICE_DIRECT)
        return "on this kind of device, the direct path takes device_path=direct and gw_register()";
    return unit->can.no_direct;
}

static gw_status try_dma_buf(gw_unit *unit, gw_rdma *rdma, gw_region *region, gw_error *err)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), offset = (uintptr_t)region->base % page;
    size_t bytes = (offset + region->bytes + page - 1) / page * page;
    int fd = -1;
    if (!unit->can.dma_buf)
        return gw_fail(err, GW_ERR_DEVICE, "the driver exports none");
    int code = unit->driver->export_dma_buf((char *)region->base - offset, bytes, &fd);
    if (code)
        return gw_fail(err, GW_ERR_DEVICE, "%s", unit->driver->explain(code).text);
    gw_status status = gw_rdma_register_device(rdma, region, fd, offset, err);
    close(fd);
    return status;
}

gw_path gw_unit_register(gw_unit *unit, gw_rdma *rdma, gw_region *region, gw_error *err)
{
    const gw_driver *driver = unit->driver;
    gw_error first;
    void *before;
    int code = driver->enter(unit->context, &before);
    if (code) {
        gw_unit_failed(unit, "use the context", code, err);
        return GW_PATH_STAGED;
    }
    if (driver->prepare_direct)
        driver->prepare_direct(region->base);
    gw_path path = !try_dma_buf(unit, rdma, region, &first)             ? GW_PATH_DMA_BUF
                   : !gw_rdma_register_device(rdma, region, -1, 0, err) ? GW_PATH_PEER_MEMORY
                                                                        : GW_PATH_STAGED;
    driver->leave(before);
    if (path == GW_PATH_STAGED)
        gw_error_set(err, GW_ERR_DEVICE, "no dma-buf (%s) and no peer memory (%s); %s", first.text,
                     err->text, driver->direct_needs);
    else
        gw_error_set(err, GW_OK, "%s%s", path == GW_PATH_DMA_BUF ? "" : "no dma-buf: ",
                     path == GW_PATH_DMA_BUF ? "" : first.text);
    return path;
}
