/* Where the programs' iterations really end, and what that demands of checkpoints. */
#ifndef GW_SIM_ITERATIONS_H
#define GW_SIM_ITERATIONS_H

#include "server/checkpoint/files.h"
#include "tests/sim/script.h"

/* What a trainer attaches. */
typedef struct sim_attached {
    uint32_t rank;
    uint32_t epoch, iterations; /* that it has run in that epoch */
    uint32_t tensor;            /* 1 + the last synchronous one that it stepped, or 0, */
    uint64_t step;              /* and the step that this took it to */
} sim_attached;

void sim_iterations_begin(void);

/* How many steps the tensor takes in each iteration of the epoch. */
uint32_t sim_steps_in_iteration(uint32_t epoch, uint32_t tensor);

/* Some program's pushes do not show where one of its iterations ends. */
void sim_iterations_note_ambiguity(void);

/* A trainer makes a call that ends a step, and later hears that the tensor has reached `step`. */
void sim_iterations_note_call(const sim_call *call, bool founder);
void sim_iterations_note_step(uint32_t tensor, uint64_t step);

/* The coordinator begins an attempt at a save, is about to commit it, and has. */
void sim_iterations_note_attempt(void);
void sim_iterations_check(const gw_manifest *manifest);
void sim_iterations_note_commit(const gw_manifest *manifest, const char *directory);

/* Checks that the job has saved what it trained, unless it had `lost_a_server`. */
void sim_iterations_end(bool lost_a_server);

#endif
