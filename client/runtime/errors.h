/* The calling thread's last failure, which gw_last_error() returns. */
#ifndef GW_CLIENT_RUNTIME_ERRORS_H
#define GW_CLIENT_RUNTIME_ERRORS_H

#include "common/base/status.h"

void gw_set_last_error(const char *format, ...) GW_PRINTF(1, 2);

/* These set the last error, and give its status for the caller to return. */
#define gw_refuse(status, ...) (gw_set_last_error(__VA_ARGS__), (status))
gw_status gw_raise(const gw_error *err);

#endif
