/* Finding the NICs, locating them in the host, and choosing those that a server listens on. */
#include "common/transport/rdma/nics.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/config/device_names.h"
#include "common/os/subnet.h"
#include "common/transport/rdma/device.h"

/* The number that the file starts with, or 0. Unlike a query, this is safe on a removed device. */
static uint32_t port_file(const gw_nic *nic, const char *name)
{
    char path[160], text[32] = "";
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/%u/%s", nic->name, nic->port, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    uint32_t number = fgets(text, sizeof text, file) ? (uint32_t)strtoul(text, NULL, 10) : 0;
    fclose(file);
    return number;
}

gw_status gw_nic_check(gw_rdma *rdma, const gw_nic *nic, gw_error *err)
{
    const char *lost = gw_rdma_why_lost(rdma, nic->verbs);
    if (lost)
        return gw_fail(err, GW_ERR_LIMIT, "%s reports: %s", nic->name, lost);
    if (port_file(nic, "state") != IBV_PORT_ACTIVE)
        return gw_fail_with_fix(err, GW_ERR_TRANSPORT, "bring its link up", "port %u of %s is down",
                                nic->port, nic->name);
    return GW_OK;
}

/* Sets `err` only if a device has the address. */
static void try_address(gw_rdma *rdma, struct rdma_event_channel *channel, gw_endpoint at,
                        gw_error *err)
{
    struct rdma_cm_id *id;
    gw_nic *nic = &rdma->nics[rdma->nic_count];
    if (!gw_origin_find(&at, &nic->origin) || rdma_create_id(channel, &id, NULL, RDMA_PS_TCP))
        return;
    if (rdma_bind_addr(id, gw_sockaddr(&at)) == 0 && id->verbs) {
        nic->verbs = id->verbs;
        nic->port = id->port_num;
        snprintf(nic->name, sizeof nic->name, "%s", ibv_get_device_name(id->verbs->device));
        nic->facts.gbps = port_file(nic, "rate");
        rdma->nic_count +=
            gw_device_named(rdma->settings->net.rdma_devices, nic->name, nic->port) &&
            !gw_rdma_check_port(rdma, id, err);
    }
    rdma_destroy_id(id);
}

static bool same_port(const gw_nic *a, const gw_nic *b)
{
    return a->verbs == b->verbs && a->port == b->port;
}

/*
 * Whether to read the host's topology, which takes time and is no use with one NIC on one NUMA
 * node.
 */
static bool layout_matters(const gw_rdma *rdma)
{
    for (uint32_t i = 1; i < rdma->nic_count; i++)
        if (!same_port(&rdma->nics[i], rdma->nics))
            return true;
    return *rdma->settings->net.rdma_near || access("/sys/devices/system/node/node1", F_OK) == 0;
}

static void locate(gw_rdma *rdma)
{
    const char *near = rdma->settings->net.rdma_near;
    gw_topology *topology;
    gw_error err;
    if (!layout_matters(rdma) || sched_getaffinity(0, sizeof(cpu_set_t), &rdma->process.cpus))
        return;
    if (gw_topology_open(&topology, &err)) {
        gw_append(rdma->caveat, sizeof rdma->caveat, "; all NICs count as equally near: %s",
                  err.text);
        return;
    }
    rdma->process = gw_locality_of_cpus(topology, &rdma->process.cpus);
    for (gw_nic *nic = rdma->nics; nic < rdma->nics + rdma->nic_count; nic++)
        gw_locality_of_device(topology, nic->name, &nic->facts.locality);
    if (!*near || !gw_locality_of_device(topology, near, &rdma->anchor)) {
        rdma->anchor = rdma->process;
        if (*near)
            gw_append(rdma->caveat, sizeof rdma->caveat,
                      "; rdma_near=%s is ignored: 'lspci -D' shows no such device", near);
    }
    gw_topology_close(topology);
}

static void note_missing(gw_rdma *rdma)
{
    gw_device_name name;
    for (const char *list = rdma->settings->net.rdma_devices; gw_device_name_next(&list, &name);) {
        bool found = false;
        for (const gw_nic *nic = rdma->nics; nic < rdma->nics + rdma->nic_count; nic++)
            found |= strcmp(nic->name, name.text) == 0 && (!name.port || name.port == nic->port);
        if (!found)
            gw_append(rdma->caveat, sizeof rdma->caveat,
                      "; %s of rdma_devices is absent, is down or has no address: see 'rdma link'",
                      name.text);
    }
}

