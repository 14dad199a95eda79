/* A checkpoint store in memory that is slow, may fail, and checks what is committed to it. */
#ifndef GW_TESTS_SIM_STORAGE_H
#define GW_TESTS_SIM_STORAGE_H

#include "server/coordinator/coordinator.h"
#include "server/engine/engine.h"
#include "tests/sim/world.h"

/* Writes one engine's part of a checkpoint, a chunk at a time. */
typedef struct sim_writer {
    gw_engine *engine;
    const gw_ckpt_job *job;
    size_t slice, chunk;
    bool cancelled;
    sim_event next;
} sim_writer;

void sim_storage_reset(void);

/* Gives the store to a new coordinator. The operations of the one before it never end. */
gw_coordinator_host *sim_storage_open(sim_process *coordinator);

void sim_writer_start(sim_writer *writer, sim_process *server, gw_engine *engine,
                      const gw_ckpt_job *job);

#endif
