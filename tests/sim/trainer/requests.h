/* Turns a call of the script into a request, with random weights and tagged buffers. */
#ifndef GW_TESTS_SIM_TRAINER_REQUESTS_H
#define GW_TESTS_SIM_TRAINER_REQUESTS_H

#include "tests/sim/trainer/program.h"

/* Fills in a new request, and tells the ledger and the other models of it. */
void sim_request_prepare(sim_request *r, const sim_call *call);

/* A buffer that is in shared memory three times in four, if the job has any. */
gw_span sim_request_buffer(size_t bytes);

#endif
