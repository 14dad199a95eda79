#include "common/os/net.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "common/os/fds.h"

static bool read_port(const char *text, uint16_t *port)
{
    size_t digits = strspn(text, "0123456789");
    unsigned long value = strtoul(text, NULL, 10);
    *port = (uint16_t)value;
    return digits && digits <= 5 && !text[digits] && value <= UINT16_MAX;
}

gw_status gw_address_parse_or(const char *text, uint16_t port, gw_address *address, gw_error *err)
{
    const char *host = text, *colon = strchr(text, ':');
    size_t length = strlen(text);
    bool valid = length > 0;
    if (*text == '[') {
        length = strcspn(++host, "]");
        valid = host[length] == ']' && (!host[length + 1] || host[length + 1] == ':');
        colon = valid && host[length + 1] ? host + length + 1 : NULL;
    } else if (colon && strchr(colon + 1, ':')) {
        colon = NULL;
    } else if (colon) {
        length = (size_t)(colon - text);
    }
    *address = (gw_address){.port = port};
    if (read_port(text, &port) && port) /* "0" is a way to write 0.0.0.0 */
        return gw_fail(err, GW_ERR_INVALID,
                       "'%s' is a port with no host: write HOST:%s, or :%s to listen on every "
                       "address",
                       text, text, text);
    if (!valid || length >= sizeof address->host || strpbrk(text, " \t\r\n/,") ||
        strcspn(host, "[]") < length || (colon && !read_port(colon + 1, &address->port)))
        return gw_fail(
            err, GW_ERR_INVALID,
            "'%.300s' is not an address: write host, host:port or [v6]:port, with a port "
            "up to 65535",
            text);
    memcpy(address->host, host, length);
    return GW_OK;
}

gw_status gw_address_parse(const char *text, gw_address *address, gw_error *err)
{
    return gw_address_parse_or(text, GW_DEFAULT_PORT, address, err);
}

void gw_address_format(const gw_address *address, char out[GW_ADDRESS_BYTES])
{
    bool v6 = strchr(address->host, ':');
    snprintf(out, GW_ADDRESS_BYTES, "%s%s%s:%u", v6 ? "[" : "", address->host, v6 ? "]" : "",
             address->port);
}

static gw_endpoint endpoint_from(const struct sockaddr *address)
{
    gw_endpoint endpoint = {.length = address->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                                                    : sizeof(struct sockaddr_in6)};
    memcpy(&endpoint.storage, address, endpoint.length);
    return endpoint;
}

bool gw_address_is_number(const gw_address *address, gw_endpoint *endpoint)
{
    struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    if (getaddrinfo(address->host, NULL, &hints, &found))
        return false;
    *endpoint = endpoint_from(found->ai_addr);
    gw_endpoint_set_port(endpoint, address->port);
    freeaddrinfo(found);
    return true;
}

gw_status gw_address_resolve(const gw_address *address, gw_endpoint *endpoints, size_t *count,
                             gw_error *err)
{
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    int code = getaddrinfo(*address->host ? address->host : "localhost", NULL, &hints, &found);
    if (code)
        return gw_fail(err, GW_ERR_TRANSPORT, "cannot resolve '%s': %s", address->host,
                       code == EAI_SYSTEM ? gw_errno_text(errno) : gai_strerror(code));
    size_t used = 0;
    for (struct addrinfo *at = found; at && used < *count; at = at->ai_next) {
        endpoints[used] = endpoint_from(at->ai_addr);
        gw_endpoint_set_port(&endpoints[used++], address->port);
    }
    freeaddrinfo(found);
    *count = used;
    return GW_OK;
}

static const struct sockaddr_in *v4(const gw_endpoint *endpoint)
{
    return endpoint->storage.ss_family == AF_INET ? (const void *)&endpoint->storage : NULL;
}

static const struct sockaddr_in6 *v6(const gw_endpoint *endpoint)
{
    return (const void *)&endpoint->storage;
}

gw_address gw_endpoint_address(const gw_endpoint *endpoint)
{
    gw_address address = {"?",
                          ntohs(v4(endpoint) ? v4(endpoint)->sin_port : v6(endpoint)->sin6_port)};
    getnameinfo((const struct sockaddr *)&endpoint->storage, endpoint->length, address.host,
                sizeof address.host, NULL, 0, NI_NUMERICHOST);
    return address;
}

gw_bytes gw_endpoint_host(const gw_endpoint *endpoint)
{
    return v4(endpoint) ? (gw_bytes){&v4(endpoint)->sin_addr, sizeof(struct in_addr)}
                        : (gw_bytes){&v6(endpoint)->sin6_addr, sizeof(struct in6_addr)};
}

void gw_endpoint_set_port(gw_endpoint *endpoint, uint16_t port)
{
    size_t at = v4(endpoint) ? offsetof(struct sockaddr_in, sin_port)
                             : offsetof(struct sockaddr_in6, sin6_port);
    port = htons(port);
    memcpy((char *)&endpoint->storage + at, &port, sizeof port);
}

