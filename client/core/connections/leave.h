/*
 * Leaving the job. The trainer closes its lanes and sends LEAVE, but its requests end only when the
 * session does: the coordinator's answer may name an earlier cause of failure.
 */
#ifndef GW_CLIENT_CORE_CONNECTIONS_LEAVE_H
#define GW_CLIENT_CORE_CONNECTIONS_LEAVE_H

#include "client/core/base/member.h"

/* Does nothing if the trainer is already leaving. `status` is GW_OK for a clean close. */
void gw_trainer_leave(gw_trainer *trainer, gw_status status, const char *text);

/* Leaves because of a failure of this trainer's own. */
void gw_trainer_give_up(gw_trainer *trainer, const gw_error *why);

static inline bool gw_trainer_is_leaving(const gw_trainer *trainer)
{
    return trainer->leaving;
}

#endif
