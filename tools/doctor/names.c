#include "tools/doctor/names.h"

#include <string.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/text.h"
#include "common/os/net.h"

#define SLOW GW_SECOND

enum { MAX_ENDPOINTS = 8 };

/*
 * Resolves a name. `whose` is a phrase such as "the coordinator's"; `own` says it is this host's.
 */
static void check_name(gw_check_context *context, const char *whose, const gw_address *address,
                       bool own)
{
    gw_endpoint found[MAX_ENDPOINTS];
    size_t count = GW_LENGTH(found), first = 0;
    gw_time started = gw_clock();
    gw_error err;
    if (gw_address_resolve(address, found, &count, &err) || !count) {
        gw_find(context, own ? GW_GRADE_WARNING : GW_GRADE_FAILED,
                "add the name to DNS or /etc/hosts, or use an IP address", "%s name: %s", whose,
                count ? err.text : "it has no address");
        return;
    }
    gw_time took = gw_clock() - started;
    while (first + 1 < count && gw_endpoint_is_loopback(&found[first]))
        first++;
    gw_address at = gw_endpoint_address(&found[first]);
    if (took > SLOW)
        gw_find(context, GW_GRADE_WARNING,
                "take servers that do not answer out of /etc/resolv.conf, or use an IP address",
                "%s name %s took %.1fs to resolve", whose, address->host, gw_seconds(took));
    else if (own && gw_endpoint_is_loopback(&found[first]))
        gw_find(context, GW_GRADE_NOTE,
                "do not give this name to listen, or put the host's real address in /etc/hosts",
                "%s name %s means %s here, which no other host can reach", whose, address->host,
                at.host);
    else if (strcmp(address->host, at.host) != 0)
        gw_find(context, GW_GRADE_OK, NULL, "%s name %s is %s", whose, address->host, at.host);
}

static void check_address(gw_check_context *context, const char *whose, const char *text)
{
    gw_address address;
    gw_error err;
    if (text && *text && !gw_address_parse(text, &address, &err))
        check_name(context, whose, &address, false);
}

static void check_interfaces(gw_check_context *context)
{
    const char *interface = context->settings->net.interface;
    gw_endpoint found[MAX_ENDPOINTS];
    size_t count = gw_interface_endpoints(interface, found, GW_LENGTH(found));
    char list[GW_ERROR_BYTES] = "";
    for (size_t i = 0; i < count; i++)
        gw_append(list, sizeof list, "%s%s", i ? ", " : "", gw_endpoint_address(&found[i]).host);
    if (count)
        gw_find(context, GW_GRADE_OK, NULL, "%s has %s", *interface ? interface : "this host",
                list);
    else if (*interface)
        gw_find(context, GW_GRADE_FAILED, "name one that 'ip address' lists",
                "interface=%s does not exist or has no address", interface);
    else
        gw_find(context, GW_GRADE_NOTE, "give an interface an address, if the job spans hosts",
                "this host has no address but loopback");
}

void gw_check_names(gw_check_context *context)
{
    gw_address own = {"", 0};
    gethostname(own.host, sizeof own.host - 1);
    check_interfaces(context);
    check_name(context, "this host's", &own, true);
    check_address(context, "the coordinator's", context->settings->net.coordinator);
    check_address(context, "the peer's", context->peer);
}
