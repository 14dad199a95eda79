/* What follows the end of a tensor's transfer: the request's next transfer, or its end. */
#ifndef GW_CLIENT_CORE_REQUESTS_COMPLETION_H
#define GW_CLIENT_CORE_REQUESTS_COMPLETION_H

#include "client/core/base/handle.h"

/* For when gw_part_try_finish() has returned true. */
void gw_handle_transfer_done(gw_handle *tensor);

#endif
