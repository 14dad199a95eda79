#include "client/runtime/memory.h"

#include <stdlib.h>

#include "client/device/registry.h"
#include "client/runtime/client.h"
#include "client/runtime/errors.h"
#include "common/os/region_set.h"

struct gw_pinned {
    gw_region region;
    gw_device_registration *on_device; /* may be NULL */
    size_t users;                      /* requests; under the client's lock */
    bool allocated, lasting;
};

/* The buffer that has the address, or else the next above it. */
static gw_pinned *pinned_from(const gw_client *client, const void *address)
{
    gw_region *region = gw_regions_from(&client->pinned, address);
    return region ? GW_OWNER(region, gw_pinned, region) : NULL;
}

gw_span gw_memory_borrow(gw_client *client, const void *data, size_t bytes, gw_pinned **borrowed)
{
    gw_pinned *pinned = data ? pinned_from(client, data) : NULL;
    uintptr_t offset = pinned ? (uintptr_t)data - (uintptr_t)pinned->region.base : 0;
    if (!pinned || offset >= pinned->region.bytes)
        return (gw_span){(void *)data, NULL};
    pinned->users++;
    *borrowed = pinned;
    /* A device buffer gets its region from gw_device_request_bind(). */
    bool usable = bytes <= pinned->region.bytes - offset && !pinned->region.on_device;
    return (gw_span){(void *)data, usable ? &pinned->region : NULL};
}

void gw_memory_return(gw_pinned *borrowed)
{
    if (borrowed)
        borrowed->users--;
}

static void release(gw_client *client, gw_pinned *pinned)
{
    if (pinned->on_device)
        gw_registry_remove(&client->devices.pool, pinned->on_device);
    if (client->rdma)
        gw_rdma_deregister(client->rdma, &pinned->region);
    if (pinned->lasting)
        gw_shared_forget(client->shared, &pinned->region);
    else if (pinned->allocated)
        gw_shared_unmap(client->shared, &pinned->region);
    free(pinned);
}

/*
 * A buffer that cannot be registered still works, by copies. That is an error only under
 * transport=rdma.
 */
static gw_status pin(gw_client *client, gw_pinned *pinned)
{
    gw_region *region = &pinned->region;
    gw_error err;
    if (!pinned->allocated &&
        gw_registry_add(&client->devices.pool, region, &pinned->on_device, &err))
        return gw_raise(&err);
    if (region->on_device)
        return GW_OK;
    if (!client->rdma || !gw_rdma_register(client->rdma, region, GW_ACCESS_USER, &err))
        return GW_OK;
    if (client->settings.net.transport == GW_TRANSPORT_RDMA && err.status != GW_ERR_SYSTEM)
        return gw_raise(&err);
    if (!atomic_exchange(&client->warned_of_bouncing, true))
        gw_log(&client->log, GW_LOG_WARNING, "buffers will be copied through the bounce ring: %s",
               err.text);
    return GW_OK;
}

static gw_status insert(gw_client *client, gw_pinned *pinned)
{
    gw_region *region = &pinned->region;
    const gw_pinned *next = pinned_from(client, region->base);
    if (next && (uintptr_t)next->region.base < (uintptr_t)region->base + region->bytes)
        return gw_refuse(
            GW_ERR_INVALID,
            "the buffer overlaps one that is already registered; gw_unregister() that first");
    return gw_regions_add(&client->pinned, region) ? GW_OK
                                                   : gw_refuse(GW_ERR_LIMIT, "out of memory");
}

gw_status gw_memory_add(gw_client *client, void **buffer, size_t bytes)
{
    gw_pinned *pinned = malloc(sizeof *pinned);
    if (!pinned)
        return gw_refuse(GW_ERR_LIMIT, "out of memory");
    *pinned = (gw_pinned){.region = {.base = *buffer, .bytes = bytes}, .allocated = !*buffer};
    if (pinned->allocated)
        gw_shared_map(client->trainer.has_shm ? client->shared : NULL, &pinned->region);
    void *base = pinned->region.base;
    gw_status status = base ? pin(client, pinned)
                            : gw_refuse(GW_ERR_LIMIT, "out of memory for a buffer of %s",
                                        gw_size_text(bytes).text);
    if (!status) {
        pthread_mutex_lock(&client->lock);
        status = insert(client, pinned);
        pthread_mutex_unlock(&client->lock);
    }
    if (status)
        release(client, pinned);
    else
        *buffer = base;
    return status;
}

gw_status gw_memory_remove(gw_client *client, void *buffer, bool allocated)
{
    gw_status status = GW_OK;
    pthread_mutex_lock(&client->lock);
    gw_pinned *pinned = pinned_from(client, buffer);
    bool found = pinned && pinned->region.base == buffer && pinned->allocated == allocated;
    if (!found) {
        status = gw_refuse(GW_ERR_INVALID, "%p is not a buffer from %s", buffer,
                           allocated ? "gw_alloc()" : "gw_register()");
    } else if (pinned->users) {
        status = gw_refuse(GW_ERR_BUSY, "requests still use the buffer; gw_wait() for them first");
    } else {
        gw_regions_remove(&client->pinned, &pinned->region);
    }
    pthread_mutex_unlock(&client->lock);
    if (found && !status) {
        pinned->lasting = false;
        release(client, pinned);
    }
    return status;
}

void gw_memory_make_lasting(gw_client *client, const void *buffer)
{
    pthread_mutex_lock(&client->lock);
    pinned_from(client, buffer)->lasting = true;
    pthread_mutex_unlock(&client->lock);
}

void gw_memory_free(gw_client *client)
{
    for (gw_region *region; (region = gw_regions_pop(&client->pinned));)
        release(client, GW_OWNER(region, gw_pinned, region));
    gw_buf_free(&client->pinned);
}
