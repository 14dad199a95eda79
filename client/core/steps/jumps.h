/*
 * Whether a push's hyperparameters are meant for the step that it lands in. A replacement, or a
 * trainer that a quorum has overtaken, jumps over the steps that it has missed. Its program learns
 * of that afterwards, and meanwhile pushes with the learning rate of an older step.
 *
 * So after a jump in any tensor, the next two pushes of each are marked as out of step. Without a
 * quorum, a trainer that has landed an iteration further on in one tensor than in another must skip
 * by then, which is another jump. A quorum lets it go on like that, so there it is out of step for
 * as long as its tensors have jumped over different numbers of steps.
 */
#ifndef GW_CLIENT_CORE_STEPS_JUMPS_H
#define GW_CLIENT_CORE_STEPS_JUMPS_H

#include "client/core/base/handle.h"

typedef struct gw_jumps gw_jumps;
typedef struct gw_tensor_jumps gw_tensor_jumps;

/* These return NULL if memory ran out. free() releases the result. */
gw_jumps *gw_jumps_new(void);
gw_tensor_jumps *gw_tensor_jumps_new(void);

/* Raises the tensor's `next` to `step`, and counts that as a jump if steps were missed. */
void gw_jump_to(gw_handle *tensor, uint64_t step);
void gw_jumps_count_push(gw_handle *tensor, const gw_op *op);

/* Whether the program can know by now which step the tensor is in. */
bool gw_jumps_hyper_is_current(const gw_handle *tensor);

#endif
