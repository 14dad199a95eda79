/* Frames over a socket. Payloads go between the socket and their final place with no copy. */
#ifndef GW_COMMON_TRANSPORT_TCP_H
#define GW_COMMON_TRANSPORT_TCP_H

#include "common/transport/carrier.h"

/* Takes the socket, which may still be connecting. On failure closes it and returns NULL. */
gw_conn *gw_tcp_wrap(gw_loop *loop, int fd, gw_conn_stage stage);

/* Fills in the connection's two addresses, once it is connected. */
void gw_tcp_learn_addresses(gw_conn *conn);

/* Ends the connection object but not its socket, which another thread can then wrap. */
int gw_tcp_unwrap(gw_conn *conn);

#endif
