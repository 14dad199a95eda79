/*
 * Reporting which paths each device's buffers have taken, in the log and to the coordinator. For
 * the event loop.
 */
#ifndef GW_CLIENT_DEVICE_PATHS_H
#define GW_CLIENT_DEVICE_PATHS_H

#include "client/device/pool.h"

typedef struct gw_device_paths {
    const gw_device_env *env;
    gw_buf usages; /* one for each device */
} gw_device_paths;

/*
 * Reports the path, unless the device has had it before. The reason that is kept is that of its
 * slowest path.
 */
void gw_paths_note(gw_device_paths *paths, const gw_device_context *device, gw_path path,
                   const char *reason);

#endif
