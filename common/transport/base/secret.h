/* The cryptography that the handshake and the transports share. */
#ifndef GW_COMMON_TRANSPORT_BASE_SECRET_H
#define GW_COMMON_TRANSPORT_BASE_SECRET_H

#include "common/proto/wire.h"

/* Computes the HMAC-SHA256 of `text` under `token`, and frees `text`. */
gw_status gw_sign(const char *token, gw_buf *text, uint8_t out[GW_PROOF_BYTES], gw_error *err);

/* Derives the pre-shared key of TLS from the token. No proof in the handshake reveals it. */
gw_status gw_derive_tls_key(const char *token, uint8_t key[GW_PROOF_BYTES], gw_error *err);

/* Derives a site's token from the job's. It reveals neither the job's token nor another site's. */
gw_status gw_derive_site_token(const char *token, gw_site_id site, gw_words *out, gw_error *err);

/* Compares in constant time, so that timing does not tell a peer how much of a guess was right. */
bool gw_secrets_equal(const void *a, const void *b, size_t bytes);

#endif
