/* What a client keeps for one context of one device. */
#ifndef GW_CLIENT_DEVICE_UNIT_H
#define GW_CLIENT_DEVICE_UNIT_H

#include "client/device/driver.h"
#include "common/transport/rdma/rdma.h"

typedef enum { GW_PATH_DMA_BUF, GW_PATH_PEER_MEMORY, GW_PATH_STAGED, GW_PATH_COUNT } gw_path;

extern const char *const gw_path_names[GW_PATH_COUNT];

enum { GW_MAX_SLOTS = 256, GW_REASON_BYTES = 512 };

/* Pinned buffers of one chunk each. */
typedef struct gw_slots {
    void *free[GW_MAX_SLOTS];
    size_t count;
} gw_slots;

typedef struct gw_unit {
    /* Fixed once it is open. */
    const gw_driver *driver;
    int ordinal;
    void *context;
    bool retained;
    char name[24]; /* "cuda:0" */
    gw_abilities can;
    void *streams[2]; /* by gw_direction */
    gw_region staging;

    /* Under the devices' lock. */
    gw_link link, registrations;
    size_t registration_count;
    gw_time swept;

    /* The event loop's. */
    gw_slots slots[2]; /* by gw_direction */
    gw_link starved;   /* payloads that wait for a slot to leave through */
    size_t orphans;    /* copies to the device whose lane has closed */

    /* The copier's. */
    gw_buf spare_events;
    bool stuck; /* work that a request gave up on may still be running */
} gw_unit;

/* `rdma` may be NULL. */
gw_status gw_unit_open(const gw_place *place, const gw_settings *settings, gw_rdma *rdma,
                       gw_unit **out, gw_error *err);
void gw_unit_close(gw_unit *unit, gw_rdma *rdma);

/* "cuda:0: cannot `what`: ..." */
gw_status gw_unit_failed(const gw_unit *unit, const char *what, int code, gw_error *err);

/* Blocks until the copy has ended. */
gw_status gw_unit_copy(gw_unit *unit, gw_direction direction, void *to, const void *from,
                       size_t bytes, gw_error *err);

/* Why these settings keep every buffer of the unit off the direct path, or NULL. */
const char *gw_unit_obstacle(const gw_unit *unit, const gw_settings *settings);

/* Tries dma-buf, then peer memory. `err` says why it got no better path. */
gw_path gw_unit_register(gw_unit *unit, gw_rdma *rdma, gw_region *region, gw_error *err);

#endif
