/*
 * The history of every row of a table. In place of numbers, each element of a row holds the number
 * of a node: a first value, a gradient, a sum, or a version, which names the one before it. This
 * takes the place of server/optim/rows.c, so that a row shows which pushes it has, in which steps.
 */
#ifndef GW_SIM_ROWS_H
#define GW_SIM_ROWS_H

#include "client/core/trainer.h"
#include "server/checkpoint/files.h"
#include "tests/sim/staleness.h"

typedef struct sim_rows_request sim_rows_request;

void sim_rows_begin(void);

/* Checks what can only be known at the end: the weight that each mean was divided by. */
void sim_rows_end(void);

/* Whether some write of rows was made and has not succeeded. */
bool sim_rows_write_was_cut_off(void);

/* Gives a push, pull or store its ids and buffers. `*gradient` names a push, and is 0 otherwise. */
sim_rows_request *sim_rows_prepare(gw_op *op, uint32_t tensor, const sim_process *trainer,
                                   sim_tag *gradient);
void sim_rows_check(sim_rows_request *request, const gw_op *op, const sim_progress *progress);

/* Whether the push is in the version, or changes nothing in that row. */
bool sim_row_has(sim_tag version, sim_tag gradient);

/* One checkpoint: its start, each bucket, and its commit. */
void sim_rows_note_save(void);
void sim_rows_note_bucket(uint32_t tensor, const gw_ckpt_chunk *chunk);
void sim_rows_check_saved(uint32_t tensor, uint64_t step);

/* The ids with a row in the last checkpoint, as bits; and starting a later job from those. */
uint32_t sim_rows_saved(uint32_t tensor);
void sim_rows_restore(uint32_t tensor, uint32_t ids);
gw_status sim_rows_read_bucket(uint32_t tensor, uint32_t bucket, gw_bucket_reader *reader,
                               gw_error *err);

#endif
