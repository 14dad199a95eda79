/* The calls for registered memory. gradwire.h declares the public ones. */
#ifndef GW_CLIENT_API_MEMORY_H
#define GW_CLIENT_API_MEMORY_H

#include <gradwire.h>

/*
 * For the Python package, whose arrays may outlive the client: as gw_alloc(), but a buffer that is
 * not freed by then is left for gw_pages_unmap().
 */
gw_status gw_alloc_lasting(gw_client *client, size_t bytes, void **buffer);

#endif
