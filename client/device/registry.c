#include "client/device/registry.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/device/loader.h"

enum { MAX_REGISTRATIONS = 1024 };

/* Device memory that the NICs have been given, or have refused. */
struct gw_device_registration {
    gw_link link;
    gw_device_context *device;
    gw_extent extent;
    gw_region region;
    gw_path path;
    _Atomic size_t users;
    char reason[GW_REASON_BYTES];
};

static int measure(const gw_device_context *device, const void *address, size_t bytes,
                   gw_extent *extent)
{
    void *before;
    int code = device->driver->enter(device->context, &before);
    if (code)
        return code;
    code = device->driver->extent(address, bytes, extent);
    device->driver->leave(before);
    return code;
}

static void drop(gw_device_pool *pool, gw_device_registration *registration)
{
    gw_rdma_deregister(pool->env.rdma, &registration->region);
    gw_list_remove(&registration->link);
    registration->device->registration_count--;
    free(registration);
}

void gw_registry_clear(gw_device_pool *pool, gw_device_context *device)
{
    for (gw_link *link; (link = gw_list_pop(&device->registrations));)
        drop(pool, GW_OWNER(link, gw_device_registration, link));
}

/* Whether lanes have come to use a NIC that the registration is not with. */
static bool outgrown(gw_device_pool *pool, const gw_device_registration *registration)
{
    return registration->path != GW_PATH_STAGED &&
           !gw_rdma_covers(pool->env.rdma, &registration->region);
}

/* Whether the allocation has been freed since it was registered. */
static bool stale(const gw_device_registration *registration)
{
    const gw_extent *then = &registration->extent;
    gw_extent now;
    return measure(registration->device, then->base, then->bytes, &now) || now.id != then->id;
}

/*
 * Drops the unused registrations that are stale, outgrown or too many. One can keep freed memory
 * from the device.
 */
static void sweep(gw_device_pool *pool, gw_device_context *device)
{
    gw_link all;
    device->swept = gw_clock();
    gw_list_take(&all, &device->registrations);
    for (gw_link *link; (link = gw_list_pop(&all));) {
        gw_device_registration *it = GW_OWNER(link, gw_device_registration, link);
        bool crowded = device->registration_count >= MAX_REGISTRATIONS;
        if (!it->users && (crowded || outgrown(pool, it) || stale(it)))
            drop(pool, it);
        else
            gw_list_add(&device->registrations, link);
    }
}

static gw_device_registration *find(gw_device_pool *pool, gw_device_context *device,
                                    const gw_region *range, uint64_t id)
{
    GW_LIST_EACH (registration, &device->registrations, gw_device_registration, link) {
        const gw_region *region = &registration->region;
        size_t offset = (uintptr_t)range->base - (uintptr_t)region->base;
        if (registration->extent.id == id && offset < region->bytes &&
            range->bytes <= region->bytes - offset && !(id && outgrown(pool, registration)))
            return registration;
    }
    return NULL;
}

/*
 * Registers the whole allocation, or only the buffer if that is too large for the window through
 * which a NIC sees the device.
 */
static gw_device_registration *add(gw_device_pool *pool, gw_device_context *device,
                                   const gw_region *range, const gw_extent *extent)
{
    gw_device_registration *fresh = malloc(sizeof *fresh);
    gw_error err;
    if (!fresh)
        return NULL;
    *fresh = (gw_device_registration){.device = device,
                                      .extent = *extent,
                                      .region = {.base = extent->base, .bytes = extent->bytes}};
    fresh->path = gw_device_register(device, pool->env.rdma, &fresh->region, &err);
    if (fresh->path == GW_PATH_STAGED && range->bytes < extent->bytes) {
        fresh->region = (gw_region){.base = range->base, .bytes = range->bytes};
        fresh->path = gw_device_register(device, pool->env.rdma, &fresh->region, &err);
    }
    snprintf(fresh->reason, sizeof fresh->reason, "%s", err.text);
    device->registration_count++;
    return fresh;
}

