/*
 * A server process: a member of the job that starts the engines and passes messages between them
 * and the coordinator, which it may also host.
 */
#ifndef GW_SERVER_RUNTIME_SERVER_H
#define GW_SERVER_RUNTIME_SERVER_H

#include "common/proto/session.h"
#include "common/transport/dial.h"
#include "server/runtime/service.h"
#include "server/runtime/worker.h"

typedef struct gw_server {
    gw_settings settings;
    gw_logger log;
    gw_loop *loop;
    gw_listener listener;
    gw_net_dialer dialer;
    gw_session session;
    gw_task ticker;
    const gw_kernels *kernels;
    gw_rdma *rdma;
    gw_error no_rdma;
    gw_worker *workers[GW_MAX_ENGINES];
    gw_report reports[GW_MAX_ENGINES]; /* each engine's last, in no order and without its lists */
    bool serving;
    unsigned signals;         /* how many have asked the server to stop */
    bool coordinator_exposed; /* the coordinator listens beyond loopback */
    gw_error outcome;         /* once the session has ended */

    gw_settings coordinator_settings;
    gw_service service;
} gw_server;

/*
 * Hosts the coordinator if the settings name none. The loop is stopped when the job has ended.
 * gw_server_destroy() must follow, after a failure too.
 */
gw_status gw_server_start(gw_server *server, gw_loop *loop, const gw_settings *settings,
                          gw_error *err);
void gw_server_destroy(gw_server *server);

/* Ends the job because of a signal, after a checkpoint if it has a checkpoint_dir. */
void gw_server_stop(gw_server *server, const char *signal_name);

#endif
