/*
 * The trainer's queue of requests that have yet to begin. They begin in order. A fence, which is a
 * barrier, checkpoint or close, begins when everything before it has finished, and keeps everything
 * after it queued.
 */
#ifndef GW_CLIENT_CORE_QUEUE_H
#define GW_CLIENT_CORE_QUEUE_H

#include "client/core/base/member.h"

/*
 * Begins the requests that may begin, and lets each module act on what has changed. Every event
 * ends with this.
 */
void gw_queue_progress(gw_trainer *trainer);

/*
 * Takes the coordinator's news of a checkpoint. `saved` is NULL if the servers only have its
 * snapshot so far, which already ends the fence.
 */
void gw_queue_on_save(gw_trainer *trainer, uint64_t id, const gw_outcome *saved);

#endif
