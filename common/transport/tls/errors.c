/* What a failure of TLS means to whoever set the job up. */
#include "common/transport/tls/private.h"

#include <openssl/err.h>

#include "common/proto/wire.h"

#define SAME_KIND "give every member tls_cert and tls_ca, or none"
#define WRONG_TOKEN "the token is wrong; give every member the same GW_TOKEN or token_file"

const char *gw_tls_reason(unsigned long code)
{
    if (ERR_GET_LIB(code) == ERR_LIB_SYS)
        return gw_errno_text(ERR_GET_REASON(code));
    const char *text = ERR_reason_error_string(code);
    return text ? text : "OpenSSL gives no reason";
}

static int reason_of(const gw_tls_stream *stream)
{
    return ERR_GET_LIB(stream->failure) == ERR_LIB_SSL ? ERR_GET_REASON(stream->failure) : 0;
}

/* The alert that the peer sent, or a negative number. */
static int alert_of(const gw_tls_stream *stream)
{
    return reason_of(stream) - SSL_AD_REASON_OFFSET;
}

static const char *mismatch_with_caller(const gw_tls_stream *stream)
{
    if (!stream->by_token && stream->offered_token)
        return "the caller keys TLS by the token, and this job by certificates; " SAME_KIND;
    if (stream->by_token && !stream->offered_token)
        return "this job keys TLS 1.3 by the token, and the caller does not; " SAME_KIND;
    if (reason_of(stream) == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        return "the caller has no certificate; set its tls_cert";
    return reason_of(stream) == SSL_R_BINDER_DOES_NOT_VERIFY ? WRONG_TOKEN : NULL;
}

static const char *mismatch_with_listener(const gw_tls_stream *stream)
{
    int alert = alert_of(stream);
    if (stream->first[0] == GW_MSG_END && !stream->first[1])
        return "this process uses TLS, and the listener does not; give every member the same tls "
               "settings";
    if (!stream->by_token)
        return alert == SSL_AD_HANDSHAKE_FAILURE
                   ? "the listener has no certificate, and may key TLS by the token; " SAME_KIND
                   : NULL;
    if (reason_of(stream) == SSL_R_CERTIFICATE_VERIFY_FAILED)
        return "the listener keys TLS by certificates, and this process by the token; " SAME_KIND;
    /* Releases of OpenSSL differ in which of the two they send. */
    return alert == SSL_AD_ILLEGAL_PARAMETER || alert == SSL_AD_DECRYPT_ERROR ? WRONG_TOKEN : NULL;
}

static const char *objection_to_our_certificate(int alert)
{
    switch (alert) {
    case SSL_AD_CERTIFICATE_EXPIRED:
        return "it has expired; renew it";
    case SSL_AD_UNKNOWN_CA:
    case SSL_AD_DECRYPT_ERROR:
        return "the peer's tls_ca did not sign it; use one that it did";
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
        return "it is for another purpose; issue one for both serverAuth and clientAuth";
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_CERTIFICATE_UNKNOWN:
        return "it is not valid; check the hosts' clocks, and see the peer's log";
    default:
        return NULL;
    }
}

void gw_tls_explain(const gw_tls_stream *stream, gw_error *why)
{
    bool listening = stream->side == GW_TLS_LISTENER;
    const char *peer = listening ? "caller" : "listener";
    const char *mismatch = (listening ? mismatch_with_caller : mismatch_with_listener)(stream);
    const char *objection = objection_to_our_certificate(alert_of(stream));
    long verdict = SSL_get_verify_result(stream->ssl);
    if (mismatch)
        gw_error_set(why, GW_ERR_REFUSED, "%s", mismatch);
    else if (verdict != X509_V_OK)
        gw_error_set(why, GW_ERR_REFUSED,
                     "the %s's certificate is not accepted: %s; it needs a current one that tls_ca "
                     "has signed",
                     peer, X509_verify_cert_error_string(verdict));
    else if (objection)
        gw_error_set(why, GW_ERR_REFUSED, "the %s does not accept this process's tls_cert: %s",
                     peer, objection);
    else
        gw_error_set(why, GW_ERR_TRANSPORT, "TLS failed: %s", gw_tls_reason(stream->failure));
}
