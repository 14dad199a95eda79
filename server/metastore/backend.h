/*
 * Where a job's state is stored, and who may write it: etcd or a directory. Every call blocks.
 * One thread at a time makes the calls of each group. Only GW_ERR_TRANSPORT is worth another try.
 */
#ifndef GW_SERVER_METASTORE_BACKEND_H
#define GW_SERVER_METASTORE_BACKEND_H

#include <stdatomic.h>

#include "common/config/settings.h"
#include "common/os/net.h"
#include "server/metastore/segments.h"

typedef struct gw_claim {
    uint64_t term;                 /* not 0 if this process is now the coordinator */
    gw_time lease;                 /* how long it stays so unless renewed, 0 being for ever, */
    gw_time since;                 /* counted from this reading of gw_clock() */
    char holder[GW_ADDRESS_BYTES]; /* or who is, if anyone */
    bool gone;                     /* or that there is no such job */
} gw_claim;

typedef struct gw_state_backend gw_state_backend;

struct gw_state_backend {
    /* Being the coordinator. A claim gives up any earlier term, and takes a new one if told to. */
    gw_status (*found)(gw_state_backend *backend, gw_error *err);
    gw_status (*claim)(gw_state_backend *backend, bool take, gw_claim *claim, gw_error *err);
    gw_status (*renew)(gw_state_backend *backend, gw_error *err);

    /* The state. These do nothing once the term is over. A put removes the pieces below `keep`. */
    gw_status (*load)(gw_state_backend *backend, uint64_t term, gw_assembly *pieces, gw_error *err);
    gw_status (*put)(gw_state_backend *backend, uint64_t term, uint64_t number, gw_bytes piece,
                     uint64_t keep, gw_error *err);
    gw_status (*erase)(gw_state_backend *backend, uint64_t term, gw_error *err);

    /* Gives up any term, and frees the backend. */
    void (*close)(gw_state_backend *backend);

    atomic_bool hurry; /* makes the calls that are under way fail */
    char name[2 * GW_SETTING_TEXT + 64];
};

/* `settings` must outlive these. `address` is where this process would be the coordinator. */
gw_status gw_etcd_backend_open(const gw_settings *settings, uint64_t job, const char *address,
                               gw_state_backend **out, gw_error *err);
gw_status gw_directory_backend_open(const gw_settings *settings, gw_state_backend **out,
                                    gw_error *err);

#endif
