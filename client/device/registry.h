/*
 * Choosing the path of a device buffer. Device memory is registered with the NICs when it is first
 * used, a whole allocation at a time. A registration is found by the allocation's id and never by
 * its address alone, since the program may have freed it and got the address again.
 *
 * These call the driver, so they are not for the event loop.
 */
#ifndef GW_CLIENT_DEVICE_REGISTRY_H
#define GW_CLIENT_DEVICE_REGISTRY_H

#include "client/device/pool.h"

typedef struct gw_device_registration gw_device_registration;

/* One device buffer, and how its bytes travel. */
typedef struct gw_device_buffer {
    gw_region region;                     /* the buffer, with the keys of its registration */
    gw_device_context *device;            /* NULL for host memory */
    gw_device_registration *registration; /* may be NULL */
    gw_path path;
    char reason[GW_REASON_BYTES];      /* why it has no better path */
    struct gw_device_request *request; /* that it belongs to, if any */
    gw_copier_job wait;                /* for the caller's stream, if it has an event */
} gw_device_buffer;

/* The buffer that a request's span lies in, or NULL for host memory. */
static inline gw_device_buffer *gw_device_buffer_of(gw_span span)
{
    return gw_span_on_device(span) ? GW_OWNER(span.region, gw_device_buffer, region) : NULL;
}

/*
 * Fills in the rest of a buffer that has a region and a device. `promised` says that the program
 * has given it to gw_register(). Fails only under device_path=direct.
 */
gw_status gw_registry_choose(gw_device_pool *pool, gw_device_buffer *buffer, bool managed,
                             bool promised, gw_error *err);

/*
 * Lets go of the buffer's registration, which stays for later requests. Any thread may call this.
 */
void gw_registry_release(gw_device_buffer *buffer);

/*
 * For gw_register(). Sets `region->on_device` if it is. `*kept` may stay NULL, since the staged
 * path needs no registration.
 */
gw_status gw_registry_add(gw_device_pool *pool, gw_region *region, gw_device_registration **kept,
                          gw_error *err);
void gw_registry_remove(gw_device_pool *pool, gw_device_registration *kept);

/* Drops all the registrations of a context that is about to be closed. */
void gw_registry_clear(gw_device_pool *pool, gw_device_context *device);

#endif
