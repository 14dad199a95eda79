/* The doctor's checks of the path to a server, which send real data over every transport. */
#ifndef GW_TOOLS_DOCTOR_PEER_H
#define GW_TOOLS_DOCTOR_PEER_H

#include "common/os/net.h"
#include "tools/doctor/check.h"

/* `who` names the server in findings, as in "server 3", and may be empty. */
void gw_check_connect(gw_check_context *context, const char *who, const gw_address *address);

/* Runs gw_check_connect() on `context->peer`, if there is one. */
void gw_check_peer(gw_check_context *context);

#endif
