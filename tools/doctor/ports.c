#include "tools/doctor/ports.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include "common/config/device_names.h"

enum { ROCE_HEADERS = 104 }; /* what an Ethernet MTU must hold beyond the port's, rounded up */

typedef struct port {
    struct ibv_context *verbs;
    uint32_t number;
    struct ibv_port_attr attr;
    char name[IBV_SYSFS_NAME_MAX + 16];
    char interface[IF_NAMESIZE + 16];
    struct ibv_gid_entry best; /* RoCE v2 before v1, and IPv4 before IPv6 */
    int merit;                 /* of that one; 0 if no GID has a routable address */
} port;

static bool is_roce(const port *p)
{
    return p->attr.link_layer == IBV_LINK_LAYER_ETHERNET &&
           p->verbs->device->transport_type == IBV_TRANSPORT_IB;
}

static struct in6_addr address_of(const struct ibv_gid_entry *entry)
{
    struct in6_addr address;
    memcpy(&address, entry->gid.raw, sizeof address);
    return address;
}

static void read_gids(port *p)
{
    snprintf(p->interface, sizeof p->interface, "INTERFACE");
    for (int index = 0; index < p->attr.gid_tbl_len; index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(p->verbs, p->number, (uint32_t)index, &entry, 0))
            continue;
        struct in6_addr address = address_of(&entry);
        int merit =
            IN6_IS_ADDR_LINKLOCAL(&address)
                ? 0
                : 1 + IN6_IS_ADDR_V4MAPPED(&address) + 2 * (entry.gid_type == IBV_GID_TYPE_ROCE_V2);
        if (merit > p->merit || !p->merit)
            if_indextoname(entry.ndev_ifindex, p->interface);
        if (merit > p->merit) {
            p->best = entry;
            p->merit = merit;
        }
    }
}

static void check_gids(gw_check_context *context, const port *p)
{
    struct in6_addr address = address_of(&p->best);
    bool v4 = IN6_IS_ADDR_V4MAPPED(&address);
    char text[INET6_ADDRSTRLEN], fix[128];
    inet_ntop(v4 ? AF_INET : AF_INET6, address.s6_addr + (v4 ? 12 : 0), text, sizeof text);
    snprintf(fix, sizeof fix, "as root: ip address add ADDRESS/PREFIX dev %s", p->interface);
    if (!p->merit)
        gw_find(context, GW_GRADE_WARNING, fix, "%s has no GID with an address that can be routed",
                p->name);
    else if (p->best.gid_type != IBV_GID_TYPE_ROCE_V2)
        gw_find(context, GW_GRADE_WARNING,
                "enable RoCE v2 in the NIC, or keep the job in one subnet",
                "%s has only RoCE v1 GIDs, such as %s, which routers do not pass", p->name, text);
    else
        gw_find(context, GW_GRADE_OK, NULL, "%s has GID %u for %s on %s, RoCE v2", p->name,
                p->best.gid_index, text, p->interface);
}

static void check_mtu(gw_check_context *context, const port *p)
{
    int active = 128 << p->attr.active_mtu, most = 128 << p->attr.max_mtu;
    char fix[192] = "raise the partition's mtu in the subnet manager, and on the switches";
    if (p->attr.link_layer == IBV_LINK_LAYER_ETHERNET)
        snprintf(fix, sizeof fix,
                 "on every host, once the switches allow it: ip link set %s mtu %d", p->interface,
                 most + ROCE_HEADERS);
    if (active < most)
        gw_find(context, GW_GRADE_WARNING, fix, "%s sends packets of %d bytes, and could send %d",
                p->name, active, most);
    else
        gw_find(context, GW_GRADE_OK, NULL, "%s sends packets of %d bytes, its largest", p->name,
                active);
}

static void check_port(gw_check_context *context, port *p)
{
    bool ethernet = p->attr.link_layer == IBV_LINK_LAYER_ETHERNET;
    if (p->attr.state != IBV_PORT_ACTIVE) {
        gw_find(context, GW_GRADE_WARNING,
                p->attr.state == IBV_PORT_INIT && !ethernet
                    ? "start a subnet manager, such as opensm, on the fabric"
                    : "check its cable, and bring its link up; 'rdma link' names the interface",
                "%s is %s", p->name, ibv_port_state_str(p->attr.state));
        return;
    }
    if (ethernet)
        gw_find(context, GW_GRADE_OK, NULL, "%s is active, on Ethernet", p->name);
    else
        gw_find(context, GW_GRADE_OK, NULL, "%s is active, on InfiniBand with LID %u", p->name,
                p->attr.lid);
    read_gids(p);
    context->check = "gid";
    if (is_roce(p))
        check_gids(context, p);
    context->check = "mtu";
    check_mtu(context, p);
    context->check = "port";
}

static void check_device(gw_check_context *context, struct ibv_context *verbs)
{
    const char *name = ibv_get_device_name(verbs->device);
    struct ibv_device_attr limits = {0};
    ibv_query_device(verbs, &limits);
    for (uint32_t number = 1; number <= limits.phys_port_cnt; number++) {
        port p = {.verbs = verbs, .number = number};
        snprintf(p.name, sizeof p.name, "port %u of %s", number, name);
        if (!gw_device_named(context->settings->net.rdma_devices, name, number))
            continue;
        if (ibv_query_port(verbs, (uint8_t)number, &p.attr))
            gw_find(context, GW_GRADE_WARNING, "look for the driver's errors in dmesg",
                    "%s cannot be queried", p.name);
        else
            check_port(context, &p);
    }
}

void gw_check_ports(gw_check_context *context)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    for (size_t i = 0; devices && devices[i]; i++) {
        const char *name = ibv_get_device_name(devices[i]);
        if (!gw_device_named(context->settings->net.rdma_devices, name, 0))
            continue;
        struct ibv_context *verbs = ibv_open_device(devices[i]);
        if (verbs) {
            check_device(context, verbs);
            ibv_close_device(verbs);
        } else {
            gw_find(context, GW_GRADE_WARNING, "check the permissions of /dev/infiniband",
                    "%s cannot be opened", name);
        }
    }
    if (devices)
        ibv_free_device_list(devices);
}
