#include "common/transport/bind.h"

#include <string.h>

#include "common/config/options.h"
#include "common/os/fds.h"
#include "common/transport/auth.h"

/*
 * Whether the address is written as loopback. It is not resolved, since the host's own name may
 * resolve to loopback here and nowhere else.
 */
static bool spells_loopback(const gw_address *address)
{
    gw_endpoint endpoint;
    return gw_address_is_number(address, &endpoint) ? gw_endpoint_is_loopback(&endpoint)
                                                    : strstr(address->host, "localhost") != NULL;
}

/* Debian and others map the host's own name to 127.0.1.1, which no other host can reach. */
static bool own_name_on_loopback(const gw_address *address)
{
    gw_endpoint endpoint;
    gw_error ignored;
    size_t count = 1;
    return *address->host && !spells_loopback(address) &&
           !gw_address_resolve(address, &endpoint, &count, &ignored) &&
           gw_endpoint_is_loopback(&endpoint);
}

static bool advertises_beyond_loopback(const gw_settings *settings)
{
    gw_address address;
    gw_error ignored;
    return !gw_address_parse(settings->net.advertise, &address, &ignored) && *address.host &&
           !spells_loopback(&address);
}

bool gw_is_exposed(const gw_settings *settings, const gw_endpoint *at)
{
    return !gw_endpoint_is_loopback(at) || advertises_beyond_loopback(settings);
}

bool gw_needs_default_tls(const gw_settings *settings, const gw_endpoint *at)
{
    return settings->job.mode == GW_MODE_ROUNDS && !settings->net.tls && *settings->net.token &&
           !gw_settings_given(settings, "tls") && gw_is_exposed(settings, at);
}

static gw_status check_token(const gw_settings *settings, const gw_endpoint *at, gw_error *err)
{
    size_t length = strlen(settings->net.token);
    if (gw_trusts_own_user_only(settings) && !gw_endpoint_is_loopback(at))
        return gw_fail(
            err, GW_ERR_INVALID,
            "listening on %s, beyond loopback, needs a token: set GW_TOKEN or --token-file, "
            "use certificates (--tls-cert), or pass --insecure",
            settings->net.listen);
    if (length && length < GW_MIN_TOKEN_BYTES && !settings->net.insecure &&
        gw_is_exposed(settings, at))
        return gw_fail(err, GW_ERR_INVALID,
                       "a token of under %d bytes can be guessed, and other hosts could reach this "
                       "job; make one with `openssl rand -hex 32`, or keep the job on this host "
                       "with --listen localhost",
                       GW_MIN_TOKEN_BYTES);
    return GW_OK;
}

gw_status gw_listen(const gw_settings *settings, const gw_logger *log, uint16_t default_port,
                    bool confined, int *fd, gw_error *err)
{
    bool may_leave_host = !gw_trusts_own_user_only(settings);
    gw_address address = {"", default_port};
    if (*settings->net.listen && gw_address_parse(settings->net.listen, &address, err))
        return err->status;
    if (!*settings->net.listen &&
        (!may_leave_host || (confined && !advertises_beyond_loopback(settings))))
        address = gw_loopback_address(default_port);
    if (own_name_on_loopback(&address)) {
        gw_log(log, GW_LOG_INFO, "%s resolves to loopback here, so %s", address.host,
               may_leave_host
                   ? "listening on every address"
                   : "other hosts cannot connect; set GW_TOKEN to listen on every address");
        if (may_leave_host)
            *address.host = '\0';
    }
    int listener;
    if (gw_socket_listen(&address, &listener, err))
        return err->status;
    gw_endpoint at = gw_socket_local(listener);
    if (check_token(settings, &at, err)) {
        gw_fd_close(listener);
        return err->status;
    }
    *fd = listener;
    return GW_OK;
}
