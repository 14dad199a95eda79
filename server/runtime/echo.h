/*
 * Answers the probes of `gradwire doctor`, on lanes that have no part in the job: each payload is
 * sent back with its bits inverted.
 */
#ifndef GW_SERVER_RUNTIME_ECHO_H
#define GW_SERVER_RUNTIME_ECHO_H

#include "common/transport/rdma/rdma.h"

typedef struct gw_echoes {
    const gw_time *now;
    gw_rdma *rdma; /* may be NULL */
    uint32_t engines;
    gw_link open;
    uint32_t count;
} gw_echoes;

/* Adopts a connection that has sent PROBE. */
void gw_echoes_accept(gw_echoes *all, gw_conn *conn);

/* The first closes the echoes whose time is up, and the second all. */
void gw_echoes_tick(gw_echoes *all);
void gw_echoes_close(gw_echoes *all);

#endif
