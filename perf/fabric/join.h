/* A client's way into the server's job. */
#ifndef GW_PERF_FABRIC_JOIN_H
#define GW_PERF_FABRIC_JOIN_H

#include "perf/fabric/fabric.h"

/* Completes `job`, and connects with a free rank unless it names one. */
gw_status gw_fabric_join(const gw_fabric_options *options, gw_settings *job, gw_client **client,
                         gw_error *err);

#endif
