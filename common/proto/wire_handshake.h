/* The bodies of the messages that open every connection. */
#ifndef GW_COMMON_PROTO_WIRE_HANDSHAKE_H
#define GW_COMMON_PROTO_WIRE_HANDSHAKE_H

#include "common/config/site.h"
#include "common/proto/wire_types.h"

/*
 * What a connection is for: the coordinator, a lane to an engine, or a further stream of a tcp
 * lane.
 */
typedef enum { GW_PURPOSE_CONTROL, GW_PURPOSE_LANE, GW_PURPOSE_STREAM } gw_purpose;

/* A server's offer of shm: a unix socket, and the secret that it takes to connect. */
typedef struct gw_shm_offer {
    uint64_t name; /* 0 if there is no offer */
    uint8_t ticket[GW_NONCE_BYTES];
} gw_shm_offer;

typedef struct gw_hello {
    uint32_t magic, protocol, purpose, engine;
    bool rdma;       /* asks for an RDMA offer */
    bool shm;        /* prefers shm, if that is offered */
    bool tls;        /* will dial again with TLS if it gets USE_TLS */
    gw_site_id site; /* whose token the caller will prove */
    uint8_t nonce[GW_NONCE_BYTES];
    uint8_t lane[GW_NONCE_BYTES]; /* of a further stream: the nonce of its lane's first */
} gw_hello;

typedef struct gw_welcome {
    uint8_t proof[GW_PROOF_BYTES];
    const char *rdma_address; /* one for each port; empty if there is no offer */
    uint8_t ticket[GW_NONCE_BYTES];
    const char *why_not;
    gw_shm_offer shm;
    bool rdma_only, shm_only; /* the server's settings allow no other transport */
    bool exposed;             /* the listener is beyond loopback */
    bool unusable;            /* there is a device, but it does not work */
} gw_welcome;

#endif
