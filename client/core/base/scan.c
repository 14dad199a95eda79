#include "client/core/base/scan.h"

#include "common/math/finite.h"

/* A table's batches are scanned as they are made, and under mode=rounds the engines scan. */
bool gw_scan_due(const gw_op *op)
{
    const gw_spec *spec = gw_op_pushes(op) ? &op->tensor->spec : NULL;
    return spec && op->in.data && !op->scanned && !spec->sparse &&
           spec->options.nonfinite == GW_NONFINITE_ERROR && spec->options.mode != GW_MODE_ROUNDS;
}

void gw_scan_host(gw_op *op)
{
    if (!gw_scan_due(op) || gw_span_on_device(op->in))
        return;
    const gw_spec *spec = &op->tensor->spec;
    uint64_t count = gw_spec_elements(spec);
    op->refused_at = gw_find_nonfinite(spec->dtype, gw_wire_dtype(spec), op->in.data, count);
    op->refused = op->refused_at < count;
    op->scanned = true;
}

bool gw_scan_needs_copy(const gw_op *op)
{
    return gw_scan_due(op) && gw_span_on_device(op->in) &&
           (op->tensor->spec.options.quorum || gw_handle_async(op->tensor));
}

bool gw_scan_stages(const gw_handle *tensor)
{
    const gw_op *op = gw_list_empty(&tensor->ops) ? NULL : gw_running(tensor);
    return op && op->kind != GW_OP_STAGE && gw_scan_due(op) &&
           !gw_two_phases(&tensor->spec.options, &tensor->hyper);
}
