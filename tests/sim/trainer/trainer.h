/* A trainer process: the real core, under a program that follows a script. */
#ifndef GW_TESTS_SIM_TRAINER_TRAINER_H
#define GW_TESTS_SIM_TRAINER_TRAINER_H

#include "tests/sim/world.h"

/* As the launcher does. In a job of rounds, this starts a site. */
void sim_trainer_start(uint32_t rank);

/* Starts a newcomer, which no launcher knows of. The rank may be GW_ANY_RANK. */
void sim_trainer_join(uint32_t rank);

/* How many barriers the program has passed, or 0 once it has ended. */
uint32_t sim_trainer_barriers(const sim_process *process);

/* The program calls gw_abort(). */
void sim_trainer_abort(sim_process *process);

#endif
