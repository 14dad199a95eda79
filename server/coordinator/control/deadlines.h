/* Warns of long waits, and ends a job that has waited beyond join_timeout or step_timeout. */
#ifndef GW_SERVER_COORDINATOR_CONTROL_DEADLINES_H
#define GW_SERVER_COORDINATOR_CONTROL_DEADLINES_H

#include "common/base/clock.h"

typedef struct gw_coordinator gw_coordinator;

typedef struct gw_deadlines {
    gw_time join_deadline;
    gw_time next_notice;  /* of who has yet to join */
    gw_time next_warning; /* of any other wait */
    gw_time held_up;      /* when steps were last seen to wait for a checkpoint, or 0 */
} gw_deadlines;

/* The job begins to wait for its initial members. */
void gw_deadlines_begin_joining(gw_coordinator *c);

void gw_deadlines_tick(gw_coordinator *c);

#endif
