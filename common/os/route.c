#include "common/os/route.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

#include "common/os/fds.h"

bool gw_same_host(const gw_endpoint *a, const gw_endpoint *b)
{
    return a->storage.ss_family == b->storage.ss_family &&
           memcmp(gw_endpoint_host(a).data, gw_endpoint_host(b).data, gw_endpoint_host(a).size) ==
               0;
}

static gw_endpoint like(const gw_endpoint *model, const struct sockaddr *address)
{
    gw_endpoint endpoint = *model;
    memcpy(&endpoint.storage, address, model->length);
    return endpoint;
}

bool gw_origin_find(const gw_endpoint *at, gw_origin *origin)
{
    struct ifaddrs *all;
    bool found = false;
    if (getifaddrs(&all))
        return false;
    for (const struct ifaddrs *one = all; one && !found; one = one->ifa_next) {
        if (!one->ifa_addr || one->ifa_addr->sa_family != at->storage.ss_family)
            continue;
        gw_endpoint address = like(at, one->ifa_addr);
        found = gw_same_host(&address, at);
        if (found)
            *origin =
                (gw_origin){address, like(at, one->ifa_netmask), if_nametoindex(one->ifa_name)};
    }
    freeifaddrs(all);
    return found;
}

static bool on_subnet(const gw_origin *origin, const gw_endpoint *to)
{
    const uint8_t *a = gw_endpoint_host(&origin->at).data, *b = gw_endpoint_host(to).data,
                  *mask = gw_endpoint_host(&origin->mask).data;
    for (uint32_t i = 0; i < gw_endpoint_host(to).size; i++)
        if ((a[i] ^ b[i]) & mask[i])
            return false;
    return true;
}

typedef struct route_message {
    struct nlmsghdr header;
    struct rtmsg route;
    char attributes[1024];
} route_message;

static void add_address(route_message *m, unsigned short type, const gw_endpoint *endpoint)
{
    gw_bytes host = gw_endpoint_host(endpoint);
    struct rtattr attribute = {(unsigned short)RTA_LENGTH(host.size), type};
    char *end = (char *)m + m->header.nlmsg_len;
    memcpy(end, &attribute, sizeof attribute);
    memcpy(end + sizeof attribute, host.data, host.size);
    m->header.nlmsg_len += attribute.rta_len;
}

/* Netlink answers during the send(), so this does not wait. */
static bool ask_route(const gw_endpoint *from, const gw_endpoint *to, route_message *m)
{
    uint8_t bits = (uint8_t)(8 * gw_endpoint_host(to).size);
    *m = (route_message){.header = {.nlmsg_len = NLMSG_LENGTH(sizeof m->route),
                                    .nlmsg_type = RTM_GETROUTE,
                                    .nlmsg_flags = NLM_F_REQUEST},
                         .route = {.rtm_family = (uint8_t)to->storage.ss_family,
                                   .rtm_dst_len = bits,
                                   .rtm_src_len = bits}};
    add_address(m, RTA_DST, to);
    add_address(m, RTA_SRC, from);
    gw_fds_lock();
    int fd = gw_fds_unlock(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
    bool answered = fd >= 0 && send(fd, m, m->header.nlmsg_len, 0) > 0 &&
                    recv(fd, m, sizeof *m, MSG_DONTWAIT) > 0 && m->header.nlmsg_len <= sizeof *m &&
                    m->header.nlmsg_type == RTM_NEWROUTE;
    gw_fd_close(fd);
    return answered;
}

static unsigned outgoing_interface(route_message *m)
{
    unsigned interface = 0;
    int left = (int)RTM_PAYLOAD(&m->header);
    for (struct rtattr *at = (void *)m->attributes; RTA_OK(at, left); at = RTA_NEXT(at, left))
        if (at->rta_type == RTA_OIF)
            memcpy(&interface, RTA_DATA(at), sizeof interface);
    return interface;
}

bool gw_origin_reaches(const gw_origin *origin, const gw_endpoint *to)
{
    route_message answer;
    if (origin->at.storage.ss_family != to->storage.ss_family)
        return false;
    if (!ask_route(&origin->at, to, &answer))
        return on_subnet(origin, to);
    if (answer.route.rtm_type == RTN_LOCAL)
        return gw_same_host(&origin->at, to);
    return outgoing_interface(&answer) == origin->interface || on_subnet(origin, to);
}
