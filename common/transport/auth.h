/* How each side of a handshake proves that it has the token, without sending it. */
#ifndef GW_COMMON_TRANSPORT_AUTH_H
#define GW_COMMON_TRANSPORT_AUTH_H

#include "common/transport/base/secret.h"
#include "common/transport/tls/tls.h"

/* With no token or certificate, the proofs prove nothing, and the peer's user is checked instead.
 */
static inline bool gw_trusts_own_user_only(const gw_settings *settings)
{
    return !*settings->net.token && !*settings->net.tls_cert && !settings->net.insecure;
}

typedef enum { GW_PROOF_OF_CALLER = 1, GW_PROOF_OF_LISTENER = 2 } gw_prover;

/*
 * Computes a proof: the HMAC-SHA256, keyed by the token, of the prover's role, the whole HELLO and
 * the challenge. With `tls`, it is valid on that connection only, so that nobody in between can
 * pass it on.
 */
gw_status gw_prove(const char *token, gw_prover prover, const gw_hello *hello,
                   const uint8_t challenge[GW_PROOF_BYTES], const gw_tls_stream *tls,
                   uint8_t proof[GW_PROOF_BYTES], gw_error *err);

#endif
