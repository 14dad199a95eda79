/*
 * An engine's messages about a running transfer: grants, which are answered with chunks; values;
 * and the answers that end it.
 */
#ifndef GW_CLIENT_CORE_TRANSFER_RECEIVE_H
#define GW_CLIENT_CORE_TRANSFER_RECEIVE_H

#include "client/core/connections/parts.h"

/*
 * Says where the payload of a VALUES message lands. Returns false if the message is not expected,
 * or memory ran out.
 */
bool gw_transfer_place(gw_trainer_lane *lane, const gw_msg *msg, gw_span *span);

/* Returns the part that the message was for, or NULL if it breaks the protocol. */
gw_part *gw_transfer_receive(gw_trainer_lane *lane, const gw_msg *msg);

#endif
