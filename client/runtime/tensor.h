/*
 * A gw_tensor: the trainer's handle, and what the program's threads keep beside it. Functions that
 * fail set gw_last_error().
 */
#ifndef GW_CLIENT_RUNTIME_TENSOR_H
#define GW_CLIENT_RUNTIME_TENSOR_H

#include <gradwire.h>

#include "client/device/request.h"

struct gw_tensor {
    gw_handle handle;
    gw_client *client;
    void *_Atomic stream;   /* from gw_set_stream() */
    uint64_t ordering_mark; /* the event loop's; see gw_ordered_op */

    /* Under the client's lock. */
    gw_link link;
    size_t users;       /* unfinished requests */
    gw_options options; /* as declared, and then changed by gw_set() */
    gw_row_set tuned;   /* the settings that gw_set() has named */
    gw_hyper base;      /* a copy of the handle's, as of the end of the last request */
};

/*
 * Makes a tensor that is yet to be declared, with a copy of the name. Returns NULL if memory ran
 * out.
 */
gw_tensor *gw_tensor_new(gw_client *client, const gw_spec *spec);
void gw_tensor_free(gw_tensor *tensor);

/* As gw_device_request_new(), on the tensor's stream. */
gw_status gw_tensor_find_devices(gw_tensor *tensor, const void *in, const void *out, size_t bytes,
                                 gw_device_request **found);

/* As gw_device_copy_now(), on the tensor's stream. */
gw_status gw_copy_from_user(gw_tensor *tensor, void *to, const void *from, size_t bytes);
gw_status gw_copy_to_user(gw_tensor *tensor, void *to, const void *from, size_t bytes);

#endif