/* A socket that takes both families shows an IPv4 address inside an IPv6 one. */
bool gw_endpoint_is_loopback(const gw_endpoint *endpoint)
{
    if (v4(endpoint))
        return ntohl(v4(endpoint)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    const struct in6_addr *host = &v6(endpoint)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(host) ||
           (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

bool gw_endpoint_is_any(const gw_endpoint *endpoint)
{
    return v4(endpoint) ? v4(endpoint)->sin_addr.s_addr == htonl(INADDR_ANY)
                        : IN6_IS_ADDR_UNSPECIFIED(&v6(endpoint)->sin6_addr);
}

gw_endpoint gw_socket_local(int fd)
{
    gw_endpoint endpoint = {.length = sizeof endpoint.storage};
    getsockname(fd, gw_sockaddr(&endpoint), &endpoint.length);
    return endpoint;
}

gw_endpoint gw_socket_peer(int fd)
{
    gw_endpoint endpoint = {.length = sizeof endpoint.storage};
    getpeername(fd, gw_sockaddr(&endpoint), &endpoint.length);
    return endpoint;
}

static int open_socket(int family, int type)
{
    gw_fds_lock();
    return gw_fds_unlock(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

bool gw_route_source(const gw_address *to, gw_endpoint *source)
{
    gw_endpoint remote;
    gw_error ignored;
    size_t count = 1;
    if (gw_address_resolve(to, &remote, &count, &ignored) || !count)
        return false;
    int fd = open_socket(remote.storage.ss_family, SOCK_DGRAM);
    bool routed = fd >= 0 && connect(fd, gw_sockaddr(&remote), remote.length) == 0;
    if (routed)
        *source = gw_socket_local(fd);
    gw_fd_close(fd);
    return routed;
}

gw_address gw_loopback_address(uint16_t port)
{
    gw_endpoint source;
    bool has_v4 = gw_route_source(&(gw_address){"127.0.0.1", GW_DEFAULT_PORT}, &source);
    return has_v4 ? (gw_address){"127.0.0.1", port} : (gw_address){"::1", port};
}

size_t gw_interface_endpoints(const char *name, gw_endpoint *endpoints, size_t room)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct ifaddrs *all;
    size_t count = 0;
    if (getifaddrs(&all))
        return 0;
    for (size_t i = 0; i < GW_LENGTH(families); i++) {
        for (struct ifaddrs *at = all; at && count < room; at = at->ifa_next) {
            bool wanted = *name ? strcmp(at->ifa_name, name) == 0 : !(at->ifa_flags & IFF_LOOPBACK);
            if (!wanted || !at->ifa_addr || at->ifa_addr->sa_family != families[i])
                continue;
            gw_endpoint endpoint = endpoint_from(at->ifa_addr);
            if (v4(&endpoint) || !IN6_IS_ADDR_LINKLOCAL(&v6(&endpoint)->sin6_addr))
                endpoints[count++] = endpoint;
        }
    }
    freeifaddrs(all);
    return count;
}

static int listen_at(gw_endpoint *endpoint)
{
    int fd = open_socket(endpoint->storage.ss_family, SOCK_STREAM);
    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (!v4(endpoint))
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(fd, gw_sockaddr(endpoint), endpoint->length) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    gw_fd_close(fd);
    return -1;
}

gw_status gw_socket_listen(const gw_address *address, int *fd, gw_error *err)
{
    gw_endpoint endpoints[8] = {
        {.storage.ss_family = AF_INET6, .length = sizeof(struct sockaddr_in6)},
        {.storage.ss_family = AF_INET, .length = sizeof(struct sockaddr_in)}};
    size_t count = *address->host ? GW_LENGTH(endpoints) : 2;
    if (*address->host && gw_address_resolve(address, endpoints, &count, err))
        return err->status;
    int code = EADDRNOTAVAIL;
    for (size_t i = 0; i < count && code != EADDRINUSE; i++) {
        gw_endpoint_set_port(&endpoints[i], address->port);
        *fd = listen_at(&endpoints[i]);
        if (*fd >= 0)
            return GW_OK;
        code = errno;
    }
    char text[GW_ADDRESS_BYTES];
    gw_address_format(address, text);
    return gw_fail_with_fix(err, GW_ERR_SYSTEM,
                            code == EADDRINUSE
                                ? "stop what holds the port, or choose another with --listen"
                                : "give --listen an address of this host",
                            "cannot listen on %s: %s", text, gw_errno_text(code));
}

static bool bind_to(int fd, const char *interface, const gw_endpoint *peer)
{
    gw_endpoint own[16];
    bool chosen = *interface && !gw_endpoint_is_loopback(peer);
    size_t count = chosen ? gw_interface_endpoints(interface, own, GW_LENGTH(own)) : 0;
    for (size_t i = 0; i < count; i++) {
        if (own[i].storage.ss_family == peer->storage.ss_family) {
            set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
            return bind(fd, gw_sockaddr(&own[i]), own[i].length) == 0;
        }
    }
    return true;
}

int gw_socket_connect_from(const char *interface, gw_endpoint *endpoint)
{
    int fd = open_socket(endpoint->storage.ss_family, SOCK_STREAM);
    if (fd < 0)
        return -1;
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* Otherwise this socket's port, chosen by the kernel, could later refuse a listener. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind_to(fd, interface, endpoint) &&
        (connect(fd, gw_sockaddr(endpoint), endpoint->length) == 0 || errno == EINPROGRESS))
        return fd;
    gw_fd_close(fd);
    return -1;
}

int gw_socket_accept(int listener)
{
    gw_fds_lock();
    int fd = gw_fds_unlock(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd >= 0)
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}