static void say_no_address(const char *where, const char *which, gw_error *err)
{
    gw_error_set_with_fix(err, GW_ERR_TRANSPORT,
                          "give its interface an address (IPoIB on InfiniBand)",
                          "no RDMA device has an IP address%s%s, so there is no route to one",
                          *which ? where : "", which);
}

/*
 * Keeps only the NICs on the settings' interface. If it has none, all stay, since it may be meant
 * for tcp lanes only.
 */
static void keep_to_interface(gw_rdma *rdma)
{
    unsigned interface =
        *rdma->settings->net.interface ? if_nametoindex(rdma->settings->net.interface) : 0;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < rdma->nic_count; i++)
        if (interface && rdma->nics[i].origin.interface == interface)
            rdma->nics[kept++] = rdma->nics[i];
    rdma->nic_count = kept ? kept : rdma->nic_count;
}

gw_status gw_nics_find(gw_rdma *rdma, gw_error *err)
{
    struct rdma_event_channel *channel;
    gw_endpoint candidates[256];
    size_t count = gw_interface_endpoints("", candidates, GW_LENGTH(candidates));
    if (gw_rdma_channel_open(&channel, err))
        return err->status;
    if (*rdma->settings->net.rdma_subnets)
        say_no_address(" in rdma_subnets=", rdma->settings->net.rdma_subnets, err);
    else
        say_no_address(" among rdma_devices=", rdma->settings->net.rdma_devices, err);
    for (size_t i = 0; i < count && rdma->nic_count < GW_MAX_NICS; i++)
        if (gw_subnets_hold(rdma->settings->net.rdma_subnets, &candidates[i]))
            try_address(rdma, channel, candidates[i], err);
    gw_rdma_channel_close(channel);
    if (!rdma->nic_count)
        return err->status;
    note_missing(rdma);
    keep_to_interface(rdma);
    locate(rdma);
    return GW_OK;
}

const char *gw_rdma_caveat(const gw_rdma *rdma)
{
    return *rdma->caveat ? rdma->caveat + 2 : NULL;
}

/* ---- The NICs that a server listens on ---- */

static void serve_on(gw_rdma *rdma, const gw_nic *nic, gw_error *err)
{
    gw_device *device;
    for (uint32_t i = 0; i < rdma->served_count; i++)
        if (same_port(rdma->served[i], nic))
            return;
    if (rdma->served_count == GW_MAX_RAILS || gw_rdma_device(rdma, nic->verbs, &device, err))
        return;
    gw_append(rdma->chosen, sizeof rdma->chosen, "%s%s at %s", rdma->served_count ? ", " : "",
              nic->name, gw_endpoint_address(&nic->origin.at).host);
    rdma->served[rdma->served_count++] = nic;
}

gw_status gw_rdma_choose(gw_rdma *rdma, const gw_endpoint *preferred, bool alone, gw_error *err)
{
    const char *interface = rdma->settings->net.interface;
    const gw_nic *end = rdma->nics + rdma->nic_count;
    say_no_address(" on interface ", interface, err);
    for (const gw_nic *nic = rdma->nics; nic < end && preferred && !*interface; nic++)
        if (gw_same_host(&nic->origin.at, preferred))
            serve_on(rdma, nic, err);
    if (rdma->served_count && alone && !*rdma->settings->net.rdma_devices)
        return GW_OK;
    for (const gw_nic *nic = rdma->nics; nic < end; nic++)
        if (!*interface || nic->origin.interface == if_nametoindex(interface))
            serve_on(rdma, nic, err);
    return rdma->served_count ? GW_OK : err->status;
}

const char *gw_rdma_chosen(const gw_rdma *rdma)
{
    return rdma->chosen;
}

static uint32_t served_facts(const gw_rdma *rdma, gw_nic_facts facts[GW_MAX_RAILS])
{
    for (uint32_t i = 0; i < rdma->served_count; i++)
        facts[i] = rdma->served[i]->facts;
    return rdma->served_count;
}

uint32_t gw_rdma_engines_wanted(const gw_rdma *rdma)
{
    gw_nic_facts facts[GW_MAX_RAILS];
    return gw_fast_nics(facts, served_facts(rdma, facts));
}

gw_engine_plan gw_rdma_plan(const gw_rdma *rdma, uint32_t engine)
{
    gw_nic_facts facts[GW_MAX_RAILS];
    return gw_plan_engine(facts, served_facts(rdma, facts), &rdma->process, engine,
                          (uint32_t)rdma->settings->server.engines);
}

const char *gw_rdma_plan_device(const gw_rdma *rdma, const gw_engine_plan *plan)
{
    return rdma->served[plan->order[0]]->name;
}
