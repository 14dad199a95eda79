/*
 * Stands for the coordinator's place and stores its state, on two threads, so that the loop never
 * waits for a vault. The loop's thread makes every call.
 */
#ifndef GW_SERVER_METASTORE_METASTORE_H
#define GW_SERVER_METASTORE_METASTORE_H

#include "common/base/codec.h"
#include "common/config/settings.h"
#include "common/os/loop.h"
#include "common/os/net.h"

typedef struct gw_keeper gw_keeper;

typedef struct gw_keeper_config {
    const gw_settings *settings; /* with etcd or state_dir */
    gw_loop *loop;
    uint64_t job;
    const char *address;
    bool founding; /* takes the first term, and reads the state, before gw_keeper_open() returns */
    void (*woken)(void *owner); /* there is news */
    void *owner;
} gw_keeper_config;

typedef struct gw_keeper_news {
    uint64_t term; /* 0 unless this process is the coordinator */
    gw_time lease;
    gw_buf state; /* with the first news of a term; the caller frees it */
    bool kept;    /* once for each write of the term */
    char holder[GW_ADDRESS_BYTES];
    bool gone;
    gw_time reachable; /* for how long the vault has answered */
    gw_error trouble;
} gw_keeper_news;

/* Fails unless etcd answers within a few seconds, and lets this process in. */
gw_status gw_keeper_probe(const gw_settings *settings, gw_error *err);

gw_status gw_keeper_open(const gw_keeper_config *config, gw_keeper **out, gw_error *err);

/* Where the state is, in words. */
const char *gw_keeper_place(const gw_keeper *keeper);

/* At every tick, or the term is left to run out. A vacant place is taken only while `wanted`. */
void gw_keeper_poll(gw_keeper *keeper, bool wanted, gw_keeper_news *news);

/* One at a time. A write that cannot be made ends the term. */
void gw_keeper_write(gw_keeper *keeper, uint64_t term, gw_bytes records, bool whole);
void gw_keeper_resign(gw_keeper *keeper, uint64_t term, const gw_error *why);

/* Removes the job's state first if `erase`; only that can fail. Drains the loop. */
gw_status gw_keeper_close(gw_keeper *keeper, bool erase, gw_error *err);

#endif
