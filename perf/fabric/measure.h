/* Times messages of one size, together with the other clients. */
#ifndef GW_PERF_FABRIC_MEASURE_H
#define GW_PERF_FABRIC_MEASURE_H

#include "perf/fabric/traffic.h"

/* `*row` has perftest's keys, and is the same on every client. */
gw_status gw_fabric_measure(gw_client *client, gw_buffers *buffers,
                            const gw_fabric_options *options, uint64_t size, json_t **row,
                            gw_error *err);

#endif
