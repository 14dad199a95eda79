/* The grace period of a job that has failed while its servers are sound. */
#ifndef GW_SERVER_COORDINATOR_GRACE_H
#define GW_SERVER_COORDINATOR_GRACE_H

#include "server/coordinator/state.h"

/* Takes a job whose failure is settled to its halt, and then to its end. */
void gw_grace_review(gw_coordinator *c);

/* Serves GW_SAVE_HALT. The engines are frozen, and `consistent` if that is between iterations. */
void gw_job_halt(gw_coordinator *c, bool consistent);

#endif
