/*
 * The device contexts that a client's buffers have been on, and what the modules above share in
 * using them.
 */
#ifndef GW_CLIENT_DEVICE_POOL_H
#define GW_CLIENT_DEVICE_POOL_H

#include "client/core/base/member.h"
#include "client/device/copier.h"

/* What the client lets device code use. */
typedef struct gw_device_env {
    const gw_settings *settings;
    const gw_logger *log;
    gw_loop *loop;
    gw_trainer *trainer;
    gw_rdma *rdma; /* may be NULL */
} gw_device_env;

typedef struct gw_device_pool {
    gw_device_env env;

    /*
     * Guards the contexts and their registrations. It stays locked across driver calls, so the
     * event loop never takes it.
     */
    pthread_mutex_t lock;
    gw_link contexts;
    gw_copier copier; /* started with the first context */

    /* The event loop counts the lanes, by whether their NIC could reach a device. */
    _Atomic uint32_t rdma_lanes, other_lanes;
    const char *_Atomic other_transport; /* the name of one of the latter, for messages */

    /* The event loop's. */
    gw_error failure;
    gw_task reporter;
} gw_device_pool;
void gw_device_pool_init(gw_device_pool *pool, const gw_device_env *env);

/* Finds the context of a buffer's place, or opens it. Not for the event loop. */
gw_status gw_device_pool_get(gw_device_pool *pool, const gw_place *place,
                             gw_device_context **device, gw_error *err);

/*
 * Makes the trainer leave the job, once the loop's present event is over. Part of a request cannot
 * be taken back, so it cannot merely fail.
 */
void gw_device_pool_fail(gw_device_pool *pool, const gw_error *why);

/* Makes it leave now, if there has been a failure. */
void gw_device_pool_report(gw_device_pool *pool);

#endif
