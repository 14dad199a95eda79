/* Checks that a step's sum is divided by exactly the weights of the pushes that count in it. */
#ifndef GW_TESTS_SIM_LEDGER_WEIGHTS_H
#define GW_TESTS_SIM_LEDGER_WEIGHTS_H

#include "tests/sim/ledger/tags.h"

/* The totals that a step's weights, which are whole numbers, can come to. Starts zeroed. */
typedef struct sim_weights {
    float certain;
    unsigned __int128 extras; /* a bit for each sum of weights whose fate is SIM_UNKNOWN */
} sim_weights;

void sim_weights_add(sim_weights *weights, float weight, sim_fate fate);
bool sim_weights_allow(const sim_weights *weights, float total);

/* NULL gradients leave no tag, so their weights can be checked only once the job has ended. */
void sim_weights_end(void);

#endif
