/* Requests in the timeline. */
#include "client/runtime/client.h"

/* NULL for what is not shown. */
static const char *name_of(const gw_request *request)
{
    static const char *const names[] = {
        [GW_OP_DECLARE] = "declare", [GW_OP_DROP] = "drop",     [GW_OP_INIT] = "init",
        [GW_OP_PUSH] = "push",       [GW_OP_PULL] = "pull",     [GW_OP_EXCHANGE] = "exchange",
        [GW_OP_STAGE] = "stage",     [GW_OP_APPLY] = "apply",   [GW_OP_DISCARD] = "discard",
        [GW_OP_STORE] = "store",     [GW_OP_ATTACH] = "attach", [GW_OP_BARRIER] = "barrier",
        [GW_OP_SAVE] = "checkpoint", [GW_OP_CLOSE] = "close",   [GW_OP_ABORT] = "abort"};
    gw_op_kind kind = request->op.kind;
    return request->client->timeline && kind < GW_LENGTH(names) ? names[kind] : NULL;
}

static const char *tensor_of(const gw_request *request)
{
    return request->tensor ? request->tensor->handle.spec.name : NULL;
}

void gw_trace_begin(const gw_request *request)
{
    const char *name = name_of(request);
    if (name)
        gw_timeline_begin(request->client->timeline, request, name, tensor_of(request));
}

void gw_trace_end(const gw_request *request)
{
    const char *name = name_of(request);
    if (name)
        gw_timeline_end(request->client->timeline, request, name, tensor_of(request),
                        request->op.status);
}
