#include "common/transport/base/secret.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <string.h>

gw_status gw_sign(const char *token, gw_buf *text, uint8_t out[GW_PROOF_BYTES], gw_error *err)
{
    bool done = !text->failed &&
                HMAC(EVP_sha256(), token, (int)strlen(token), text->data, text->size, out, NULL);
    gw_buf_free(text);
    return done ? GW_OK : gw_fail(err, GW_ERR_SYSTEM, "OpenSSL could not compute an HMAC-SHA256");
}

gw_status gw_derive_tls_key(const char *token, uint8_t key[GW_PROOF_BYTES], gw_error *err)
{
    static const char label[] = "gradwire tls 1.3 psk";
    gw_buf text = {0};
    gw_buf_add(&text, label, sizeof label - 1);
    return gw_sign(token, &text, key, err);
}

gw_status gw_derive_site_token(const char *token, gw_site_id site, gw_words *out, gw_error *err)
{
    static const char label[] = "gradwire token of ";
    uint8_t secret[GW_SITE_SECRET_DIGITS / 2];
    gw_buf text = {0};
    *out = gw_site_name(site);
    gw_buf_add(&text, label, sizeof label - 1);
    gw_buf_add(&text, out->text, strlen(out->text));
    if (gw_sign(token, &text, secret, err))
        return err->status;
    for (size_t i = 0; i < sizeof secret; i++)
        gw_append(out->text, sizeof out->text, "%s%02x", i ? "" : "-", secret[i]);
    return GW_OK;
}

bool gw_secrets_equal(const void *a, const void *b, size_t bytes)
{
    return CRYPTO_memcmp(a, b, bytes) == 0;
}
