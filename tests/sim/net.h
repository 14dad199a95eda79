/* Connections that keep the contract of common/proto/conn.h, and promise nothing more. */
#ifndef GW_SIM_NET_H
#define GW_SIM_NET_H

#include "tests/sim/world.h"

typedef enum { SIM_CONTROL, SIM_TCP_LANE, SIM_RDMA_LANE, SIM_SHM_LANE, SIM_MAILBOX } sim_conn_kind;

typedef struct sim_conn {
    gw_conn conn;
    sim_conn_kind kind;
    sim_process *process;
    struct sim_conn *peer;
    bool closed, muted;
    gw_time slowness;
    uint64_t view;                  /* of a lane, the number in its OPEN */
    const gw_region *exposed;       /* to the peer's writes */
    gw_link outbox, inbox, fetches; /* pending sends */
    gw_link payloads; /* that this end has sent, and whose buffers it may not reuse yet */
    sim_event flush, receive, fetch, reset;
} sim_conn;

/* Returns the end that belongs to `a`. A mailbox joins two threads, and never fails. */
sim_conn *sim_connect(sim_process *a, sim_process *b, sim_conn_kind kind);

/* Nothing more gets through, and neither end is told. */
void sim_conn_mute(sim_conn *conn);

/* Mutes the connection, and tells this end that it has closed. */
void sim_conn_reset(sim_conn *conn);

gw_time sim_latency(void);
size_t sim_conns_open(void);

#endif
