/*
 * The buffers from gw_alloc() and gw_register(). No other host memory is ever registered with a
 * NIC. Functions that fail set gw_last_error().
 */
#ifndef GW_CLIENT_RUNTIME_MEMORY_H
#define GW_CLIENT_RUNTIME_MEMORY_H

#include <gradwire.h>

#include "common/os/region.h"

typedef struct gw_pinned gw_pinned;

/* Registers `*buffer`, or if that is NULL allocates one. */
gw_status gw_memory_add(gw_client *client, void **buffer, size_t bytes);

/* `allocated` says which kind of buffer the caller means. Refuses one that requests still use. */
gw_status gw_memory_remove(gw_client *client, void *buffer, bool allocated);

/*
 * Makes gw_memory_free() leave an allocated buffer mapped, for its owner to pass to
 * gw_pages_unmap().
 */
void gw_memory_make_lasting(gw_client *client, const void *buffer);

/* Releases every buffer, at the client's end. */
void gw_memory_free(gw_client *client);

/*
 * Returns the span of a request's buffer, which has a region if the transport can use it in place.
 * If it starts in one of these buffers, sets `*borrowed`, which cannot be removed until it is
 * returned. These two need the client's lock.
 */
gw_span gw_memory_borrow(gw_client *client, const void *data, size_t bytes, gw_pinned **borrowed);

/* Takes NULL. */
void gw_memory_return(gw_pinned *borrowed);

#endif
