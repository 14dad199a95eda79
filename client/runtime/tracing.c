#include "client/runtime/tracing.h"

#include "client/core/base/handle.h"

/* Returns NULL for a request that the timeline does not show. */
static const char *name_of(const gw_op *op)
{
    static const char *const names[] = {
        [GW_OP_DECLARE] = "declare", [GW_OP_DROP] = "drop",     [GW_OP_INIT] = "init",
        [GW_OP_PUSH] = "push",       [GW_OP_PULL] = "pull",     [GW_OP_EXCHANGE] = "exchange",
        [GW_OP_STAGE] = "stage",     [GW_OP_APPLY] = "apply",   [GW_OP_DISCARD] = "discard",
        [GW_OP_STORE] = "store",     [GW_OP_ATTACH] = "attach", [GW_OP_BARRIER] = "barrier",
        [GW_OP_SAVE] = "checkpoint", [GW_OP_CLOSE] = "close",   [GW_OP_ABORT] = "abort"};
    return op->kind < GW_LENGTH(names) ? names[op->kind] : NULL;
}

static const char *tensor_of(const gw_op *op)
{
    return op->tensor ? op->tensor->spec.name : NULL;
}

void gw_trace_begin(gw_timeline *timeline, const gw_op *op)
{
    const char *name = timeline ? name_of(op) : NULL;
    if (name)
        gw_timeline_begin(timeline, op, name, tensor_of(op));
}

void gw_trace_end(gw_timeline *timeline, const gw_op *op)
{
    const char *name = timeline ? name_of(op) : NULL;
    if (name)
        gw_timeline_end(timeline, op, name, tensor_of(op), op->status);
}
