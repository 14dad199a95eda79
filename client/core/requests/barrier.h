/* A trainer's side of barriers and all-reduces. */
#ifndef GW_CLIENT_CORE_REQUESTS_BARRIER_H
#define GW_CLIENT_CORE_REQUESTS_BARRIER_H

#include "client/core/base/member.h"

/*
 * Counts a finished push in the trainer's `steps`, by which the coordinator notices a rank that
 * trains on past another's barrier.
 */
void gw_barrier_count_step(const gw_handle *tensor);
void gw_barrier_enter(gw_trainer *trainer, gw_op *op);

/*
 * Takes a RELEASE message. Unless every rank made the same pushes, each tensor asks its engines for
 * its step again.
 */
void gw_barrier_release(gw_trainer *trainer, const gw_barrier_body *release);

#endif
