/* Which trainers have decided each step in two phases, and in which view. */
#ifndef GW_TESTS_SIM_TRAINER_DECISIONS_H
#define GW_TESTS_SIM_TRAINER_DECISIONS_H

#include "tests/sim/net.h"

void sim_decisions_begin(void);

/* A message is about to be delivered on `conn`. */
void sim_decisions_observe(const sim_conn *conn, const gw_msg *msg);

/* Whether a decision of another trainer reached an engine before `epoch`. `id` is the handle's. */
bool sim_decided_before(uint32_t id, uint64_t step, const sim_process *trainer, uint64_t epoch);

#endif
