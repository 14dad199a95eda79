/*
 * The file to which an engine spills sites' uploads: slow, and sometimes full. A job touches its
 * buffer only as it ends, so that a buffer which is reused too early shows.
 */
#ifndef GW_TESTS_SIM_SPILL_H
#define GW_TESTS_SIM_SPILL_H

#include "server/engine/engine.h"
#include "tests/sim/world.h"

typedef struct sim_spill {
    gw_engine *engine;
    gw_link jobs;
    gw_buf file;
    sim_event next;
} sim_spill;

void sim_spill_submit(sim_spill *spill, sim_process *server, gw_engine *engine, gw_spill_job *job);

#endif
