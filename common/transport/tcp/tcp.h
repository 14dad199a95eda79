/* The tcp transport. Without TLS, payloads go to and from their final place with no copy. */
#ifndef GW_COMMON_TRANSPORT_TCP_TCP_H
#define GW_COMMON_TRANSPORT_TCP_TCP_H

#include "common/transport/base/base_conn.h"
#include "common/transport/tls/tls.h"

/*
 * Takes the socket, which may still be connecting, and `tls`, which may be NULL. On failure closes
 * both and returns NULL.
 */
gw_conn *gw_tcp_wrap_stream(gw_loop *loop, int fd, gw_tls_stream *tls);

/* The same for a new socket, with TLS unless `keys` is NULL. */
gw_conn *gw_tcp_start(gw_loop *loop, int fd, const gw_tls *keys);

/* NULL if the connection is not encrypted. */
const gw_tls_stream *gw_tcp_tls(const gw_conn *conn);

/* The connection still owns it. */
int gw_tcp_socket(const gw_conn *conn);

/* Fills in the connection's two addresses, once it is connected. */
void gw_tcp_learn_addresses(gw_conn *conn);

/* Ends the connection object but not its socket or its TLS, which another thread can then wrap. */
int gw_tcp_unwrap(gw_conn *conn, gw_tls_stream **tls);

#endif
