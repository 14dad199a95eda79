/*
 * Goes on from the state that another coordinator stored. Every deadline starts anew.
 *
 * A state in state_dir may be all that is left of an old job. It is then "on trial": nothing is
 * done with it until one of its members comes back, and it is abandoned if none does.
 */
#ifndef GW_SERVER_COORDINATOR_CONTROL_RECOVERY_H
#define GW_SERVER_COORDINATOR_CONTROL_RECOVERY_H

#include "server/coordinator/members/members.h"

typedef struct gw_coordinator gw_coordinator;

typedef struct gw_recovery {
    uint64_t host; /* the own_process of the coordinator that wrote the state */
    bool newcomer; /* a process that is no member has called, and waits for the trial to end */
} gw_recovery;

/* See gw_coordinator_resume(). */
void gw_recovery_resume(gw_coordinator *c, gw_time silence, bool on_trial);

/*
 * For a JOIN from the member `known`, or with NULL from a new process. False while still on trial.
 */
bool gw_trial_admits(gw_coordinator *c, const gw_member *known);

/* Abandons the state once its members, who redial at every heartbeat, would have given up. */
void gw_trial_review(gw_coordinator *c);

#endif
