/* Serves /metrics, /healthz and /readyz for a server or a coordinator. */
#ifndef GW_TOOLS_METRICS_MONITOR_H
#define GW_TOOLS_METRICS_MONITOR_H

#include "server/runtime/server.h"

typedef struct gw_monitor gw_monitor;

/*
 * What a monitor reports on. It must outlive the monitor, which reads it only on the loop's thread.
 */
typedef struct gw_monitored {
    gw_loop *loop;
    const gw_settings *settings;
    const gw_logger *log;
    const gw_listener *listener; /* if `metrics` is only a port, its host is used */
    const gw_service *service;   /* may be stopped */
    const gw_server *server;     /* may be NULL */
} gw_monitored;

/* Starts serving. `*out` is NULL if the setting `metrics` is empty. */
gw_status gw_monitor_start(const gw_monitored *subject, gw_monitor **out, gw_error *err);

/* `monitor` may be NULL. */
void gw_monitor_stop(gw_monitor *monitor);

#endif
