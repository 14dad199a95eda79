/*
 * Ordering requests after the program's streams. A request on device buffers waits here until the
 * work that was on its stream has ended, and until its gradient has been scanned if that takes a
 * copy. Later requests on its tensor wait behind it, and so does any that concerns the whole job.
 * For the event loop.
 */
#ifndef GW_CLIENT_DEVICE_ORDERING_H
#define GW_CLIENT_DEVICE_ORDERING_H

#include "client/device/paths.h"
#include "client/device/request.h"

/* A request's place in the order. */
typedef struct gw_ordered_op {
    gw_op *op;
    gw_device_request *on_device; /* NULL if its buffers are in host memory */
    uint64_t *mark; /* a word that its tensor keeps for this module; NULL if it has none */
    gw_link link;
} gw_ordered_op;

typedef struct gw_ordering {
    gw_device_pool *pool;
    gw_device_paths *paths;
    gw_link waiting; /* of gw_ordered_op, oldest first */
    uint64_t pass;   /* counts passes over that list; marks the tensors that this one has blocked */
    gw_task task;
} gw_ordering;
void gw_ordering_init(gw_ordering *ordering, gw_device_pool *pool, gw_device_paths *paths);

/* Submits the request to the trainer, at once if nothing waits here and it has no device buffer. */
void gw_ordering_submit(gw_ordering *ordering, gw_ordered_op *entry);

/* Makes the trainer leave if a stream has not finished within step_timeout. */
void gw_ordering_tick(gw_ordering *ordering);

#endif
