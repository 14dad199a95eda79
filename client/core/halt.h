/*
 * A trainer that can train no more, but may still read values and optimizer state, because the
 * failed job has halted between two iterations.
 *
 * Closing the lanes frees the buffers of the requests that fail. The engines have forgotten this
 * trainer's pushes by the time that it dials them again, which it does at its first read.
 */
#ifndef GW_CLIENT_CORE_HALT_H
#define GW_CLIENT_CORE_HALT_H

#include "client/core/base/member.h"

typedef struct gw_halt_state gw_halt_state;

/* Returns NULL if memory ran out. free() releases the result. */
gw_halt_state *gw_halt_new(void);

/* Ends every request with `why`. Later reads wait to hear whether the job has halted or ended. */
void gw_halt_interrupt(gw_trainer *trainer, const gw_error *why);

/*
 * Takes a HALT message: the job has failed, and no step closes. Reads and checkpoints go on, and
 * other requests fail.
 */
void gw_on_halt(gw_trainer *trainer, const gw_halt *halt);

/* Whether the job has halted at steps that this trainer's program can make sense of. */
bool gw_halt_may_read(const gw_trainer *trainer);

/* Whether some tensors had taken the last iteration's step and others had not. */
bool gw_halt_mid_iteration(const gw_trainer *trainer);

/* Whether the lanes have been dialled again for reading. */
bool gw_halt_is_reading(const gw_trainer *trainer);

/*
 * After a failure, begins or refuses a queued request. Leaves it queued while it is unknown whether
 * the job halts.
 */
void gw_halt_admit(gw_trainer *trainer, gw_op *op);

#endif
