/* /metrics, /healthz and /readyz of one process. */
#ifndef GW_TOOLS_METRICS_MONITOR_H
#define GW_TOOLS_METRICS_MONITOR_H

#include "server/runtime/server.h"

typedef struct gw_monitor gw_monitor;

/* These outlive the monitor, which touches them only on the loop's thread. */
typedef struct gw_monitored {
    gw_loop *loop;
    const gw_settings *settings;
    const gw_logger *log;
    const gw_listener *listener; /* a port alone is served at its address */
    const gw_service *service;   /* may be stopped */
    const gw_server *server;     /* may be NULL */
} gw_monitored;

/* Gives NULL unless the settings ask for metrics. */
gw_status gw_monitor_start(const gw_monitored *subject, gw_monitor **out, gw_error *err);

/* Takes NULL. */
void gw_monitor_stop(gw_monitor *monitor);

#endif
