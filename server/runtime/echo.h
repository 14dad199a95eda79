/* An engine's answers to `gradwire doctor`, on lanes that have no part in the job. */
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

/* Closes those whose time is up, or all. */
void gw_echoes_tick(gw_echoes *all);
void gw_echoes_close(gw_echoes *all);

#endif
