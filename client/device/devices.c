#include "client/device/devices.h"

void gw_devices_init(gw_devices *devices, const gw_device_env *env)
{
    gw_device_pool_init(&devices->pool, env);
    devices->paths = (gw_device_paths){.env = &devices->pool.env};
    gw_ordering_init(&devices->ordering, &devices->pool, &devices->paths);
    gw_bounce_init(&devices->bounce, &devices->pool, &devices->paths);
}

void gw_devices_tick(gw_devices *devices)
{
    gw_bounce_tick(&devices->bounce);
    gw_ordering_tick(&devices->ordering);
}

void gw_devices_stop(gw_devices *devices)
{
    gw_ordering_tick(&devices->ordering);
    gw_copier_stop(&devices->pool.copier);
}

void gw_devices_free(gw_devices *devices)
{
    gw_device_pool *pool = &devices->pool;
    for (gw_link *link; (link = gw_list_pop(&pool->contexts));) {
        gw_device_context *device = GW_OWNER(link, gw_device_context, link);
        gw_registry_clear(pool, device);
        gw_device_close(device, pool->env.rdma);
    }
    gw_buf_free(&devices->paths.usages);
    pthread_mutex_destroy(&pool->lock);
}
