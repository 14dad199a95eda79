#include "common/transport/auth.h"

gw_status gw_prove(const char *token, gw_prover prover, const gw_hello *hello,
                   const uint8_t challenge[GW_PROOF_BYTES], const gw_tls_stream *tls,
                   uint8_t proof[GW_PROOF_BYTES], gw_error *err)
{
    gw_buf text = {0};
    uint8_t binding[GW_TLS_BINDING_BYTES];
    if (tls && !gw_tls_binding(tls, binding))
        return gw_fail(err, GW_ERR_SYSTEM, "OpenSSL could not export a channel binding");
    gw_buf_add(&text, &(uint8_t){(uint8_t)prover}, 1);
    gw_frame_write(&text, &(gw_msg){.type = GW_MSG_HELLO, .hello = *hello});
    gw_buf_add(&text, challenge, GW_PROOF_BYTES);
    if (tls)
        gw_buf_add(&text, binding, sizeof binding);
    return gw_sign(token, &text, proof, err);
}
