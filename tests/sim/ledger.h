/*
 * The history of every chunk. In place of numbers, each element holds a mark, which names a
 * gradient, a set of first values, a partial sum, a version or a write, and the element's own
 * index. The engines run kernels that read and write marks, and so every sum shows who is in it.
 */
#ifndef GW_SIM_LEDGER_H
#define GW_SIM_LEDGER_H

#include "common/proto/wire.h"
#include "server/checkpoint/files.h"
#include "server/optim/rules.h"

typedef uint32_t sim_mark; /* never 0 */

#define SIM_NO_NAN UINT64_MAX

extern const gw_kernels sim_kernels;

void sim_ledger_begin(void);

/* Checks what can only be known at the end: the weight of NULL gradients. */
void sim_ledger_end(void);

void sim_write_marks(void *data, sim_mark mark, uint64_t first, uint64_t count);
void sim_offer_first_values(uint32_t tensor, void *values);

/* ---- Writes, by gw_write_state() or by a restore ---- */

typedef enum { SIM_VALUES, SIM_STATE, SIM_COUNT, SIM_PARTS } sim_part;

typedef struct sim_writes {
    sim_mark of[SIM_PARTS]; /* 0 if there is none */
} sim_writes;

static inline sim_part sim_part_of(uint32_t plane)
{
    return plane == GW_PLANE_VALUES    ? SIM_VALUES
           : plane == GW_PLANE_UPDATES ? SIM_COUNT
                                       : SIM_STATE;
}

sim_mark sim_make_write(uint32_t tensor, sim_part part);
uint64_t sim_count_for(sim_mark write); /* the count of updates that stands for it */
void sim_write_ended(sim_mark write);
bool sim_write_was_cut_off(uint32_t tensor); /* some write to it has never ended */
sim_writes sim_writes_done(uint32_t tensor); /* the latest that have ended */

sim_writes sim_plain_writes_done(uint32_t tensor); /* the same, of those between steps */

/* Starts the tensor at its restored step, with a write of each part. */
sim_writes sim_ledger_restore(uint32_t tensor);

/* What was read is the write that is due, a later one, or a version that stems from either. */
void sim_check_written(uint32_t tensor, sim_part part, sim_mark mark, sim_writes due);
void sim_check_count(uint32_t tensor, uint64_t updates, sim_writes due);

/* ---- Under a staged step ---- */

/*
 * One more call that writes a part in that step, or that replaces its mean. Lower ranks' writes get
 * higher marks, as if they were later, and every rank gets the same replacement.
 */
sim_mark sim_make_staged_write(uint32_t tensor, uint64_t step, sim_part part, uint32_t rank);
sim_mark sim_make_replacement(uint32_t tensor, uint64_t step);
void sim_staged_call_ended(sim_mark mark, gw_status status);

/* What a rank that staged `gradient` has read. `has_mean` is what it was told when it did. */
void sim_check_mean(sim_mark gradient, uint64_t step, const float *mean, bool has_mean);

/* ---- Pushes ---- */

/* Fills `gradient`, which may be NULL, with a NaN at `nan_at`. */
sim_mark sim_make_gradient(uint32_t tensor, uint32_t rank, float weight, uint64_t nan_at,
                           void *gradient);

/* Any step that the gradient is in must have this rate. */
void sim_expect_lr(sim_mark gradient, double lr);

/*
 * The push ended with GW_OK, GW_ERR_NONFINITE, its pull's GW_ERR_NO_VALUES or GW_ERR_LATE. With
 * any of those errors, it may have been late for `missed` chunks.
 */
void sim_check_push(sim_mark gradient, gw_status status, uint64_t step, uint64_t missed,
                    bool initial);

/* Some gradient of the tensor is on a device, so its steps may have two phases. */
void sim_note_unscanned(uint32_t tensor);

bool sim_counts_everywhere(sim_mark gradient);

/* A gradient in two phases hears of its NaN in the first. */
gw_status sim_staged_status(sim_mark gradient);
void sim_check_staged(sim_mark gradient, gw_status status);
void sim_check_discarded(sim_mark gradient);

/* The same tensors at the same steps have one norm. True if another trainer had been told it. */
bool sim_check_norm(uint64_t steps, double norm);

/* Whether a push counts in a chunk is unknown if it never ended, or was late in some chunks only.
 */
typedef enum { SIM_UNKNOWN, SIM_COUNTED, SIM_ABORTED } sim_fate;

/* The totals that a step's weights, which are whole numbers, can come to. Starts zeroed. */
typedef struct sim_weights {
    float certain;
    unsigned __int128 extras; /* a bit for each sum of the others */
} sim_weights;

void sim_weights_add(sim_weights *weights, float weight, sim_fate fate);
bool sim_weights_allow(const sim_weights *weights, float total);

/* ---- Versions ---- */

/* Checks that the chunk is whole, and says which version or write it is. Fresh state gives 0. */
sim_mark sim_read_part(uint32_t tensor, uint64_t chunk, sim_part part, const void *data);

/* The same for all that a checkpoint has of it. Returns the values' mark, or 0 if it is empty. */
sim_mark sim_read_saved(uint32_t tensor, const gw_ckpt_chunk *chunk, sim_writes due,
                        sim_writes *found);
/* Each chunk has the same writes, which are those of the steps below `step`. */
void sim_check_saved_writes(uint32_t tensor, uint64_t step, const sim_writes *found);
void sim_check_saved_lr(sim_mark version, uint64_t step, double lr);

/* Whether some chunk of a mean has had no gradient so far in the steps below `step`. */
bool sim_lacks_values(uint32_t tensor, uint64_t step);

/* Under async: whether the gradient is in the version, or changes nothing in that chunk. */
bool sim_version_has(sim_mark version, uint64_t chunk, sim_mark gradient);

/* Checks that a version includes no step from `step` on. */
void sim_check_older(sim_mark version, uint64_t step);

/* Checks that a version includes every step below `step`, and if `exactly`, no other. */
void sim_check_version(uint32_t tensor, uint64_t chunk, sim_mark version, uint64_t step,
                       bool exactly);

#endif
