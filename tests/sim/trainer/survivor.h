/* Checks what a trainer reads from a job that has halted after a failure. */
#ifndef GW_TESTS_SIM_TRAINER_SURVIVOR_H
#define GW_TESTS_SIM_TRAINER_SURVIVOR_H

#include "tests/sim/trainer/program.h"

/* Whether the trainer has the tensor, and it is one whose steps make up iterations. */
bool sim_survivor_reads(const sim_trainer *t, uint32_t tensor);

/* A request has succeeded after the halt. Checks that every chunk of a read is at one step. */
void sim_survivor_check_read(const sim_request *r);

/* A message is about to be delivered to the process, which may be a survivor. */
void sim_survivor_observe(sim_process *process, const gw_msg *msg);

/* A request has failed. Checks that the servers gave cause, if it was a survivor's read. */
void sim_survivor_check_failure(const sim_request *r);

/* Checks that the tensors which the trainer has read stand between two iterations. */
void sim_survivor_check_steps(const sim_trainer *t);

#endif
