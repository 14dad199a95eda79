/* A client's registered memory, on the host or on a GPU. */
#ifndef GW_PERF_FABRIC_BUFFERS_H
#define GW_PERF_FABRIC_BUFFERS_H

#include "perf/fabric/options.h"

typedef struct gw_buffers gw_buffers;

/* Allocates the gw_traffic_bytes() of the largest size. gw_buffers_close() must follow. */
gw_status gw_buffers_open(gw_client *client, const gw_fabric_options *options, gw_buffers **buffers,
                          gw_error *err);

/* Call it once the client has ended. Takes NULL. */
void gw_buffers_close(gw_buffers *b);

/* The address to pass to gw_push() and gw_pull(), which may be on the GPU. */
void *gw_buffers_at(const gw_buffers *buffers, size_t offset);

/*
 * The address at which the CPU reads and writes the same bytes. With a GPU it is a host copy, which
 * gw_buffers_store() sends to the GPU and gw_buffers_load() fetches from it.
 */
void *gw_buffers_view(const gw_buffers *buffers, size_t offset);
gw_status gw_buffers_store(gw_buffers *b, size_t offset, size_t bytes, gw_error *err);
gw_status gw_buffers_load(gw_buffers *b, size_t offset, size_t bytes, gw_error *err);

#endif
