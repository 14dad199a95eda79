/* A coordinator with a listener of its own, as `gradwire coordinator` and `gradwire run` host it.
 */
#ifndef GW_TOOLS_COORDINATOR_H
#define GW_TOOLS_COORDINATOR_H

#include "server/runtime/service.h"
#include "tools/metrics/monitor.h"

typedef struct gw_standalone {
    gw_listener listener;
    gw_service service;
    gw_monitor *monitor;
} gw_standalone;

gw_status gw_standalone_start(gw_standalone *standalone, gw_loop *loop, gw_settings *settings,
                              const char *role, gw_error *err);
void gw_standalone_stop(gw_standalone *standalone, gw_job_outcome *outcome);

#endif
