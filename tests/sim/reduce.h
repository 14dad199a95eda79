/* All-reduces. Each rank brings a number in its own place, so a result shows who is in it. */
#ifndef GW_SIM_REDUCE_H
#define GW_SIM_REDUCE_H

#include "client/core/trainer.h"
#include "tests/sim/world.h"

void sim_reduce_begin(void);

/* Makes an all-reduce of the barrier that ends this epoch. */
void sim_reduce_prepare(gw_op *op, uint32_t epoch, const sim_process *trainer);

/* The result has every caller but those that were harmed, and is the same for all. */
void sim_reduce_check(const gw_op *op, uint32_t epoch);

#endif
