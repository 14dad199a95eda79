/* Members that close, abort or die, and what that means for the job. */
#ifndef GW_SERVER_COORDINATOR_CONTROL_DEPARTURES_H
#define GW_SERVER_COORDINATOR_CONTROL_DEPARTURES_H

#include "common/base/clock.h"
#include "server/coordinator/job/config.h"
#include "server/coordinator/members/members.h"

typedef struct gw_coordinator gw_coordinator;

/* Steps are paused (view.paused) while the job has too few trainers. */
typedef struct gw_pause {
    gw_time since;
    gw_time stop_wait; /* how long to wait for a server's signal: see gw_coordinator_config */
    char *cause;       /* the death that began the pause */
} gw_pause;

/* After a join: lets steps go on if there are enough trainers again, and publishes the view. */
void gw_pause_end_if_enough(gw_coordinator *c);

/* Stops a job whose pause has lasted too long. */
void gw_pause_tick(gw_coordinator *c);

/* Evicts a member. `how` follows its name in the message: "was killed by SIGKILL". */
void gw_member_lose(gw_coordinator *c, gw_member *m, const char *how);

/* A launcher has seen the member's process end. */
void gw_member_exited(gw_coordinator *c, gw_member *m, gw_process_end end);

/* See gw_coordinator_list_sites(). */
void gw_sites_update(gw_coordinator *c, const uint32_t *serials);

/* Takes LEAVE: the member closes, aborts or gives up. */
void gw_on_leave(gw_coordinator *c, gw_member *m, const gw_outcome *leave);

#endif
