/* A trainer that can train no more, but may still read what the servers hold. */
#ifndef GW_CLIENT_CORE_HALT_H
#define GW_CLIENT_CORE_HALT_H

#include "client/core/trainer.h"

/* Ends every request with `why`. Later reads wait to hear whether the job has halted or ended. */
void gw_halt_interrupt(gw_trainer *trainer, const gw_error *why);

/* The job has failed, and no step closes. Reads and checkpoints go on, and the rest fails. */
void gw_on_halt(gw_trainer *trainer, const gw_halt *halt);

/* Whether the job has halted at steps that this trainer's program can make sense of. */
bool gw_halt_may_read(const gw_trainer *trainer);

/* Takes a request off the held ones and begins or refuses it, unless it has to wait. */
void gw_halt_admit(gw_trainer *trainer, gw_op *op);

#endif
