/* Addresses and sockets. */
#ifndef GW_COMMON_OS_NET_H
#define GW_COMMON_OS_NET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "common/base/codec.h"
#include "common/base/status.h"

enum { GW_DEFAULT_PORT = 18600, GW_HOST_BYTES = 256, GW_ADDRESS_BYTES = GW_HOST_BYTES + 8 };

/* An address as people write it. An empty host means every address. */
typedef struct gw_address {
    char host[GW_HOST_BYTES];
    uint16_t port;
} gw_address;

/* A resolved address, as the kernel takes it. */
typedef struct gw_endpoint {
    struct sockaddr_storage storage;
    socklen_t length;
} gw_endpoint;

/* Takes host, host:port, :port, v6, [v6] and [v6]:port. */
gw_status gw_address_parse(const char *text, gw_address *address, gw_error *err);
void gw_address_format(const gw_address *address, char out[GW_ADDRESS_BYTES]);

/* As gw_address_parse(), with `port` as the default. */
gw_status gw_address_parse_or(const char *text, uint16_t port, gw_address *address, gw_error *err);

/* Whether the host needs no name service, and if so its endpoint. */
bool gw_address_is_number(const gw_address *address, gw_endpoint *endpoint);

/* Blocks if the host is a name. `*count` is the room in `endpoints`, and then how many it holds. */
gw_status gw_address_resolve(const gw_address *address, gw_endpoint *endpoints, size_t *count,
                             gw_error *err);

/* 127.0.0.1, or ::1 on a host with only IPv6, where "localhost" may still mean 127.0.0.1. */
gw_address gw_loopback_address(uint16_t port);

gw_address gw_endpoint_address(const gw_endpoint *endpoint);
gw_bytes gw_endpoint_host(const gw_endpoint *endpoint); /* its 4 or 16 bytes */
void gw_endpoint_set_port(gw_endpoint *endpoint, uint16_t port);
bool gw_endpoint_is_loopback(const gw_endpoint *endpoint);
bool gw_endpoint_is_any(const gw_endpoint *endpoint);

static inline struct sockaddr *gw_sockaddr(gw_endpoint *endpoint)
{
    return (struct sockaddr *)&endpoint->storage;
}

gw_endpoint gw_socket_local(int fd);
gw_endpoint gw_socket_peer(int fd);

/* The local address from which `to` is reached. Sends nothing. */
bool gw_route_source(const gw_address *to, gw_endpoint *source);

/*
 * Lists the addresses of the interface `name`, or of all but loopback if it is empty. IPv4 comes
 * first, and link-local IPv6 is left out.
 */
size_t gw_interface_endpoints(const char *name, gw_endpoint *endpoints, size_t room);

/* Non-blocking sockets, to be closed with gw_fd_close(). */
gw_status gw_socket_listen(const gw_address *address, int *fd, gw_error *err);
int gw_socket_accept(int listener); /* -1 with errno */

/* Connects from the interface's address, if it has one that suits. -1 with errno. */
int gw_socket_connect_from(const char *interface, gw_endpoint *endpoint);

#endif
