/* Where the programs' iterations really end, and what that demands of checkpoints. */
#ifndef GW_SIM_ITERATIONS_H
#define GW_SIM_ITERATIONS_H

#include "server/checkpoint/files.h"
#include "tests/sim/net.h"
#include "tests/sim/script.h"

/* What a trainer attaches. */
typedef struct sim_attached {
    uint32_t rank;
    uint32_t epoch, iterations; /* that it has run in that epoch */
    uint32_t tensor;            /* 1 + the last synchronous one that it stepped, or 0, */
    uint64_t step;              /* and the step that this took it to */
} sim_attached;

void sim_iterations_begin(void);

/* Whether the tensor's steps make up iterations. */
bool sim_iterates(uint32_t tensor);

/* How many steps the tensor takes in each iteration of the epoch. */
uint32_t sim_steps_in_iteration(uint32_t epoch, uint32_t tensor);

/* Some program's pushes will not show where an iteration in this epoch begins. */
void sim_iterations_note_ambiguity(uint32_t epoch);

/* A trainer makes a call that ends a step, and later hears that the tensor has reached `step`. */
void sim_iterations_note_call(const sim_call *call, bool initial);
void sim_iterations_note_step(uint32_t tensor, uint64_t step);

/* A message is about to be delivered on `conn`. */
void sim_iterations_observe(const sim_conn *conn, const gw_msg *msg);

/* A trainer says that the servers have all of its state. */
void sim_iterations_note_flush(const sim_call *call, bool initial);

/* Whether a death or a newcomer may have left steps for which no trainer has said so. */
bool sim_iterations_may_lack_state(void);

/* Whether some write to a tensor or a table was made and has not succeeded. */
bool sim_any_write_was_cut_off(void);

/* The coordinator begins an attempt at a save, is about to commit it, and has. */
void sim_iterations_note_attempt(void);
void sim_iterations_check(const gw_manifest *manifest);
void sim_iterations_note_commit(const gw_manifest *manifest, const char *directory);
/* The steps at which a survivor found its tensors, after the job had halted. */
void sim_iterations_check_halt(const gw_manifest *read);

/* Checks that the job has saved what it trained, unless it had `lost_a_server`. */
void sim_iterations_end(bool lost_a_server);

#endif
