/* Checks of the dense chunks in a checkpoint. */
#ifndef GW_TESTS_SIM_LEDGER_SAVED_H
#define GW_TESTS_SIM_LEDGER_SAVED_H

#include "server/checkpoint/files.h"
#include "tests/sim/ledger/tags.h"

/*
 * Checks that all planes of the chunk are whole, are from one step, and have the writes in `due`.
 * Sets `found` to the writes that they have. Returns the values' tag, or 0 if the tensor is empty.
 */
sim_tag sim_read_saved(uint32_t tensor, const gw_ckpt_chunk *chunk, sim_writes due,
                       sim_writes *found);

/* Checks that all chunks have the same writes, and those of the steps below `step`. */
void sim_check_saved_writes(uint32_t tensor, uint64_t step, const sim_writes found[]);

/* Checks that the manifest's `lr` is that of the last step, if that step made this version. */
void sim_check_saved_lr(sim_tag version, uint64_t step, double lr);

#endif
