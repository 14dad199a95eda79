#include "tools/doctor/peer.h"

#include <stdio.h>
#include <string.h>

#include "tools/doctor/probe.h"

typedef struct target {
    gw_check_context *context;
    gw_address address;
    char name[GW_ADDRESS_BYTES + 32];
    gw_rdma *rdma;
} target;

/* Probes each engine, since they may use different NICs. Gives the first failure, or the total. */
static void probe_engines(const target *t, gw_transport_choice transport, gw_probe_result *total)
{
    gw_probe(t->context->settings, t->rdma, transport, &t->address, 0, total);
    for (uint32_t engine = 1; engine < total->engines && !total->error.status; engine++) {
        gw_probe_result one;
        gw_probe(t->context->settings, t->rdma, transport, &t->address, engine, &one);
        total->time += one.time;
        if (one.error.status)
            gw_error_set_with_fix(&total->error, one.error.status, gw_error_fix(&one.error),
                                  "engine %u: %.*s", engine, gw_error_cause_length(&one.error),
                                  one.error.text);
        else if (!strstr(total->device, one.device))
            gw_append(total->device, sizeof total->device, ", %s", one.device);
    }
}

static const char *usual_fix(gw_transport_choice transport, const gw_probe_result *result)
{
    if (result->declined)
        return "run `gradwire doctor` on that host, and compare its transport setting";
    if (result->error.status == GW_ERR_REFUSED)
        return "give both sides the same token and tls settings, and name a server, not a lone "
               "coordinator";
    if (transport == GW_TRANSPORT_RDMA)
        return "check that the hosts' RDMA addresses reach each other, and that no firewall drops "
               "UDP port 4791";
    return transport == GW_TRANSPORT_SHM
               ? "run both as one user in one network namespace, or set shm=false"
               : "start `gradwire doctor --listen :18600` there, and open that port in the "
                 "firewall";
}

static void report_failure(const target *t, gw_transport_choice transport, gw_grade grade,
                           const gw_probe_result *result)
{
    char prefix[sizeof t->name + 32];
    bool normal = grade == GW_GRADE_NOTE;
    snprintf(prefix, sizeof prefix, "%s to %s %s: ", gw_transport_names[transport], t->name,
             normal ? "is not available" : "does not work");
    gw_find_error(t->context, grade, normal ? NULL : usual_fix(transport, result), prefix,
                  &result->error);
}

static void report(const target *t, gw_transport_choice transport, const gw_probe_result *result)
{
    bool needed = t->context->settings->net.transport == transport;
    if (!result->error.status)
        gw_find(t->context, GW_GRADE_OK, NULL,
                "%s to %s works%s%s: %s went to %u engine%s and came back intact, in %.1f ms",
                gw_transport_names[transport], t->name, *result->device ? " through " : "",
                result->device,
                gw_size_text((uint64_t)result->engines * GW_PROBE_ROUNDS * GW_PROBE_BYTES).text,
                result->engines, result->engines == 1 ? "" : "s", 1000 * gw_seconds(result->time));
    else if (result->declined)
        report_failure(t, transport, needed ? GW_GRADE_FAILED : GW_GRADE_NOTE, result);
    else
        report_failure(t, transport,
                       needed || transport == GW_TRANSPORT_TCP ? GW_GRADE_FAILED : GW_GRADE_WARNING,
                       result);
}

/* Every lane starts as a TCP connection, so if that cannot be made the others are not tried. */
static void try_transports(const target *t, const gw_error *no_rdma)
{
    static const gw_transport_choice transports[] = {GW_TRANSPORT_TCP, GW_TRANSPORT_SHM,
                                                     GW_TRANSPORT_RDMA};
    bool any = false;
    for (size_t i = 0; i < GW_LENGTH(transports); i++) {
        gw_probe_result result = {.error = *no_rdma, .declined = true};
        if (transports[i] != GW_TRANSPORT_RDMA || t->rdma)
            probe_engines(t, transports[i], &result);
        report(t, transports[i], &result);
        any |= !result.error.status;
        if (transports[i] == GW_TRANSPORT_TCP && !result.declined && !result.engines)
            return;
    }
    if (!any)
        gw_find(t->context, GW_GRADE_FAILED,
                "mend one of the above, or leave transport at auto there",
                "no transport reaches %s", t->name);
}

void gw_check_connect(gw_check_context *context, const char *who, const gw_address *address)
{
    target t = {.context = context, .address = *address};
    char text[GW_ADDRESS_BYTES];
    gw_error no_rdma = {.status = GW_OK, .text = ""};
    bool present;
    gw_address_format(address, text);
    snprintf(t.name, sizeof t.name, "%s%s%s", who, *who ? " at " : "", text);
    gw_rdma_open(context->settings, &t.rdma, &present, &no_rdma);
    try_transports(&t, &no_rdma);
    gw_rdma_close(t.rdma);
}

void gw_check_peer(gw_check_context *context)
{
    gw_address address;
    gw_error err;
    if (context->peer && !gw_address_parse(context->peer, &address, &err))
        gw_check_connect(context, "", &address);
}
