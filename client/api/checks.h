/*
 * Checks of arguments that several calls share. Each sets gw_last_error(), naming `call`, if it
 * fails.
 */
#ifndef GW_CLIENT_API_CHECKS_H
#define GW_CLIENT_API_CHECKS_H

#include <gradwire.h>

/* As gw_check_client(), for the tensor's client. */
gw_status gw_check_tensor(const gw_tensor *tensor, const char *call);

/* Also refuses a table. */
gw_status gw_check_dense(const gw_tensor *tensor, const char *call);
gw_status gw_check_weight(const gw_tensor *tensor, const char *call, double weight);

#endif
