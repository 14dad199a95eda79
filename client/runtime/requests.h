/*
 * A gw_request: handing it to the event loop, and waiting for it. Functions that fail set
 * gw_last_error().
 */
#ifndef GW_CLIENT_RUNTIME_REQUESTS_H
#define GW_CLIENT_RUNTIME_REQUESTS_H

#include <semaphore.h>

#include "client/device/ordering.h"
#include "client/runtime/memory.h"

struct gw_request {
    gw_op op;
    gw_client *client;
    gw_tensor *tensor;    /* may be NULL; not to be used once the request has ended */
    gw_pinned *pinned[2]; /* the registered buffers that it has borrowed */
    gw_ordered_op ordered;
    gw_link link;
    gw_task task;
    sem_t ended;
    sem_t *snapshot_taken; /* GW_OP_SAVE: posted then, or at the end if that comes first */
};

/* Returns NULL if memory ran out. `tensor` may be NULL. */
gw_request *gw_request_new(gw_client *client, gw_op_kind kind, gw_tensor *tensor);

/*
 * Gives the request what gw_tensor_find_devices() made, which may be NULL. Its spans must be set
 * first.
 */
void gw_request_set_devices(gw_request *request, gw_device_request *on_device);

/*
 * Starts the request. Blocks until it ends if `out` is NULL, and otherwise hands it over. Takes
 * NULL from gw_request_new().
 */
gw_status gw_request_run(gw_request *request, gw_request **out);

/* Starts the request, and returns at once. */
void gw_request_post(gw_request *request);

/* Starts a brief request, and may run the event loop in this thread for a moment. */
void gw_request_run_inline(gw_request *request);

/*
 * Blocks until a started request has ended, and frees it. `number` may be NULL, or gets the op's.
 */
gw_status gw_request_end(gw_request *request, uint64_t *number);

/* Frees a request whose `ended` the caller has taken, and returns its status. */
gw_status gw_request_collect(gw_request *request);

/* Frees those that the program never waited for, at the client's end. */
void gw_requests_free(gw_client *client);

/*
 * Waits for a semaphore that the event loop posts. Interrupts the trainer if this thread's
 * gw_set_interrupt() check says so.
 */
void gw_client_await(gw_client *client, sem_t *semaphore);

#endif
