/*
 * The part of a service that lets its coordinator be replaced. For each term that this process wins
 * in the metastore, it makes a coordinator from the stored state. Between terms it points callers
 * to the process that leads.
 */
#ifndef GW_SERVER_RUNTIME_LEADERSHIP_H
#define GW_SERVER_RUNTIME_LEADERSHIP_H

#include "common/transport/listener.h"
#include "server/coordinator/coordinator.h"
#include "server/metastore/metastore.h"

typedef struct gw_service gw_service;

typedef struct gw_leadership {
    gw_metastore *metastore;        /* NULL unless the job has etcd or state_dir */
    uint64_t term;                  /* 0 between terms */
    char address[GW_ADDRESS_BYTES]; /* of this process */
    char holder[GW_ADDRESS_BYTES];  /* of another process that leads, if one does */
    gw_coordinator *retired;        /* of an earlier term, until its storage operation has ended */
    bool initial;                   /* this process began the job */
    bool visited;                   /* some process has connected to it */
    bool served;                    /* something has been stored in this term */
    gw_time last_filled;            /* when the job was last seen to have a coordinator */
    gw_error trouble;               /* the metastore's */
    gw_error end; /* why a process that is nothing but a coordinator should give up */
} gw_leadership;

/*
 * Fills in the host of `address` if it has none. With etcd every address must name its host, since
 * the coordinator's own may change.
 */
void gw_leadership_name_host(const gw_settings *settings, const gw_listener *listener,
                             gw_address *address);

/* Takes the first term, and begins a job or recovers the one in state_dir. */
gw_status gw_leadership_start(gw_service *s, gw_error *err);

/* Waits to take over a job that has its coordinator elsewhere. */
gw_status gw_leadership_stand_by(gw_service *s, gw_error *err);

/* Acts on what the metastore has to report. Must be called at every tick. */
void gw_leadership_review(gw_service *s);

/* Tells a caller where the coordinator is, and closes its connection. */
void gw_leadership_redirect(const gw_service *s, gw_conn *conn);

/* Removes the stored state if the job is over, and otherwise leaves it to the next coordinator. */
void gw_leadership_close(gw_service *s);

#endif
