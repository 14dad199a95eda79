/*
 * Under nonfinite=error, a trainer searches a whole gradient before any of it leaves. A push that
 * has a NaN or infinity is refused: it still takes part in its step, with no gradient or weight.
 */
#ifndef GW_CLIENT_CORE_SCAN_H
#define GW_CLIENT_CORE_SCAN_H

#include "client/core/trainer.h"

/* Whether the request has a gradient that is yet to be searched. */
bool gw_scan_due(const gw_op *op);

/* Searches the gradient if that is due and it is in host memory. Any thread may call this. */
void gw_scan_host(gw_op *op);

/*
 * Whether the gradient must be copied from its device to be searched. Where a step can have two
 * phases it need not be, since the norm of the staged mean shows a NaN before anything changes.
 */
bool gw_scan_needs_copy(const gw_op *op);

/* Whether the running push has two phases for that reason alone. */
bool gw_scan_stages(const gw_handle *tensor);

#endif
