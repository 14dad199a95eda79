#include "server/runtime/server_network.h"

#include <string.h>

#include "common/transport/bind.h"

gw_status gw_server_choose_address(gw_server *s, gw_address *advertised, gw_error *err)
{
    const char *interface = s->settings.net.interface;
    gw_endpoint at;
    bool everywhere = gw_endpoint_is_any(&s->listener.at);
    *advertised = gw_endpoint_address(&s->listener.at);
    if (*s->settings.net.advertise)
        return gw_address_parse_or(s->settings.net.advertise, advertised->port, advertised, err);
    if (!*interface) {
        if (everywhere)
            *advertised->host = '\0';
        return GW_OK;
    }
    if (!gw_interface_endpoints(interface, &at, 1))
        return gw_fail(err, GW_ERR_INVALID,
                       "interface=%s does not exist or has no address; see 'ip address'",
                       interface);
    if (everywhere)
        memcpy(advertised->host, gw_endpoint_address(&at).host, sizeof advertised->host);
    else if (!s->listener.confined && strcmp(advertised->host, gw_endpoint_address(&at).host) != 0)
        return gw_fail(err, GW_ERR_INVALID,
                       "interface=%s has the address %s, but the server listens only on %s; listen "
                       "on every address, with a token",
                       interface, gw_endpoint_address(&at).host, advertised->host);
    return GW_OK;
}

gw_status gw_server_open_rdma(gw_server *s, gw_error *err)
{
    gw_endpoint preferred = s->listener.at;
    gw_address coordinator;
    bool present = false;
    bool has_preference = !gw_endpoint_is_any(&preferred) ||
                          (!gw_address_parse(s->settings.net.coordinator, &coordinator, err) &&
                           gw_route_source(&coordinator, &preferred));
    if (!gw_may_use(&s->settings, GW_TRANSPORT_RDMA))
        gw_error_set(err, GW_OK, "it has transport=%s",
                     gw_transport_names[s->settings.net.transport]);
    else if (gw_tls_bars_rdma(&s->settings))
        gw_error_set(err, GW_OK, "%s", gw_tls_bars_rdma(&s->settings));
    else if (!gw_rdma_open(&s->settings, &s->rdma, &present, err) &&
             !gw_rdma_choose(s->rdma, has_preference ? &preferred : NULL,
                             !gw_endpoint_is_any(&s->listener.at), err))
        return GW_OK;
    gw_rdma_close(s->rdma);
    s->rdma = NULL;
    if (s->settings.net.transport == GW_TRANSPORT_RDMA)
        return gw_fail(err, GW_ERR_TRANSPORT,
                       "transport=rdma does not work here: %s; transport=auto would use tcp",
                       err->text);
    gw_error_set(&s->no_rdma, present ? GW_ERR_TRANSPORT : GW_OK, "%s", err->text);
    return GW_OK;
}

/* ---- Joining ---- */

bool gw_server_follows_coordinator(const gw_server *s)
{
    return s->listener.joins && !*s->settings.net.listen;
}

bool gw_coordinator_is_beyond_loopback(const gw_settings *settings)
{
    gw_address coordinator;
    gw_endpoint source;
    gw_error ignored;
    return !gw_address_parse(settings->net.coordinator, &coordinator, &ignored) &&
           gw_route_source(&coordinator, &source) && !gw_endpoint_is_loopback(&source);
}

gw_status gw_server_before_join(gw_session *session, const gw_conn *conn, gw_error *err)
{
    gw_server *s = GW_OWNER(session, gw_server, session);
    bool confined = gw_server_follows_coordinator(s) && conn->loopback && !conn->exposed;
    s->coordinator_exposed = conn->exposed;
    if (gw_listener_match_job(&s->listener, confined, err) ||
        gw_server_choose_address(s, &session->advertised, err))
        return err->status;
    if (gw_tls_bars_rdma(&s->settings) && gw_may_use(&s->settings, GW_TRANSPORT_RDMA)) {
        gw_rdma_close(s->rdma);
        s->rdma = NULL;
        gw_error_set(&s->no_rdma, GW_OK, "%s", gw_tls_bars_rdma(&s->settings));
    }
    if (gw_server_follows_coordinator(s))
        gw_listener_announce(&s->listener);
    return GW_OK;
}
