/* The network: connections that keep the contract of transport.h and no more, and dialling. */
#ifndef GW_SIM_NET_H
#define GW_SIM_NET_H

#include "tests/sim/world.h"

/*
 * Every span that the product is given has one of these as its region. Its own batches have none.
 */
typedef struct sim_memory {
    gw_region region;
    unsigned transfers; /* that may still touch it */
} sim_memory;

void sim_memory_reset(void);
gw_span sim_memory_new(size_t bytes);

/* Memory that an engine at the end of a shm lane may read in place, until it is freed. */
gw_span sim_memory_new_shared(size_t bytes);

/*
 * For a gradient that values will overwrite. A deposed owner may sum those, which is harmless, but
 * the ledger's kernels take only gradients. It reads this copy instead.
 */
void sim_memory_keep_original(gw_span span);

/* It stays as it is for the rest of the run, as a failed trainer's does for its readers. */
void sim_memory_abandon(gw_span span);

/* It is a violation if a transfer may still touch the memory. Takes an empty span. */
void sim_memory_free(gw_span span, const char *what);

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
    gw_link loans;
    sim_event flush, receive, fetch, reset;
} sim_conn;

/* Returns the end that belongs to `a`. A mailbox joins two threads, and never fails. */
sim_conn *sim_connect(sim_process *a, sim_process *b, sim_conn_kind kind);

/* Nothing more gets through, and neither end is told. */
void sim_conn_mute(sim_conn *conn);

/* Mutes the connection, and tells this end. */
void sim_conn_reset(sim_conn *conn);

gw_time sim_latency(void);
size_t sim_conns_open(void);

#endif
