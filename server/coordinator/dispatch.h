/*
 * Takes each message from a member or a caller to the module that handles it. A handler returns
 * false for a breach of protocol, which ends the connection.
 */
#ifndef GW_SERVER_COORDINATOR_DISPATCH_H
#define GW_SERVER_COORDINATOR_DISPATCH_H

#include "common/proto/conn.h"

typedef struct gw_coordinator gw_coordinator;

/* The handlers of a member's connection, for gw_members.events. */
const gw_conn_events *gw_dispatch_member_events(void);

/* Adopts a new connection as a caller. */
void gw_dispatch_accept(gw_coordinator *c, gw_conn *conn);

#endif
