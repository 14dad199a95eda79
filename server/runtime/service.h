/* A coordinator on a real loop, with a real file system. */
#ifndef GW_SERVER_RUNTIME_SERVICE_H
#define GW_SERVER_RUNTIME_SERVICE_H

#include "common/proto/session.h"
#include "common/transport/listener.h"
#include "server/checkpoint/lock.h"
#include "server/coordinator/coordinator.h"
#include "server/metastore/metastore.h"
#include "server/runtime/site_list.h"

/* For a coordinator that can be replaced. */
typedef struct gw_leadership {
    gw_metastore *metastore; /* NULL unless the job has etcd or state_dir */
    uint64_t term;
    char address[GW_ADDRESS_BYTES], holder[GW_ADDRESS_BYTES];
    gw_coordinator *retired; /* until its storage operation has ended */
    bool initial, visited;
    bool served; /* something has been stored in this term */
    gw_time last_filled;
    gw_error trouble;
    gw_error end; /* why a process that is nothing but a coordinator should give up */
} gw_leadership;

typedef struct gw_service {
    gw_coordinator *coordinator; /* NULL while stopped, and while another process has the office */
    gw_job_outcome ending;       /* once it has been stopped */
    gw_coordinator_host host;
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

    /* The storage operation, which has a thread of its own so that heartbeats go on. */
    pthread_t thread;
    bool storing, pending; /* the thread has yet to be joined; the end has yet to be told */
    gw_task stored;
    const char *directory, *staging;
    const gw_manifest *manifest;
    uint64_t sought; /* the digest of a checkpoint to recall */
    uint64_t keep;
    gw_ckpt_lock lock;      /* on checkpoint_dir, while this process is the coordinator */
    gw_ckpt_lock save_lock; /* on any other directory, from a save's start to its end */
    char path[PATH_MAX];
    gw_error outcome;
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

void gw_service_admit(gw_service *service, const gw_conn_request *request);

/* With etcd every address must name its host, since the coordinator's is no fixed point. */
void gw_leadership_name_host(const gw_settings *settings, const gw_listener *listener,
                             gw_address *address);

/* ---- Between service.c and office.c ---- */

gw_status gw_service_begin_job(gw_service *service, gw_error *err);
gw_status gw_service_recover_job(gw_service *service, gw_bytes state, gw_error *err);

gw_status gw_leadership_found(gw_service *service, gw_error *err);
gw_status gw_leadership_stand_by(gw_service *service, gw_error *err);
void gw_leadership_review(gw_service *service);
void gw_leadership_redirect(const gw_service *service, gw_conn *conn);
void gw_leadership_close(gw_service *service);

#endif
