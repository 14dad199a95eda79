/*
 * The calling side of the handshake; listener.c has the other. It resolves a name, tries each of
 * its addresses over tcp, takes up TLS if either side wants it, and exchanges proofs of the token:
 *
 *   HELLO ->,  <- CHALLENGE,  PROOF ->,  <- WELCOME
 */
#ifndef GW_COMMON_TRANSPORT_HANDSHAKE_H
#define GW_COMMON_TRANSPORT_HANDSHAKE_H

#include "common/os/resolver.h"
#include "common/transport/tcp/tcp.h"

typedef struct gw_handshake gw_handshake;

struct gw_handshake {
    /* Set by the owner before gw_handshake_start(). */
    gw_loop *loop;
    const gw_settings *settings;
    gw_resolver *resolver;
    gw_tls **keys; /* opened by the first handshake that uses TLS, and closed by the owner */
    gw_address address;
    gw_time timeout; /* for the name, and for each of its addresses */
    gw_hello hello;  /* all but the nonce */
    /* Either may free the handshake. `failed` follows `welcomed` if `socket` breaks in its care. */
    void (*welcomed)(gw_handshake *handshake, const gw_welcome *welcome);
    void (*failed)(gw_handshake *handshake, const gw_error *why);

    gw_conn *socket; /* once welcomed, the owner may take it and leave NULL */

    enum { GW_AWAITS_CHALLENGE, GW_AWAITS_WELCOME, GW_AWAITS_NOTHING } awaits;
    gw_time deadline;
    gw_answer found; /* has no endpoint while the name is being resolved */
    size_t tried;    /* of those endpoints */
    bool uses_tls;
    uint8_t challenge[GW_PROOF_BYTES];
};

/* Any of these four may call `failed`. */
void gw_handshake_start(gw_handshake *handshake);

/* Call it every GW_TICK until the WELCOME. */
void gw_handshake_tick(gw_handshake *handshake);

/* After a WELCOME: starts again at the address that worked. `why` is reported if none is left. */
void gw_handshake_repeat(gw_handshake *handshake, const gw_error *why);

/* The same, for a further stream of the lane that hello.lane names. No other address will do. */
void gw_handshake_add_stream(gw_handshake *handshake, const gw_error *why);

#endif
