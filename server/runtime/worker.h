/* A worker hosts one engine: it gives it a thread, memory, listeners and files. */
#ifndef GW_SERVER_RUNTIME_WORKER_H
#define GW_SERVER_RUNTIME_WORKER_H

#include "common/transport/listener.h"
#include "common/transport/rdma/rdma.h"
#include "server/optim/kernels.h"

typedef struct gw_worker gw_worker;

typedef struct gw_worker_config {
    const gw_settings *settings;
    const gw_logger *log;
    const gw_kernels *kernels;
    uint32_t server, index;
    gw_address coordinator; /* as this server reaches it */

    gw_rdma *rdma;           /* NULL if the server does not use rdma */
    const gw_error *no_rdma; /* why not; with GW_OK if that is to be expected */
    gw_engine_plan plan;     /* with rdma */

    /* What the engine has to tell the coordinator arrives here, on this loop. */
    gw_loop *home;
    void (*tell)(void *owner, const gw_msg *msg);
    void *owner;
} gw_worker_config;

/* Under transport=auto, a failure of rdma is no error: the worker tells TRANSPORT and uses tcp. */
gw_status gw_worker_start(const gw_worker_config *config, gw_worker **out, gw_error *err);

/* Takes NULL. */
void gw_worker_stop(gw_worker *worker);

/* These hand over to the worker's thread. False if memory ran out. */
bool gw_worker_control(gw_worker *worker, const gw_msg *msg);
bool gw_worker_admit(gw_worker *worker, const gw_conn_request *request);

#endif
