/* Setting TLS up. Everything is set on a context of our own, and nothing on the process. */
#include "common/transport/tls/private.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

/* Both hash with SHA-256, as a pre-shared key must be tied to one hash. */
#define SUITES "TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256"

enum { READ_AHEAD = 64 << 10 };

static const unsigned char identity[] = "gradwire"; /* a site's key has the site's name instead */

/* ---- The token ---- */

bool gw_tls_take_token(gw_tls_stream *stream, const char *token)
{
    gw_site_id site = gw_site_of_token(token);
    gw_error ignored;
    stream->token = token;
    gw_append(stream->identity.text, sizeof stream->identity.text, "%s",
              site.serial ? gw_site_name(site).text : (const char *)identity);
    return !gw_derive_tls_key(token, stream->key, &ignored);
}

static bool names_site(const unsigned char *name, size_t length, gw_site_id *site)
{
    gw_words text = {""};
    if (length >= sizeof text.text)
        return false;
    memcpy(text.text, name, length);
    return gw_site_parse(text.text, site) == text.text + length;
}

/* A caller may offer several identities, so the key is made anew for each. */
static bool choose_key(gw_tls_stream *stream, gw_site_id site)
{
    gw_words sites_token;
    gw_error ignored;
    if (site.serial && gw_derive_site_token(stream->token, site, &sites_token, &ignored))
        return false;
    return !gw_derive_tls_key(site.serial ? sites_token.text : stream->token, stream->key,
                              &ignored);
}

static SSL_SESSION *session_from_token(SSL *ssl)
{
    static const unsigned char aes_128_gcm[] = {0x13, 0x01};
    const gw_tls_stream *stream = SSL_get_app_data(ssl);
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes_128_gcm);
    SSL_SESSION *session = cipher ? SSL_SESSION_new() : NULL;
    if (session && SSL_SESSION_set1_master_key(session, stream->key, sizeof stream->key) &&
        SSL_SESSION_set_cipher(session, cipher) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_token(SSL *ssl, const EVP_MD *hash, const unsigned char **name, size_t *length,
                       SSL_SESSION **session)
{
    (void)hash;
    const gw_tls_stream *stream = SSL_get_app_data(ssl);
    *name = (const unsigned char *)stream->identity.text;
    *length = strlen(stream->identity.text);
    *session = session_from_token(ssl);
    return *session != NULL;
}

/* A listener with certificates only notes the offer, to explain the failure that follows. */
static int accept_token(SSL *ssl, const unsigned char *name, size_t length, SSL_SESSION **session)
{
    gw_tls_stream *stream = SSL_get_app_data(ssl);
    gw_site_id site = {0};
    bool ours = (length == sizeof identity - 1 && memcmp(name, identity, length) == 0) ||
                names_site(name, length, &site);
    stream->offered_token |= ours;
    *session =
        ours && stream->by_token && choose_key(stream, site) ? session_from_token(ssl) : NULL;
    return 1;
}

/* No CA is trusted, so a listener cannot get round the token by showing a certificate. */
static gw_status use_token(gw_tls *tls, gw_error *err)
{
    if (!*tls->token)
        return gw_fail(err, GW_ERR_INVALID,
                       "tls=true needs a key: set GW_TOKEN or token_file, or tls_cert and tls_ca");
    /* OpenSSL takes the key for a resumed session, which a verifying listener must have named. */
    if (tls->side == GW_TLS_LISTENER)
        SSL_CTX_set_session_id_context(tls->context, identity, sizeof identity - 1);
    SSL_CTX_set_psk_use_session_callback(tls->context, offer_token);
    return GW_OK;
}

/* ---- Certificates ---- */

/* OpenSSL would otherwise ask at the terminal. */
static int no_passphrase(char *out, int size, int writing, void *context)
{
    (void)out, (void)size, (void)writing, (void)context;
    return -1;
}

static gw_status unusable(const char *setting, const char *path, const char *fix, gw_error *err)
{
    return gw_fail_with_fix(err, GW_ERR_INVALID, fix, "cannot use %s %s: %s", setting, path,
                            gw_tls_reason(ERR_peek_error()));
}

/*
 * Checks the listener's own certificate at the start. Otherwise every caller would refuse it, and
 * only they would learn why.
 */
static gw_status check_fit_to_listen(X509 *certificate, const char *path, gw_error *err)
{
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0)
        return gw_fail_with_fix(err, GW_ERR_INVALID, "renew it",
                                "cannot use tls_cert %s: it has expired", path);
    if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        return gw_fail_with_fix(err, GW_ERR_INVALID, "check this host's clock",
                                "cannot use tls_cert %s: it is not valid yet", path);
    if (X509_check_purpose(certificate, X509_PURPOSE_SSL_SERVER, 0) != 1)
        return gw_fail_with_fix(err, GW_ERR_INVALID, "issue one for both serverAuth and clientAuth",
                                "cannot use tls_cert %s: it is not for servers", path);
    return GW_OK;
}

