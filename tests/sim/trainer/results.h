/* Checks what a trainer's requests return against the ledger and the other models. */
#ifndef GW_TESTS_SIM_TRAINER_RESULTS_H
#define GW_TESTS_SIM_TRAINER_RESULTS_H

#include "tests/sim/trainer/program.h"

/* The request has ended, and its trainer has not failed. */
void sim_check_result(const sim_request *r);

/* The trainer has connected. Checks its rank, and the attached state that it starts with. */
void sim_check_connected(const sim_trainer *t);

#endif
