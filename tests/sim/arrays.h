/*
 * Stored arrays. Beside its script, each trainer puts, gets and removes a few names at random, as a
 * second thread would. Every get and checkpoint must have one whole put that was current meanwhile.
 */
#ifndef GW_SIM_ARRAYS_H
#define GW_SIM_ARRAYS_H

#include "client/core/trainer.h"
#include "server/checkpoint/files.h"
#include "tests/sim/world.h"

/* Decides whether this job has any. */
void sim_arrays_begin(void);

/* For a trainer that has connected. */
void sim_arrays_start(sim_process *process, gw_trainer *core);

/* The bytes of replaced arrays that readers and a checkpoint may hold. */
uint64_t sim_arrays_allowance(void);

void sim_arrays_note_save(void);
void sim_arrays_note_chunk(const gw_spec *array, const gw_ckpt_chunk *chunk);

/* Returns the manifest without its arrays, which lasts until the next call. */
const gw_manifest *sim_arrays_check_saved(const gw_manifest *manifest);

#endif
