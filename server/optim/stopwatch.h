/* Kernels that also count the time that each thread spends in them. */
#ifndef GW_SERVER_OPTIM_STOPWATCH_H
#define GW_SERVER_OPTIM_STOPWATCH_H

#include "common/os/loop.h"
#include "common/os/timeline.h"
#include "common/proto/wire.h"
#include "server/optim/kernels.h"

/*
 * Returns kernels that time the given ones. A process has one such set, so every call must pass the
 * same.
 */
const gw_kernels *gw_stopwatch_wrap(const gw_kernels *kernels);

/* From now on the calling thread's kernels appear in this timeline, which may be NULL. */
void gw_stopwatch_record(gw_timeline *to);

/* How the calling thread, which runs `loop`, has spent its time so far. */
gw_time_split gw_stopwatch_read(const gw_loop *loop);

#endif
