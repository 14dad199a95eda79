/*
 * Under nonfinite=error, a trainer scans a whole gradient before any of it leaves. A push that has
 * a NaN or infinity is refused: it still takes part in its step, with no gradient and no weight.
 */
#ifndef GW_CLIENT_CORE_BASE_SCAN_H
#define GW_CLIENT_CORE_BASE_SCAN_H

#include "client/core/base/handle.h"

/* Whether the request has a gradient that is yet to be scanned. */
bool gw_scan_due(const gw_op *op);

/* Scans the gradient if that is due and it is in host memory. Any thread may call this. */
void gw_scan_host(gw_op *op);

/*
 * Whether the gradient must be copied from its device to be scanned. Where a step can have two
 * phases it need not be, since the norm of the staged mean shows a NaN before anything changes.
 */
bool gw_scan_needs_copy(const gw_op *op);

/* Whether the running push has two phases only because its gradient was not scanned. */
bool gw_scan_stages(const gw_handle *tensor);

#endif
