/*
 * Sends data to one engine and checks what comes back, over one transport, without joining its job.
 */
#ifndef GW_TOOLS_DOCTOR_PROBE_H
#define GW_TOOLS_DOCTOR_PROBE_H

#include "common/transport/rdma/rdma.h"

enum { GW_PROBE_ROUNDS = 4 };

typedef struct gw_probe_result {
    gw_error error;
    bool declined;    /* nothing is broken: that server does not offer this host the transport */
    uint32_t engines; /* how many the server has; 0 if it never answered */
    gw_time time;     /* that the rounds took */
    char device[64];
} gw_probe_result;

/* `rdma` is needed for GW_TRANSPORT_RDMA only. */
void gw_probe(const gw_settings *settings, gw_rdma *rdma, gw_transport_choice transport,
              const gw_address *server, uint32_t engine, gw_probe_result *result);

#endif
