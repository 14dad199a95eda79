/*
 * A storage backend holds a job's state and decides who may write it: etcd, or a directory. Every
 * call blocks. One thread at a time makes the election's calls, and one the state's. Only
 * GW_ERR_TRANSPORT is worth another try.
 */
#ifndef GW_SERVER_METASTORE_BACKEND_H
#define GW_SERVER_METASTORE_BACKEND_H

#include <stdatomic.h>

#include "common/config/settings.h"
#include "common/os/net.h"
#include "server/metastore/segments.h"

/* The result of a campaign to be the job's coordinator. */
typedef struct gw_campaign {
    uint64_t term;                 /* not 0 if this process has won */
    gw_time lease;                 /* how long the term lasts unless it is renewed; 0 is for ever */
    gw_time since;                 /* the reading of gw_clock() from which the lease counts */
    char holder[GW_ADDRESS_BYTES]; /* the address of another process that is the coordinator */
    bool gone;                     /* the backend has no such job */
    bool denied; /* after a failure: the backend knows the user, who may not use these keys */
} gw_campaign;

typedef struct gw_state_backend gw_state_backend;

struct gw_state_backend {
    /*
     * The election. `campaign` gives up any earlier term and finds who the coordinator is. With
     * `take`, it begins a new term if there is none. `renew` extends that term's lease.
     */
    gw_status (*create_job)(gw_state_backend *backend, gw_error *err);
    gw_status (*campaign)(gw_state_backend *backend, bool take, gw_campaign *campaign,
                          gw_error *err);
    gw_status (*renew)(gw_state_backend *backend, gw_error *err);

    /* The state. These fail once `term` is over. `put` also removes the segments below `keep`. */
    gw_status (*load)(gw_state_backend *backend, uint64_t term, gw_segment_reader *segments,
                      gw_error *err);
    gw_status (*put)(gw_state_backend *backend, uint64_t term, uint64_t number, gw_bytes segment,
                     uint64_t keep, gw_error *err);
    gw_status (*erase)(gw_state_backend *backend, uint64_t term, gw_error *err);

    /* Gives up any term, and frees the backend. */
    void (*close)(gw_state_backend *backend);

    atomic_bool cancel;                  /* makes the calls that are under way fail */
    char name[2 * GW_SETTING_TEXT + 64]; /* where the state is, for messages */
};

/* `settings` must outlive the backend. `address` is where this process would be the coordinator. */
gw_status gw_etcd_backend_open(const gw_settings *settings, uint64_t job, const char *address,
                               gw_state_backend **out, gw_error *err);
gw_status gw_directory_backend_open(const gw_settings *settings, gw_state_backend **out,
                                    gw_error *err);

#endif
