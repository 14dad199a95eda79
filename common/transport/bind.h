/* Where a process of a job may listen, and what protection that needs. */
#ifndef GW_COMMON_TRANSPORT_BIND_H
#define GW_COMMON_TRANSPORT_BIND_H

#include "common/config/settings.h"
#include "common/os/net.h"

enum { GW_MIN_TOKEN_BYTES = 16 }; /* beyond loopback */

/*
 * Listens where the `listen` setting says. If that is unset, it listens on `default_port`: at every
 * address if the job has a token, certificates or `insecure` and is not `confined` to loopback,
 * and otherwise on loopback. Beyond loopback, it refuses a missing or short token.
 */
gw_status gw_listen(const gw_settings *settings, const gw_logger *log, uint16_t default_port,
                    bool confined, int *fd, gw_error *err);

/* Whether other hosts can reach a listener at this address, directly or by `advertise`. */
bool gw_is_exposed(const gw_settings *settings, const gw_endpoint *at);

/* Whether the job's mode calls for TLS at this address although `tls` was not set. */
bool gw_needs_default_tls(const gw_settings *settings, const gw_endpoint *at);

#endif
