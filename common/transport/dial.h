/*
 * The gw_dialer for real networks. It connects over tcp and makes the handshake, and then moves a
 * lane to shm or rdma if the server offers one.
 */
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
    bool shm;                /* lanes may use shm */
    const gw_shared *memory; /* what servers may then read of this process; may be NULL */
    gw_error no_mapping;     /* set if a mapping fails, so that later lanes do without shm */
} gw_net_dialer;

void gw_net_dialer_init(gw_net_dialer *dialer, gw_loop *loop, const gw_settings *settings);

/* No dial may be under way. Its connections may outlive it. */
void gw_net_dialer_close(gw_net_dialer *dialer);

#endif
