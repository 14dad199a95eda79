/*
 * The thread that makes the event loop's driver calls. Any such call can block behind another
 * thread's, and so behind a kernel. The loop has heartbeats to send, and therefore makes none.
 */
#ifndef GW_CLIENT_DEVICE_COPIER_H
#define GW_CLIENT_DEVICE_COPIER_H

#include "client/device/context.h"

typedef enum {
    GW_JOB_TO_HOST = GW_TO_HOST,
    GW_JOB_TO_DEVICE = GW_TO_DEVICE,
    GW_JOB_FLUSH, /* makes what a NIC has written visible to the device */
    GW_JOB_SCAN,  /* searches `from` for a NaN or infinity, copying it through `to` */
    GW_JOB_AWAIT  /* waits for an event that a caller's thread has recorded, and frees it */
} gw_copier_job_kind;

enum { GW_SCANNED_BYTES = 1 << 20 }; /* the size of a scan's `to` */

typedef struct gw_copier_job {
    gw_task done; /* runs on the loop, once the device no longer touches the buffers */
    gw_copier_job_kind kind;
    gw_device_context *device;
    void *to;
    const void *from;
    size_t bytes;
    gw_dtype dtype; /* of a scan */
    size_t found;   /* its result: an index, or the count of elements if all are finite */

    void *context, *stream, *event;
    pthread_t thread;       /* that recorded `event`: a stream's handle can differ by thread */
    _Atomic bool abandoned; /* ends a GW_JOB_AWAIT early */
    int code;               /* the driver's result */
} gw_copier_job;

typedef struct gw_copier {
    gw_loop *loop;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    gw_link queue;
    bool running, stopping;
} gw_copier;

gw_status gw_copier_start(gw_copier *copier, gw_loop *loop, gw_error *err);

/* Jobs start in order, and a device's copies in one direction also end in order. */
void gw_copier_add(gw_copier *copier, gw_copier_job *job);

/*
 * Returns when every job has been posted back to the loop. Does nothing if the thread never
 * started.
 */
void gw_copier_stop(gw_copier *copier);

#endif
