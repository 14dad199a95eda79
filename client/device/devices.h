/* Buffers in device memory, as the rest of the client sees them. docs/devices.md is the manual. */
#ifndef GW_CLIENT_DEVICE_DEVICES_H
#define GW_CLIENT_DEVICE_DEVICES_H

#include "client/device/bounce.h"
#include "client/device/ordering.h"

typedef struct gw_devices {
    gw_device_pool pool;
    gw_device_paths paths;
    gw_ordering ordering;
    gw_bounce bounce;
} gw_devices;
void gw_devices_init(gw_devices *devices, const gw_device_env *env);
void gw_devices_tick(gw_devices *devices);

/* Waits for every copy. For after the lanes have closed, and before the loop is drained. */
void gw_devices_stop(gw_devices *devices);
void gw_devices_free(gw_devices *devices);

#endif
