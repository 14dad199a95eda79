/* Kernels that also count the time that each thread spends in them. */
#ifndef GW_SERVER_OPTIM_STOPWATCH_H
#define GW_SERVER_OPTIM_STOPWATCH_H

#include "common/os/loop.h"
#include "common/os/timeline.h"
#include "common/proto/wire.h"
#include "server/optim/kernels.h"

/* A process has one set of kernels, so every call must name the same. */
const gw_kernels *gw_stopwatch_wrap(const gw_kernels *kernels);

/* From now on the calling thread's kernels appear in this timeline, which may be NULL. */
void gw_stopwatch_record(gw_timeline *to);

/* Splits the time so far of the calling thread, which runs `loop`. */
gw_time_split gw_stopwatch_read(const gw_loop *loop);

#endif
