/*
 * Starting a transfer: one exchange of messages between a tensor and every engine that owns chunks
 * of it. The handle's `state` says which messages. Any of them can be sent again on a new
 * connection, since the engines know what they have already counted.
 */
#ifndef GW_CLIENT_CORE_TRANSFER_SEND_H
#define GW_CLIENT_CORE_TRANSFER_SEND_H

#include "client/core/connections/parts.h"

/*
 * Sets the tensor's state, and sends on each open lane. The transfer ends when gw_part_try_finish()
 * says so.
 */
void gw_transfer_start(gw_handle *tensor, gw_handle_state state);

/* Starts the second phase of a staged step. */
void gw_transfer_decide(gw_handle *tensor, gw_decision decision, double scale);

/* Asks the part's engine for whatever it has yet to answer. */
void gw_part_send_due(gw_part *part);

/* The STORE message for the running write, or for initial values. */
gw_msg gw_store_request(const gw_handle *tensor);

#endif
