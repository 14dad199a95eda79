/*
 * Runs a coordinator on a real event loop, with a real file system. The coordinator is either
 * embedded in a server, or all that its process does.
 */
#ifndef GW_SERVER_RUNTIME_SERVICE_H
#define GW_SERVER_RUNTIME_SERVICE_H

#include "common/proto/session.h"
#include "common/transport/listener.h"
#include "server/coordinator/coordinator.h"
#include "server/runtime/leadership.h"
#include "server/runtime/site_list.h"
#include "server/runtime/storage.h"

typedef struct gw_service {
    gw_coordinator *coordinator; /* NULL while stopped, or while another process leads */
    gw_job_outcome ending;       /* set when the service is stopped */
    gw_storage storage;
    gw_settings *settings;
    gw_session *own; /* of the server in this process, if there is one */
    uint64_t process, job;
    gw_leadership leadership;
    gw_loop *loop;
    gw_logger log;
    char identity[160];
    gw_task ticker;
    struct stat site_list; /* as it was when last read */
    gw_time next_site_look;

} gw_service;

typedef struct gw_service_config {
    gw_loop *loop;
    gw_settings *settings; /* must outlive the service; its directories are made absolute */
    const char *role;      /* how members name the process */
    gw_session *own;
    gw_address address; /* of its listener, for other hosts */
} gw_service_config;

/* Starts a job, or recovers the one in state_dir. */
gw_status gw_service_start(gw_service *service, const gw_service_config *config, gw_error *err);

/* For a server that has been admitted to a job with etcd: takes over if the coordinator is lost. */
gw_status gw_service_stand_by(gw_service *service, const gw_service_config *config, gw_error *err);

/* Does nothing to a service that is stopped. */
void gw_service_stop(gw_service *service);

/* Hands a connection to the coordinator, points it to the process that has one, or refuses it. */
void gw_service_admit(gw_service *service, const gw_conn_request *request);

/* For leadership.c, at the start of a term: these make the coordinator, anew or from `state`. */
gw_status gw_service_begin_job(gw_service *service, gw_error *err);
gw_status gw_service_recover_job(gw_service *service, gw_bytes state, gw_error *err);

#endif
