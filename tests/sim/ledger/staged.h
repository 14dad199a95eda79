/* What a program does between gw_stage() and its decision: read or replace the mean, or write. */
#ifndef GW_TESTS_SIM_LEDGER_STAGED_H
#define GW_TESTS_SIM_LEDGER_STAGED_H

#include "tests/sim/ledger/tags.h"

/* The lowest rank's write must win, so lower ranks get higher tags, as if they had come later. */
sim_tag sim_make_staged_write(uint32_t tensor, uint64_t step, sim_part part, uint32_t rank);

/* Every rank that replaces the mean of a step gets the same tag. */
sim_tag sim_make_replacement(uint32_t tensor, uint64_t step);

/* A call with a tag from either function above has ended. */
void sim_staged_call_ended(sim_tag tag, gw_status status);

/* Checks the mean that a rank read after staging `gradient`. `has_mean` is what it was told. */
void sim_check_mean(sim_tag gradient, uint64_t step, const float *mean, bool has_mean);

/* Checks the step's replacement, and returns whether one may have displaced the gradient. */
bool sim_check_replacement(const sim_record *gradient, uint64_t step, bool late);

/* Checks that no write or replacement took effect if all of its calls got GW_ERR_LATE. */
void sim_staged_end(void);

#endif
