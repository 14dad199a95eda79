/* Shared by the files of the TLS layer. */
#ifndef GW_COMMON_TRANSPORT_TLS_PRIVATE_H
#define GW_COMMON_TRANSPORT_TLS_PRIVATE_H

#include <openssl/ssl.h>

#include "common/base/fifo.h"
#include "common/transport/base/secret.h"
#include "common/transport/tls/tls.h"

struct gw_tls {
    SSL_CTX *context;
    gw_tls_side side;
    const char *token; /* the settings', which may change; NULL with certificates */
};

struct gw_tls_stream {
    gw_tls_side side;
    bool by_token;
    const char *token; /* that of its gw_tls; read only during the handshake */
    gw_words identity; /* of the key that a caller offers */
    uint8_t key[GW_PROOF_BYTES];
    SSL *ssl; /* its application data is the stream */
    int fd;

    gw_fifo output;   /* records that the socket has not taken */
    uint32_t records; /* sent under the present key */

    bool drained; /* the socket had no more, the last time that it was read */
    bool starved; /* OpenSSL has no whole record left */
    bool ended;
    int socket_error;
    /* the first bytes that the peer sent, for explaining a failure */
    uint8_t first[2], first_count;

    bool offered_token; /* on a listener: the caller offered a key made from a token */
    bool failed;
    unsigned long failure; /* OpenSSL's code */
};

/* Sets the stream's key, and the identity under which a caller offers it. */
bool gw_tls_take_token(gw_tls_stream *stream, const char *token);

/* The cause of an OpenSSL error code, in words. */
const char *gw_tls_reason(unsigned long code);

#endif
