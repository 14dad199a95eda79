/*
 * A job that has failed keeps its servers for a grace period, so that the trainers can save.
 *
 * Trainers that a launcher has signalled may go on training, and so finish their step. Otherwise,
 * or once one of them is lost, the job halts: see snapshot/halt.h.
 */
#ifndef GW_SERVER_COORDINATOR_CONTROL_GRACE_H
#define GW_SERVER_COORDINATOR_CONTROL_GRACE_H

typedef struct gw_coordinator gw_coordinator;

/* For a job that is ending: takes it to its halt, and then to its end. */
void gw_grace_review(gw_coordinator *c);

#endif
