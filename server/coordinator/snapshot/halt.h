/*
 * Halts a failed job: no step closes any more, and the surviving trainers hear the cause but can
 * still read. The trainers' side is in client/core/halt.h.
 */
#ifndef GW_SERVER_COORDINATOR_SNAPSHOT_HALT_H
#define GW_SERVER_COORDINATOR_SNAPSHOT_HALT_H

#include "server/coordinator/snapshot/saver.h"

/*
 * The engines are frozen, and `consistent` if that is between two iterations. A job that stands
 * elsewhere ends instead, unless a signal stopped it: that may come between two optimizers' steps.
 */
void gw_job_halt(gw_saver *saver, bool consistent);

#endif
