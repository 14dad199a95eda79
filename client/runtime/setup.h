/*
 * Making a client, with real connections and a real clock for its trainer, and taking it apart.
 * Functions that fail set gw_last_error().
 */
#ifndef GW_CLIENT_RUNTIME_SETUP_H
#define GW_CLIENT_RUNTIME_SETUP_H

#include <gradwire.h>

#include "client/core/base/op.h"

/* Makes a client, and blocks until it has joined the job. */
gw_status gw_client_open(const char *settings, gw_client **client);

/* Leaves the job, by GW_OP_CLOSE or GW_OP_ABORT. Requests can still be collected afterwards. */
gw_status gw_client_leave(gw_client *client, gw_op_kind kind, const char *reason);

/* Stops the progress thread, and frees the client with its tensors, requests and buffers. */
void gw_client_stop(gw_client *client);

#endif
