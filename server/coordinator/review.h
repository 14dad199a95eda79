/*
 * The coordinator's one pass over its modules, which follows every event. A module never calls
 * upward to say that something has changed: the next review finds that in its state.
 */
#ifndef GW_SERVER_COORDINATOR_REVIEW_H
#define GW_SERVER_COORDINATOR_REVIEW_H

typedef struct gw_coordinator gw_coordinator;

/* Takes whatever steps the last event has made possible. */
void gw_job_review(gw_coordinator *c);

#endif
