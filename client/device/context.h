/* A device context: what a client keeps for one of a driver's contexts on one GPU or NPU. */
#ifndef GW_CLIENT_DEVICE_CONTEXT_H
#define GW_CLIENT_DEVICE_CONTEXT_H

#include <stdlib.h>

#include "client/device/driver.h"
#include "common/transport/rdma/private.h"

/*
 * How a buffer's bytes get to the NIC. The first two are direct. A staged buffer is copied through
 * pinned host memory; see bounce.h.
 */
typedef enum { GW_PATH_DMA_BUF, GW_PATH_PEER_MEMORY, GW_PATH_STAGED, GW_PATH_COUNT } gw_path;

extern const char *const gw_path_names[GW_PATH_COUNT];

enum { GW_MAX_SLOTS = 256, GW_REASON_BYTES = 512 };

/* The free bounce buffers of one direction, each the size of a chunk. */
typedef struct gw_slots {
    void *free[GW_MAX_SLOTS];
    size_t count;
} gw_slots;

typedef struct gw_device_context {
    /* Fixed once it is open. */
    const gw_driver *driver;
    int ordinal;
    void *context; /* the driver's */
    bool retained; /* it is the device's default context, and this has a reference to it */
    char name[24]; /* "cuda:0" */
    gw_abilities can;
    void *streams[2]; /* for copies, by gw_direction */
    gw_region bounce; /* pinned host memory, divided into `slots` */

    /* Under the pool's lock. */
    gw_link link;
    gw_link registrations; /* the least recently used first */
    size_t registration_count;
    gw_time swept; /* when they were last checked for freed memory */

    /* The event loop's. */
    gw_slots slots[2]; /* by gw_direction */
    gw_link starved;   /* outgoing chunks that wait for a slot */
    size_t orphans;    /* running copies to the device whose lane has closed */

    /* The copier's. */
    gw_buf spare_events;
    bool stuck; /* work that a request gave up on may still be running */
} gw_device_context;

/* `rdma` may be NULL. */
gw_status gw_device_open(const gw_place *place, const gw_settings *settings, gw_rdma *rdma,
                         gw_device_context **out, gw_error *err);
void gw_device_close(gw_device_context *device, gw_rdma *rdma);

/* Makes an error of the driver's code: "cannot `what` on cuda:0: ...". */
gw_status gw_device_failed(const gw_device_context *device, const char *what, int code,
                           gw_error *err);

/* Blocks until the copy has ended. */
gw_status gw_device_copy(gw_device_context *device, gw_direction direction, void *to,
                         const void *from, size_t bytes, gw_error *err);

/* Why these settings keep every buffer on the device off the direct paths, or NULL. */
const char *gw_device_obstacle(const gw_device_context *device, const gw_settings *settings);

/*
 * Registers device memory with the NICs, by dma-buf or else as peer memory. `err` says why it got
 * no better path.
 */
gw_path gw_device_register(gw_device_context *device, gw_rdma *rdma, gw_region *region,
                           gw_error *err);

#endif
