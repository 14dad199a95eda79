/* The coordinator's part in mode=rounds. Under another mode these calls change nothing. */
#ifndef GW_SERVER_COORDINATOR_ROUNDS_H
#define GW_SERVER_COORDINATOR_ROUNDS_H

#include "server/coordinator/state.h"

/* Tells a new member which round is open. */
void gw_rounds_greet(gw_member *member);

/* Whether the job may start although this member has not joined. */
bool gw_rounds_spare(const gw_member *member);

/* `entry` is NULL for a new name. */
gw_status gw_rounds_admit_tensor(const gw_coordinator *c, const gw_spec *spec,
                                 const gw_entry *entry, gw_error *err);

/* False for a breach of protocol. */
bool gw_rounds_message(gw_member *member, const gw_msg *msg);

void gw_rounds_review(gw_coordinator *c);

/* False if the job is waiting for no round. */
bool gw_rounds_wait(const gw_coordinator *c, gw_wait_note *note);

#endif
