/*
 * A coordinator that runs apart from any server, with a listener and metrics of its own. `gradwire
 * coordinator` and `gradwire run` each host one.
 */
#ifndef GW_TOOLS_LAUNCHER_STANDALONE_H
#define GW_TOOLS_LAUNCHER_STANDALONE_H

#include "server/runtime/service.h"
#include "tools/metrics/monitor.h"

typedef struct gw_standalone {
    gw_listener listener;
    gw_service service;
    gw_monitor *monitor;
} gw_standalone;

/* `role` names the hosting command in messages to members, and may be empty. */
gw_status gw_standalone_start(gw_standalone *standalone, gw_loop *loop, gw_settings *settings,
                              const char *role, gw_error *err);

/* Also gives how the job ended. */
void gw_standalone_stop(gw_standalone *standalone, gw_job_outcome *outcome);

#endif
