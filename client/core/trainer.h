/*
 * A trainer's side of the protocol: requests, lanes and retries. It takes messages and a clock and
 * does no I/O. One thread at a time makes every call.
 */
#ifndef GW_CLIENT_CORE_TRAINER_H
#define GW_CLIENT_CORE_TRAINER_H

#include "client/core/base/member.h"

/* Returns false if memory ran out, and there is then nothing to destroy. */
bool gw_trainer_init(gw_trainer *trainer, const gw_context *context);

/* Joins the job. `connect` ends once everyone has joined and every lane is open. */
void gw_trainer_start(gw_trainer *trainer, gw_op *connect);

/* The request's `done` may be called before this returns. It must not call into the trainer. */
void gw_trainer_submit(gw_trainer *trainer, gw_op *op);
void gw_trainer_tick(gw_trainer *trainer);

/* Stops training, and ends every request shortly, even if the coordinator does not answer. */
void gw_trainer_interrupt(gw_trainer *trainer);

/* Ends whatever still runs. The handles may be freed afterwards. */
void gw_trainer_destroy(gw_trainer *trainer);

#endif
