/* Requests in the timeline. For the event loop. */
#ifndef GW_CLIENT_RUNTIME_TRACING_H
#define GW_CLIENT_RUNTIME_TRACING_H

#include "client/core/base/op.h"
#include "common/os/timeline.h"

/* These do nothing if `timeline` is NULL. */
void gw_trace_begin(gw_timeline *timeline, const gw_op *op);
void gw_trace_end(gw_timeline *timeline, const gw_op *op);

#endif
