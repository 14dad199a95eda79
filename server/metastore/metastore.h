/*
 * Runs the election of the coordinator, and stores the coordinator's state. Each has a thread, so
 * that the event loop never blocks on etcd or the disk. The loop's thread makes every call.
 */
#ifndef GW_SERVER_METASTORE_METASTORE_H
#define GW_SERVER_METASTORE_METASTORE_H

#include "common/base/codec.h"
#include "common/config/settings.h"
#include "common/os/loop.h"
#include "common/os/net.h"

typedef struct gw_metastore gw_metastore;

typedef struct gw_metastore_config {
    const gw_settings *settings; /* with etcd or state_dir */
    gw_loop *loop;
    uint64_t job;
    const char *address; /* where this process would be the coordinator */
    /* Creates the job in the backend, wins the first term and reads any state while opening. */
    bool creates_job;
    void (*woken)(void *owner); /* called on the loop when there is something to poll */
    void *owner;
} gw_metastore_config;

typedef struct gw_metastore_events {
    uint64_t term; /* 0 unless this process is the coordinator */
    gw_time lease;
    gw_buf state;                  /* with the first events of a term; the caller frees it */
    bool kept;                     /* a write has ended; reported once */
    char holder[GW_ADDRESS_BYTES]; /* the coordinator's address, if it is another process */
    bool gone;                     /* the job is no longer in the backend */
    gw_time reachable;             /* for how long the backend has answered */
    gw_error trouble;
} gw_metastore_events;

/* Fails unless etcd answers within a few seconds, and lets this process in. */
gw_status gw_metastore_probe(const gw_settings *settings, gw_error *err);

/* After a failure, `*unreadable` says whether the cause is a stored state that cannot be read. */
gw_status gw_metastore_open(const gw_metastore_config *config, gw_metastore **out, bool *unreadable,
                            gw_error *err);

/* Where the state is, in words. */
const char *gw_metastore_place(const gw_metastore *metastore);

/*
 * Must be called at every tick, or the term is left to run out. While `wanted`, this process
 * campaigns whenever the job has no coordinator.
 */
void gw_metastore_poll(gw_metastore *metastore, bool wanted, gw_metastore_events *events);

/* Starts a write; the last one must have ended. A write that cannot be made ends the term. */
void gw_metastore_write(gw_metastore *metastore, uint64_t term, gw_bytes records, bool whole);
void gw_metastore_resign(gw_metastore *metastore, uint64_t term, const gw_error *why);

/* Removes the job's state first if `erase`; only that can fail. Drains the loop. */
gw_status gw_metastore_close(gw_metastore *metastore, bool erase, gw_error *err);

#endif
