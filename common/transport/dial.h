/* The dialler for real networks: tcp, the token's handshake, and then shm or rdma where offered. */
#ifndef GW_COMMON_TRANSPORT_DIAL_H
#define GW_COMMON_TRANSPORT_DIAL_H

#include "common/os/resolver.h"
#include "common/transport/rdma/rdma.h"
#include "common/transport/shm/shm.h"
#include "common/transport/tls/tls.h"

typedef struct gw_net_dialer {
    gw_dialer dialer;
    gw_loop *loop;
    const gw_settings *settings;
    gw_rdma_iface *iface; /* NULL if this process cannot use rdma */
    gw_tls *tls;          /* from the first dial that uses TLS */
    gw_resolver resolver;
    bool shm;                /* lanes may use it, */
    const gw_shared *memory; /* and servers may then read this, which may be NULL */
    gw_error no_mapping;     /* why later lanes do without it; see gw_shm_connect() */
} gw_net_dialer;

void gw_net_dialer_init(gw_net_dialer *dialer, gw_loop *loop, const gw_settings *settings);

/* No dial may be under way. Its connections may outlive it. */
void gw_net_dialer_close(gw_net_dialer *dialer);

#endif
