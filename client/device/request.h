/*
 * The device's part in a request that has a buffer there. The caller's thread makes it: it chooses
 * each buffer's path and records an event on the tensor's stream. The event loop ends it, once no
 * copy can touch the buffers.
 */
#ifndef GW_CLIENT_DEVICE_REQUEST_H
#define GW_CLIENT_DEVICE_REQUEST_H

#include "client/device/registry.h"

typedef struct gw_device_request {
    gw_device_pool *pool;
    gw_op *op;                 /* NULL once that has ended */
    gw_device_buffer sides[2]; /* its `in` and `out` */
    gw_copier_job scan;        /* of the gradient; it counts in both `waits` and `copies` */
    unsigned waits;            /* the copier's jobs that must end before the request may begin */
    unsigned copies;           /* and those that must end before it may end */
    bool ending;               /* it waits only for those */
    gw_time since;             /* when it reached the event loop */
    gw_task *waited;           /* deferred to the loop at the end of each wait */
} gw_device_request;

/* ---- On the caller's thread ---- */

/* `*made` is NULL if both buffers are in host memory. */
gw_status gw_device_request_new(gw_device_pool *pool, void *stream, const void *in, const void *out,
                                size_t bytes, gw_device_request **made, gw_error *err);

/* Points the spans of `op` at the buffers. */
void gw_device_request_bind(gw_device_request *request, gw_op *op);

/* Frees one that will not be bound. Takes NULL. */
void gw_device_request_cancel(gw_device_request *request);

/*
 * A blocking memcpy() for a few bytes of the program's, which may be on a device: `from` under
 * GW_TO_HOST, and otherwise `to`. It follows the work on the stream.
 */
gw_status gw_device_copy_now(gw_device_pool *pool, void *stream, gw_direction direction, void *to,
                             const void *from, size_t bytes, gw_error *err);

/* ---- On the event loop ---- */

/*
 * For the `done` of the op. Returns false while a copy can touch its buffers, and `done` is then
 * called again later.
 */
bool gw_device_request_end(gw_device_request *request);
void gw_device_request_copy_ended(gw_device_request *request);

#endif
