/* Finding the vendors' libraries that a process has loaded, and asking them where a buffer is. */
#ifndef GW_CLIENT_DEVICE_LOADER_H
#define GW_CLIENT_DEVICE_LOADER_H

#include "client/device/driver.h"

/*
 * Asks only the drivers that the program has loaded itself. `place->driver` is NULL for host
 * memory.
 */
gw_status gw_locate(const void *address, gw_place *place, gw_error *err);

/*
 * Loads the driver's library, for `gradwire doctor` and `gradwire perf`. `*present` tells a host
 * with no such driver from one where it is unusable.
 */
gw_status gw_driver_load(const gw_driver *driver, bool *present, gw_error *err);

#endif
