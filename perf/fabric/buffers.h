/* A client's registered memory, on the host or on a GPU. */
#ifndef GW_PERF_FABRIC_BUFFERS_H
#define GW_PERF_FABRIC_BUFFERS_H

#include "perf/fabric/fabric.h"

typedef struct gw_buffers gw_buffers;

/* Room for what gw_traffic_bytes() asks at the largest size. */
gw_status gw_buffers_open(gw_client *client, const gw_fabric_options *options, gw_buffers **buffers,
                          gw_error *err);

/* Call it once the client has ended. Takes NULL. */
void gw_buffers_close(gw_buffers *b);

/* What requests are given. */
void *gw_buffers_at(const gw_buffers *buffers, size_t offset);

/* The same bytes for the processor: on a GPU, a copy that the next two keep up to date. */
void *gw_buffers_view(const gw_buffers *buffers, size_t offset);
gw_status gw_buffers_store(gw_buffers *b, size_t offset, size_t bytes, gw_error *err);
gw_status gw_buffers_load(gw_buffers *b, size_t offset, size_t bytes, gw_error *err);

#endif
