/* The real coordinator in a process of its own, and those that take its place. */
#ifndef GW_TESTS_SIM_COORDINATOR_H
#define GW_TESTS_SIM_COORDINATOR_H

#include "server/coordinator/coordinator.h"
#include "tests/sim/world.h"

void sim_coordinator_reset(void);
void sim_coordinator_start(void);

/* Starts another coordinator, from the state that the last one stored. */
void sim_coordinator_take_over(uint16_t port, gw_bytes state);

/* The process of the latest coordinator, which may have ended. */
const sim_process *sim_coordinator_process(void);

/* The latest coordinator, or NULL unless it is running. */
gw_coordinator *sim_coordinator(void);

#endif
