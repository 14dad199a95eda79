/*
 * The calls that declare a tensor, drop it, and read or change its settings. gradwire.h declares
 * the public ones.
 */
#ifndef GW_CLIENT_API_TENSORS_H
#define GW_CLIENT_API_TENSORS_H

#include <gradwire.h>

#include "common/config/spec.h"

/* Declares a dense tensor or a table, once the client has been checked. */
gw_status gw_tensor_declare(gw_client *client, gw_spec spec, const char *settings,
                            gw_tensor **tensor);

#endif
