/* Where a server listens, which address it gives to trainers, and whether it can use rdma. */
#ifndef GW_SERVER_RUNTIME_SERVER_NETWORK_H
#define GW_SERVER_RUNTIME_SERVER_NETWORK_H

#include "server/runtime/server.h"

/*
 * Chooses the address for trainers to dial. If its host is left empty, the session uses the one
 * from which it reaches the coordinator.
 */
gw_status gw_server_choose_address(gw_server *s, gw_address *advertised, gw_error *err);

/* Sets `rdma`, or else says why not in `no_rdma`. That is a failure only under transport=rdma. */
gw_status gw_server_open_rdma(gw_server *s, gw_error *err);

/* Whether the server has no `listen` setting, and so stays on loopback if its coordinator does. */
bool gw_server_follows_coordinator(const gw_server *s);

/* A first guess. A coordinator that is dialled on loopback may listen elsewhere too. */
bool gw_coordinator_is_beyond_loopback(const gw_settings *settings);

/* Once the coordinator has said where it listens: settles the listener, the address and rdma. */
gw_status gw_server_before_join(gw_session *session, const gw_conn *conn, gw_error *err);

#endif
