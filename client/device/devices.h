/* Buffers in device memory, as the rest of the client sees them. docs/devices.md has the design. */
#ifndef GW_CLIENT_DEVICE_DEVICES_H
#define GW_CLIENT_DEVICE_DEVICES_H

#include <gradwire.h>

#include "client/device/copier.h"

typedef struct gw_loans gw_loans;
typedef struct gw_registration gw_registration;

typedef struct gw_devices {
    /* Held across driver calls, so the event loop never takes it. */
    pthread_mutex_t lock;
    gw_link units;
    gw_copier copier; /* started with the first unit */

    _Atomic uint32_t rdma_lanes, other_lanes;
    const char *_Atomic other_transport;

    /* The event loop's. */
    gw_link lanes;
    gw_link gated; /* requests, in the order they were made */
    uint64_t reviews;
    gw_task reviewer;
    gw_error failure;
    gw_buf usages; /* which paths each device has had */
} gw_devices;

void gw_devices_init(gw_client *client);

/* After the lanes have closed, and before the loop is drained. Waits for every copy. */
void gw_devices_stop(gw_client *client);
void gw_devices_free(gw_client *client);

/* ---- On the caller's thread. These set gw_last_error(). ---- */

/* Looks at a request's buffers, and marks the tensor's stream. NULL if both are host memory. */
gw_status gw_loans_take(gw_tensor *tensor, const void *in, const void *out, size_t bytes,
                        gw_loans **taken);

/* One of these follows. Both take NULL. */
void gw_loans_give(gw_loans *loans, gw_request *request);
void gw_loans_cancel(gw_loans *loans);

/* A blocking memcpy() for a few bytes of the program's, which may be on a device. */
gw_status gw_copy_from_user(gw_tensor *tensor, void *to, const void *from, size_t bytes);
gw_status gw_copy_to_user(gw_tensor *tensor, void *to, const void *from, size_t bytes);

/* Sets `region->on_device` if it is. `*kept` may stay NULL, since staging needs no registration. */
gw_status gw_devices_register(gw_client *client, gw_region *region, gw_registration **kept);
void gw_devices_unregister(gw_client *client, gw_registration *kept);

/* ---- On the event loop, which calls no driver ---- */

/* Passes the request to the trainer once its stream, and the requests before it, allow. */
void gw_gate_submit(gw_request *request);

/* False while a copy can touch its buffers; the request's `done` is then called again. */
bool gw_loans_return(gw_request *request);

void gw_devices_tick(gw_client *client);

/* Puts staging between a lane and its transport. On failure closes it and returns NULL. */
gw_conn *gw_staging_wrap(gw_client *client, gw_conn *inner);

#endif
