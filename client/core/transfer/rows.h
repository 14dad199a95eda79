/*
 * A table's transfer on its lanes. The batches are made from the caller's buffers when it starts,
 * and the caller's rows are written only when it ends, so it can start over at any time.
 */
#ifndef GW_CLIENT_CORE_TRANSFER_ROWS_H
#define GW_CLIENT_CORE_TRANSFER_ROWS_H

#include "client/core/connections/parts.h"

gw_status gw_rows_open(gw_handle *table, gw_error *err);

/* Does nothing for a dense tensor. */
void gw_rows_close(gw_handle *table);

/*
 * Makes the batches. A request that fails here is still sent, with no rows, since a step may be
 * waiting for it.
 */
void gw_rows_start(gw_handle *table);

/* Gives a lookup's rows to the caller. */
void gw_rows_finish(gw_handle *table);

/* Adds the part's batch to a PUSH: its size, and if it is small its bytes. */
void gw_rows_describe(const gw_part *part, gw_push_body *push);

/* Sends any request but a push. A lookup that a redial has cut short starts over. */
void gw_rows_ask(gw_part *part, bool joining);

/* These take an engine's messages, and return false if it has broken the protocol. */
bool gw_rows_place(gw_part *part, const gw_msg *msg, gw_span *span);
bool gw_rows_message(gw_part *part, const gw_msg *msg);

#endif
