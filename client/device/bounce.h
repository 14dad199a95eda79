/*
 * Bounce copies: the staged path of device buffers. This is a connection that stands between a lane
 * and its transport. Host payloads pass through it, and so do those that the NIC can reach on a
 * device. The rest stop in host memory, a chunk at a time, so that one is copied while others are
 * on the network. For the event loop.
 */
#ifndef GW_CLIENT_DEVICE_BOUNCE_H
#define GW_CLIENT_DEVICE_BOUNCE_H

#include "client/device/paths.h"

typedef struct gw_bounce {
    gw_device_pool *pool;
    gw_device_paths *paths;
    gw_link lanes;
} gw_bounce;
void gw_bounce_init(gw_bounce *bounce, gw_device_pool *pool, gw_device_paths *paths);

/*
 * Returns a connection that takes the place of `inner`. If memory runs out, closes that and returns
 * NULL.
 */
gw_conn *gw_bounce_wrap(gw_bounce *bounce, gw_conn *inner);

/*
 * Passes each transport's `activity` on. A lane that this has paused counts as active, so that it
 * is not redialled.
 */
void gw_bounce_tick(gw_bounce *bounce);

#endif