static gw_status use_certificates(gw_tls *tls, const gw_settings *settings, gw_error *err)
{
    SSL_CTX *context = tls->context;
    const char *key = *settings->net.tls_key ? settings->net.tls_key : settings->net.tls_cert;
    SSL_CTX_set_default_passwd_cb(context, no_passphrase);
    if (SSL_CTX_use_certificate_chain_file(context, settings->net.tls_cert) != 1)
        return unusable("tls_cert", settings->net.tls_cert, "name a readable PEM certificate", err);
    if (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return unusable("tls_key", key,
                        "name the key of tls_cert, in a readable PEM file with no passphrase", err);
    if (SSL_CTX_load_verify_locations(context, settings->net.tls_ca, NULL) != 1)
        return unusable("tls_ca", settings->net.tls_ca, "name a readable PEM certificate", err);
    /* So that tls_ca may name an intermediate, and admit only those whom that has signed. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    return tls->side == GW_TLS_LISTENER
               ? check_fit_to_listen(SSL_CTX_get0_certificate(context), settings->net.tls_cert, err)
               : GW_OK;
}

static int verify_own(SSL_CTX *context, int purpose)
{
    STACK_OF(X509) *chain = NULL;
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    int verdict = X509_V_ERR_OUT_OF_MEM;
    SSL_CTX_get0_chain_certs(context, &chain);
    if (check &&
        X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(context),
                            SSL_CTX_get0_certificate(context), chain) &&
        X509_STORE_CTX_set_purpose(check, purpose)) {
        X509_STORE_CTX_set_flags(check, X509_V_FLAG_PARTIAL_CHAIN);
        verdict = X509_verify_cert(check) == 1 ? X509_V_OK : X509_STORE_CTX_get_error(check);
    }
    X509_STORE_CTX_free(check);
    ERR_clear_error();
    return verdict;
}

gw_status gw_tls_check_own(const gw_tls *tls, gw_error *err)
{
    if (tls->token)
        return GW_OK;
    int verdict = verify_own(tls->context, X509_PURPOSE_SSL_SERVER);
    if (verdict == X509_V_OK)
        verdict = verify_own(tls->context, X509_PURPOSE_SSL_CLIENT);
    if (verdict == X509_V_OK)
        return GW_OK;
    return gw_fail_with_fix(
        err, GW_ERR_INVALID, "use one that tls_ca has signed, for both serverAuth and clientAuth",
        "members would refuse tls_cert: %s", X509_verify_cert_error_string(verdict));
}

/* ---- The context ---- */

/* Every connection has a key exchange of its own: none is resumed, or keyed by the token alone. */
static bool restrict_protocol(SSL_CTX *context)
{
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_psk_find_session_callback(context, accept_token);
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD);
    return SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, SUITES) && SSL_CTX_set_num_tickets(context, 0);
}

static gw_status set_up(gw_tls *tls, const gw_settings *settings, gw_error *err)
{
    tls->context =
        SSL_CTX_new(tls->side == GW_TLS_LISTENER ? TLS_server_method() : TLS_client_method());
    if (!tls->context || !restrict_protocol(tls->context))
        return gw_fail(err, GW_ERR_SYSTEM, "OpenSSL cannot set up TLS 1.3: %s",
                       gw_tls_reason(ERR_peek_error()));
    return tls->token ? use_token(tls, err) : use_certificates(tls, settings, err);
}

gw_status gw_tls_open(const gw_settings *settings, gw_tls_side side, gw_tls **out, gw_error *err)
{
    *out = NULL;
    gw_tls *tls = malloc(sizeof *tls);
    if (!tls)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory for TLS");
    *tls = (gw_tls){.side = side, .token = *settings->net.tls_cert ? NULL : settings->net.token};
    gw_status status = set_up(tls, settings, err);
    ERR_clear_error();
    if (status)
        gw_tls_close(tls);
    else
        *out = tls;
    return status;
}

void gw_tls_close(gw_tls *tls)
{
    if (tls)
        SSL_CTX_free(tls->context);
    free(tls);
}
