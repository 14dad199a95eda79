#include "client/device/pool.h"

#include "client/core/connections/leave.h"

void gw_device_pool_report(gw_device_pool *pool)
{
    if (pool->failure.status)
        gw_trainer_give_up(pool->env.trainer, &pool->failure);
}

static void on_failure(gw_task *task)
{
    gw_device_pool_report(GW_OWNER(task, gw_device_pool, reporter));
}

void gw_device_pool_fail(gw_device_pool *pool, const gw_error *why)
{
    if (!pool->failure.status && !gw_trainer_is_leaving(pool->env.trainer))
        pool->failure = *why;
    gw_loop_defer(pool->env.loop, &pool->reporter);
}

void gw_device_pool_init(gw_device_pool *pool, const gw_device_env *env)
{
    *pool = (gw_device_pool){.env = *env, .reporter.run = on_failure};
    pthread_mutex_init(&pool->lock, NULL);
    gw_list_init(&pool->contexts);
}

static gw_device_context *find_context(gw_device_pool *pool, const gw_place *place)
{
    GW_LIST_EACH (device, &pool->contexts, gw_device_context, link)
        if (device->driver == place->driver && device->ordinal == place->ordinal &&
            (place->context ? device->context == place->context : device->retained))
            return device;
    return NULL;
}

static gw_status add_context(gw_device_pool *pool, const gw_place *place,
                             gw_device_context **device, gw_error *err)
{

    if (!pool->copier.running && gw_copier_start(&pool->copier, pool->env.loop, err))
        return err->status;
    gw_status status = gw_device_open(place, pool->env.settings, pool->env.rdma, device, err);
    if (!status)
        gw_list_add(&pool->contexts, &(*device)->link);
    return status;
}

gw_status gw_device_pool_get(gw_device_pool *pool, const gw_place *place,
                             gw_device_context **device, gw_error *err)
{
    pthread_mutex_lock(&pool->lock);
    *device = find_context(pool, place);
    gw_status status = *device ? GW_OK : add_context(pool, place, device, err);
    pthread_mutex_unlock(&pool->lock);
    return status;
}
