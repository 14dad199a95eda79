/* Gradients, and checks that each counts exactly where its trainer was told that it does. */
#ifndef GW_TESTS_SIM_LEDGER_PUSHES_H
#define GW_TESTS_SIM_LEDGER_PUSHES_H

#include "tests/sim/ledger/tags.h"

void sim_pushes_begin(void);

/* Fills `gradient`, which may be NULL, with a new tag, and with a NaN at `nan_at`. */
sim_tag sim_make_gradient(uint32_t tensor, uint32_t rank, float weight, uint64_t nan_at,
                          void *gradient);

/* Any step that the gradient is in must have this learning rate. */
void sim_expect_lr(sim_tag gradient, double lr);

/* Some gradient of the tensor is on a device, so its steps may have two phases. */
void sim_note_unscanned(uint32_t tensor);

/*
 * The push ended with GW_OK, GW_ERR_NONFINITE, GW_ERR_LATE or its pull's GW_ERR_NO_VALUES. With any
 * of those errors, it may have been late for `missed` chunks. `initial`: by an initial member.
 */
void sim_check_push(sim_tag gradient, gw_status status, uint64_t step, uint64_t missed,
                    bool initial);

bool sim_counts_everywhere(sim_tag gradient);

/* What gw_stage() must return for the gradient: a NaN is reported in the first phase. */
gw_status sim_staged_status(sim_tag gradient);
void sim_check_staged(sim_tag gradient, gw_status status);
void sim_check_discarded(sim_tag gradient);

/*
 * Checks that all trainers get one norm for `steps`, a hash of some tensors and their steps.
 * Returns whether there was an earlier norm to compare with.
 */
bool sim_check_norm(uint64_t steps, double norm);

#endif
