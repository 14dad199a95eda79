/*
 * Stands for the coordinator's place and stores its state, on two threads, so that the loop never
 * waits for a backend. The loop's thread makes every call.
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
    const char *address;
    bool founding; /* takes the first term, and reads the state, before gw_metastore_open() returns
                    */
    void (*woken)(void *owner); /* there is news */
    void *owner;
} gw_metastore_config;

typedef struct gw_metastore_events {
    uint64_t term; /* 0 unless this process is the coordinator */
    gw_time lease;
    gw_buf state; /* with the first news of a term; the caller frees it */
    bool kept;    /* once for each write of the term */
    char holder[GW_ADDRESS_BYTES];
    bool gone;
    gw_time reachable; /* for how long the backend has answered */
    gw_error trouble;
} gw_metastore_events;

/* Fails unless etcd answers within a few seconds, and lets this process in. */
gw_status gw_metastore_probe(const gw_settings *settings, gw_error *err);

gw_status gw_metastore_open(const gw_metastore_config *config, gw_metastore **out, gw_error *err);

/* Where the state is, in words. */
const char *gw_metastore_place(const gw_metastore *metastore);

/* At every tick, or the term is left to run out. A vacant place is taken only while `wanted`. */
void gw_metastore_poll(gw_metastore *metastore, bool wanted, gw_metastore_events *news);

/* One at a time. A write that cannot be made ends the term. */
void gw_metastore_write(gw_metastore *metastore, uint64_t term, gw_bytes records, bool whole);
void gw_metastore_resign(gw_metastore *metastore, uint64_t term, const gw_error *why);

/* Removes the job's state first if `erase`; only that can fail. Drains the loop. */
gw_status gw_metastore_close(gw_metastore *metastore, bool erase, gw_error *err);

#endif