/*
 * If the driver has no ids for allocations, only the promise made to gw_register() keeps a
 * registration valid.
 */
static gw_device_registration *obtain(gw_device_pool *pool, gw_device_buffer *buffer, bool promised)
{
    gw_device_context *device = buffer->device;
    const gw_region *range = &buffer->region;
    gw_extent extent = {range->base, range->bytes, 0};
    bool has_ids = device->driver->extent;
    int code = has_ids ? measure(device, range->base, range->bytes, &extent) : 0;
    if (code) {
        gw_append(buffer->reason, sizeof buffer->reason,
                  "the driver cannot identify the buffer's allocation: %s",
                  device->driver->explain(code).text);
        return NULL;
    }
    if (has_ids && gw_clock() - device->swept > GW_SECOND)
        sweep(pool, device);
    gw_device_registration *found = find(pool, device, range, extent.id);
    if (!found && has_ids)
        sweep(pool, device);
    if (!found && (has_ids || promised))
        found = add(pool, device, range, &extent);
    if (!found)
        gw_append(buffer->reason, sizeof buffer->reason, "%s",
                  has_ids || promised ? "out of memory"
                                      : "the buffer was not given to gw_register()");
    return found;
}

static void borrow(gw_device_pool *pool, gw_device_buffer *buffer, bool promised)
{
    pthread_mutex_lock(&pool->lock);
    gw_device_registration *found = buffer->registration = obtain(pool, buffer, promised);
    if (found) {
        found->users++;
        gw_list_remove(&found->link);
        gw_list_add(&buffer->device->registrations, &found->link);
        buffer->path = found->path;
        memcpy(buffer->region.keys, found->region.keys, sizeof buffer->region.keys);
        memcpy(buffer->reason, found->reason, sizeof buffer->reason);
    }
    pthread_mutex_unlock(&pool->lock);
}

gw_status gw_registry_choose(gw_device_pool *pool, gw_device_buffer *buffer, bool managed,
                             bool promised, gw_error *err)
{

    bool forced = pool->env.settings->device_path == GW_DEVICE_DIRECT;
    const char *obstacle = gw_device_obstacle(buffer->device, pool->env.settings);
    buffer->path = GW_PATH_STAGED;
    if (obstacle || managed)
        gw_append(buffer->reason, sizeof buffer->reason, "%s",
                  obstacle ? obstacle : "managed memory can migrate");
    else if (!pool->env.rdma || (pool->other_lanes && (forced || !pool->rdma_lanes)))
        gw_append(buffer->reason, sizeof buffer->reason, "the transport is %s",
                  pool->other_transport);
    else
        borrow(pool, buffer, promised);
    if (buffer->path != GW_PATH_STAGED || !forced)
        return GW_OK;
    return gw_fail(err, GW_ERR_DEVICE,
                   "device_path=direct does not work on %s: %s; device_path=auto would stage",
                   buffer->device->name, buffer->reason);
}

void gw_registry_release(gw_device_buffer *buffer)
{
    if (buffer->registration)
        buffer->registration->users--;
}

gw_status gw_registry_add(gw_device_pool *pool, gw_region *region, gw_device_registration **kept,
                          gw_error *err)
{
    gw_device_buffer buffer = {.region = *region};
    gw_place place;
    if (gw_locate(region->base, &place, err))
        return err->status;
    region->on_device = place.driver;
    if (!place.driver)
        return GW_OK;
    gw_status status = gw_device_pool_get(pool, &place, &buffer.device, err);
    if (!status)
        status = gw_registry_choose(pool, &buffer, place.managed, true, err);
    *kept = buffer.registration;
    return status;
}

void gw_registry_remove(gw_device_pool *pool, gw_device_registration *kept)
{
    pthread_mutex_lock(&pool->lock);
    if (!--kept->users)
        drop(pool, kept);
    pthread_mutex_unlock(&pool->lock);
}
