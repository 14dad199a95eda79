#include "common/transport/auth.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>

gw_status gw_prove(const char *token, gw_prover prover, const gw_hello *hello,
                   const uint8_t challenge[GW_PROOF_BYTES], uint8_t proof[GW_PROOF_BYTES],
                   gw_error *err)
{
    gw_buf text = {0};
    gw_buf_add(&text, &(uint8_t){(uint8_t)prover}, 1);
    gw_frame_write(&text, &(gw_msg){.type = GW_MSG_HELLO, .hello = *hello});
    gw_buf_add(&text, challenge, GW_PROOF_BYTES);
    bool done = !text.failed &&
                HMAC(EVP_sha256(), token, (int)strlen(token), text.data, text.size, proof, NULL);
    gw_buf_free(&text);
    return done ? GW_OK : gw_fail(err, GW_ERR_SYSTEM, "OpenSSL could not compute an HMAC-SHA256");
}

bool gw_secrets_equal(const void *a, const void *b, size_t bytes)
{
    return CRYPTO_memcmp(a, b, bytes) == 0;
}
