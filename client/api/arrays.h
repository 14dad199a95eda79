/*
 * Stored arrays, which the servers keep with no optimizer and no steps. These calls are the Python
 * package's, and no part of the public interface. Any one rank may make any of them at any time.
 * Each blocks, and sets gw_last_error() if it fails.
 */
#ifndef GW_CLIENT_API_ARRAYS_H
#define GW_CLIENT_API_ARRAYS_H

#include <gradwire.h>

#include "common/config/spec.h"

/* Host or device memory. `stream` is for the latter, as in gw_set_stream(). */
typedef struct gw_array_buffer {
    void *data;
    size_t bytes;
    void *stream;
} gw_array_buffer;

/*
 * Uses the name, type and shape of `array`. A reader gets all of the old bytes or all of the new.
 */
gw_status gw_array_put(gw_client *client, const gw_spec *array, gw_array_buffer from);

/*
 * These two fill in the type and shape of the array that is named, which may also be a declared or
 * restored tensor, or an alias. They give GW_ERR_NO_VALUES if the job has no such name.
 */
gw_status gw_array_describe(gw_client *client, gw_spec *array);
gw_status gw_array_get(gw_client *client, gw_spec *array, gw_array_buffer to);
gw_status gw_array_alias(gw_client *client, const char *name, const char *target);

/* A name that the job does not have is no error. */
gw_status gw_array_remove(gw_client *client, const char *name);

/* Offers the values of the array whose name the tensor is taking over, as its initial values. */
gw_status gw_array_adopt(gw_tensor *tensor);

#endif
