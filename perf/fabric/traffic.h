/*
 * Sends a client's messages of one size. A tensor runs one request at a time, so each message in
 * flight has a tensor of its own.
 */
#ifndef GW_PERF_FABRIC_TRAFFIC_H
#define GW_PERF_FABRIC_TRAFFIC_H

#include "perf/fabric/buffers.h"
#include "perf/fabric/statistics.h"

typedef struct gw_traffic {
    gw_client *client;
    gw_buffers *buffers;
    const gw_fabric_options *options;
    uint64_t size;
    gw_error *err;
    uint64_t depth;
    struct gw_traffic_slot *slots;
} gw_traffic;

/* The messages in flight: -t, or fewer if they would take too much of the server's memory. */
uint64_t gw_traffic_depth(const gw_fabric_options *options, uint64_t size);

/* The room that a client's buffers need for this size and every smaller one. */
uint64_t gw_traffic_bytes(const gw_fabric_options *options, uint64_t size);

/* Declares the tensors. Needs the fields up to `err` set. gw_traffic_free() must always follow. */
gw_status gw_traffic_open(gw_traffic *traffic);

/* Sends `count` messages and waits for them. `flights` may be NULL. */
gw_status gw_traffic_run(gw_traffic *traffic, uint64_t count, gw_flight *flights);

/* With --verify, checks what the pushes added up to. Then drops the tensors. */
gw_status gw_traffic_finish(gw_traffic *traffic);

void gw_traffic_free(gw_traffic *traffic);

#endif
