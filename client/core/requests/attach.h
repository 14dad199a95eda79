/*
 * A trainer's own state in a checkpoint. The state names the last step before it, by which the
 * coordinator tells whether a snapshot includes it. A trainer attaches after its step has closed,
 * so the coordinator follows each snapshot with SETTLE, and waits to hear that no such state is
 * still to come.
 */
#ifndef GW_CLIENT_CORE_REQUESTS_ATTACH_H
#define GW_CLIENT_CORE_REQUESTS_ATTACH_H

#include "client/core/base/member.h"

typedef struct gw_attach_state gw_attach_state;

/* Returns NULL if memory ran out. free() releases the result. */
gw_attach_state *gw_attach_new(void);

/* Sends the state of a GW_OP_ATTACH to the coordinator. */
void gw_attach_send(gw_trainer *trainer, const gw_op *op);

/* Takes a SETTLE message. */
void gw_attach_settle(gw_trainer *trainer, const gw_save *settle);

/* Answers it, once the trainer has gone beyond the snapshot, or is blocked, or has had its time. */
void gw_attach_progress(gw_trainer *trainer);

#endif
