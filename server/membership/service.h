/* A coordinator on a real loop, with a real file system. */
#ifndef GW_SERVER_MEMBERSHIP_SERVICE_H
#define GW_SERVER_MEMBERSHIP_SERVICE_H

#include "common/transport/door.h"
#include "server/membership/coordinator.h"
#include "server/membership/site_list.h"

typedef struct gw_service {
    gw_coordinator *coordinator; /* NULL while stopped */
    gw_job_outcome ending;       /* once it has been stopped */
    gw_coordinator_host host;
    const gw_settings *settings;
    gw_loop *loop;
    gw_logger log;
    char identity[160];
    gw_task ticker;
    struct stat site_list; /* as it was when last read */
    gw_time next_site_look;

    /* The storage operation, which has a thread of its own so that heartbeats go on. */
    pthread_t thread;
    bool storing;
    gw_task stored;
    const char *directory, *staging;
    const gw_manifest *manifest;
    gw_retention retention;
    char path[PATH_MAX];
    gw_error outcome;
} gw_service;

/*
 * `settings` must outlive the service; its directories are made absolute. `role` is how members
 * name the process, and `own_process` is the server's in it, if there is one.
 */
gw_status gw_service_start(gw_service *service, gw_loop *loop, gw_settings *settings,
                           const char *role, uint64_t own_process, gw_error *err);

/* Does nothing to a service that is stopped. */
void gw_service_stop(gw_service *service);

void gw_service_admit(gw_service *service, const gw_guest *guest);

#endif
