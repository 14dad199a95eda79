#include "server/metastore/etcd.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/text.h"

#define LOGIN_TIMEOUT (5 * GW_SECOND) /* etcd hashes the password, slowly on purpose */

enum { DEFAULT_PORT = 2379, MOST_SLOWNESS = 3, HTTP_OK = 200, HTTP_SERVER_ERROR = 500 };

/* ---- Settings ---- */

static gw_status read_endpoint(char *url, gw_etcd_endpoint *endpoint, gw_error *err)
{
    endpoint->tls = strncmp(url, "https://", 8) == 0;
    char *host = url + (endpoint->tls ? 8 : strncmp(url, "http://", 7) == 0 ? 7 : 0);
    char *slash = strchr(host, '/');
    if (slash && !slash[1])
        *slash = '\0';
    if (strpbrk(host, "/?#\"'") ||
        gw_address_parse_or(host, DEFAULT_PORT, &endpoint->address, err) ||
        !*endpoint->address.host || !endpoint->address.port)
        return gw_fail(err, GW_ERR_INVALID,
                       "etcd: '%s' is not a URL such as http://host:2379 or https://host:2379",
                       url);
    return GW_OK;
}

static gw_status check_credentials(const gw_settings *s, gw_error *err)
{
    if (strchr(s->server.etcd, '@'))
        return gw_fail(err, GW_ERR_INVALID,
                       "etcd cannot hold a user or a password: set etcd_user, and "
                       "GW_ETCD_PASSWORD or etcd_password_file");
    if (!*s->server.etcd_user != !*s->server.etcd_password)
        return gw_fail(err, GW_ERR_INVALID,
                       "logging in to etcd needs both etcd_user and a password, from "
                       "GW_ETCD_PASSWORD or etcd_password_file");
    if (!gw_utf8_valid(s->server.etcd_user) || !gw_utf8_valid(s->server.etcd_password))
        return gw_fail(err, GW_ERR_INVALID, "etcd_user and its password must be UTF-8");
    if (*s->server.etcd_key && !*s->server.etcd_cert)
        return gw_fail(err, GW_ERR_INVALID, "etcd_key needs etcd_cert");
    return GW_OK;
}

gw_status gw_etcd_endpoints(const gw_settings *settings, gw_etcd_endpoint out[GW_MAX_ENDPOINTS],
                            size_t *count, gw_error *err)
{
    char list[GW_SETTING_TEXT], *rest;
    if (check_credentials(settings, err))
        return err->status;
    memcpy(list, settings->server.etcd, sizeof list);
    *count = 0;
    for (char *url = strtok_r(list, ", ", &rest); url; url = strtok_r(NULL, ", ", &rest)) {
        if (*count == GW_MAX_ENDPOINTS)
            return gw_fail(err, GW_ERR_INVALID, "etcd takes at most %d URLs", GW_MAX_ENDPOINTS);
        if (read_endpoint(url, &out[*count], err))
            return err->status;
        if (!out[(*count)++].tls && (*settings->server.etcd_ca || *settings->server.etcd_cert))
            return gw_fail(err, GW_ERR_INVALID,
                           "etcd_ca and etcd_cert are for TLS, but %s does not start with https://",
                           url);
    }
    return *count ? GW_OK
                  : gw_fail(err, GW_ERR_INVALID, "etcd='%s' has no URL", settings->server.etcd);
}

gw_status gw_etcd_open(gw_etcd *e, const gw_settings *settings, gw_time timeout,
                       const atomic_bool *cancel, atomic_size_t *answered, gw_error *err)
{
    *e = (gw_etcd){.settings = settings, .answered = answered, .timeout = timeout};
    if (gw_etcd_endpoints(settings, e->endpoints, &e->count, err))
        return err->status;
    return gw_web_open(settings, cancel, &e->web, err);
}

void gw_etcd_close(gw_etcd *e)
{
    gw_web_close(e->web);
    free(e->token);
}

/* ---- Fields ---- */

json_t *gw_etcd_bytes(gw_bytes bytes)
{
    unsigned char *text = malloc(((size_t)bytes.size / 3 + 1) * 4 + 1);
    if (!text)
        return NULL;
    int length = EVP_EncodeBlock(text, bytes.data, (int)bytes.size);
    json_t *string = json_stringn_nocheck((const char *)text, (size_t)length);
    free(text);
    return string;
}

json_t *gw_etcd_number(int64_t number)
{
    return json_sprintf("%" PRId64, number);
}

bool gw_etcd_read_bytes(const json_t *object, const char *field, gw_buf *out)
{
    const json_t *string = json_object_get(object, field);
    const char *text = json_string_value(string);
    size_t length = json_string_length(string);
    out->size = 0;
    if (length % 4 || !gw_buf_reserve(out, length + 1))
        return false;
    int size = length ? EVP_DecodeBlock(out->data, (const unsigned char *)text, (int)length) : 0;
    int padding = length ? (text[length - 1] == '=') + (text[length - 2] == '=') : 0;
    out->size = size < padding ? 0 : (size_t)(size - padding);
    out->data[out->size] = '\0';
    return size >= padding;
}

int64_t gw_etcd_read_number(const json_t *object, const char *field)
{
    const json_t *value = json_object_get(object, field);
    return json_is_string(value) ? strtoll(json_string_value(value), NULL, 10)
                                 : json_integer_value(value);
}

/* ---- Refusals ---- */

/*
 * etcd gives one gRPC code to refusals that need different handling, and its gateway and proxies
 * give none. Only this section reads their messages, and only where the code is not enough.
 */

static const char *advice_for(const char *complaint)
{
    static const char *const table[][2] = {
        {"authentication failed", "; check etcd_user and its password"},
        {"user name is empty", "; set etcd_user and GW_ETCD_PASSWORD"},
        {"permission denied", "; etcd_user must be allowed to read and write under etcd_prefix"},
        {"space exceeded", "; compact and defragment etcd, and disarm its alarm"},
        {"CommonName", "; with authentication on, etcd_cert must have no common name"},
        {"page not found", "; that must be etcd 3.4 or later, with enable-grpc-gateway"},
        {"HTTP request to an HTTPS", "; start the URL with https://"}};
    for (size_t i = 0; i < GW_LENGTH(table); i++)
        if (strstr(complaint, table[i][0]))
            return table[i][1];
    return "";
}

/* The token has run out, or authentication has been turned on or changed since the login. */
static bool needs_login(const gw_etcd *e, const char *text)
{
    return e->refusal == GW_GRPC_UNAUTHENTICATED || strstr(text, "revision of auth store") ||
           (!e->token && strstr(text, "user name is empty"));
}

static gw_status status_of_refusal(int64_t code, long http_status, const char *text)
{
    switch (code) {
    case GW_GRPC_NOT_FOUND: /* which is also the gateway's answer to an unknown method */
        return strstr(text, "lease") ? GW_ERR_EVICTED : GW_ERR_REFUSED;
    case GW_GRPC_CANCELLED:
    case GW_GRPC_UNKNOWN:
    case GW_GRPC_DEADLINE_EXCEEDED:
    case GW_GRPC_INTERNAL:
    case GW_GRPC_UNAVAILABLE:
        return GW_ERR_TRANSPORT;
    default: /* an overload has the same code as a full database, which does not pass */
        return strstr(text, "too many requests") || (!code && http_status >= HTTP_SERVER_ERROR)
                   ? GW_ERR_TRANSPORT
                   : GW_ERR_REFUSED;
    }
}

/* A streaming method reports its failure in an inner "error" object, with HTTP status 200. */
static gw_status judge(gw_etcd *e, const gw_post *post, const json_t *reply, gw_error *err)
{
    const json_t *inner = json_object_get(reply, "error");
    const json_t *failure = json_is_object(inner) ? inner : reply;
    const char *message = json_string_value(json_object_get(failure, "message"));
    if (post->code == HTTP_OK && json_is_object(reply) && !inner)
        return GW_OK;
    e->refusal = gw_etcd_read_number(failure, "code") | gw_etcd_read_number(failure, "grpc_code");
    char text[256] = "";
    if (message)
        gw_append(text, sizeof text, "%s", message);
    else
        gw_append(text, sizeof text, "HTTP status %ld: %.*s", post->code,
                  (int)strcspn((const char *)post->reply.data, "\r\n"), post->reply.data);
    e->logged_in &= !needs_login(e, text);
    return gw_fail(err, status_of_refusal(e->refusal, post->code, text), "%s%s", text,
                   advice_for(text));
}

/* ---- Calls ---- */

static gw_words endpoint_text(const gw_etcd *e)
{
    const gw_etcd_endpoint *endpoint = &e->endpoints[e->current];
    char address[GW_ADDRESS_BYTES];
    gw_words words = {""};
    gw_address_format(&endpoint->address, address);
    gw_append(words.text, sizeof words.text, "%s", address);
    return words;
}

static gw_status post(gw_etcd *e, const char *method, const json_t *request, gw_time timeout,
                      json_t **reply, gw_error *err)
{
    const gw_etcd_endpoint *endpoint = &e->endpoints[e->current];
    char address[GW_ADDRESS_BYTES], url[GW_ADDRESS_BYTES + 64];
    char *body = json_dumps(request, JSON_COMPACT);
    gw_post p = {.url = url, .token = e->token, .body = body, .timeout = timeout << e->slowness};
    gw_address_format(&endpoint->address, address);
    snprintf(url, sizeof url, "http%s://%s/v3/%s", endpoint->tls ? "s" : "", address, method);
    e->refusal = 0;
    gw_status status = body ? gw_web_post(e->web, &p, err) : GW_OK;
    gw_buf_add(&p.reply, "", 1);
    if (!body || p.reply.failed)
        status = gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *reply = status ? NULL : json_loads((const char *)p.reply.data, JSON_DISABLE_EOF_CHECK, NULL);
    if (!status && (status = judge(e, &p, *reply, err))) {
        json_decref(*reply);
        *reply = NULL;
    }
    gw_buf_free(&p.reply);
    free(body);
    return status;
}

static gw_status log_in(gw_etcd *e, gw_error *err)
{
    json_t *reply, *request = json_pack("{s:s, s:s}", "name", e->settings->server.etcd_user,
                                        "password", e->settings->server.etcd_password);
    free(e->token);
    e->token = NULL;
    gw_status status = post(e, "auth/authenticate", request, LOGIN_TIMEOUT, &reply, err);
    const char *token = json_string_value(json_object_get(reply, "token"));
    if (token && !strpbrk(token, "\r\n"))
        e->token = strdup(token);
    if (e->refusal == GW_GRPC_FAILED_PRECONDITION) /* authentication is not enabled */
        status = GW_OK;
    e->logged_in = !status;
    json_decref(request);
    json_decref(reply);
    return status;
}

/* Logs in again once if need be: a token runs out, and does not outlive a restart of etcd. */
static gw_status call_endpoint(gw_etcd *e, const char *method, const json_t *request,
                               json_t **reply, gw_error *err)
{
    bool has_user = *e->settings->server.etcd_user;
    gw_status status = GW_OK;
    for (int attempt = 0; attempt < 2; attempt++) {
        if (has_user && !e->logged_in && log_in(e, err))
            return err->status;
        status = post(e, method, request, e->timeout, reply, err);
        if (!status || !has_user || e->logged_in)
            break;
    }
    return status;
}

gw_status gw_etcd_call(gw_etcd *e, const char *method, json_t *request, json_t **reply,
                       gw_error *err)
{
    gw_error why;
    gw_status status = GW_ERR_TRANSPORT;
    bool slow = false;
    *reply = NULL;
    e->current = *e->answered;
    gw_error_set(err, GW_ERR_TRANSPORT, "cannot reach etcd");
    for (size_t i = 0; i < e->count && (status == GW_ERR_TRANSPORT); i++) {
        status = call_endpoint(e, method, request, reply, &why);
        slow |= status == GW_ERR_TIMEOUT;
        if (status == GW_ERR_TIMEOUT || status == GW_ERR_TRANSPORT) {
            gw_append(err->text, sizeof err->text, "%s at %s (%s)", i ? ", or" : "",
                      endpoint_text(e).text, why.text);
            e->current = (e->current + 1) % e->count;
            status = GW_ERR_TRANSPORT;
        } else if (status) {
            gw_error_set(err, status, "cannot use etcd at %s: %s", endpoint_text(e).text, why.text);
        }
    }
    if (status != GW_ERR_TRANSPORT)
        *e->answered = e->current;
    e->slowness = status && slow ? GW_MIN(e->slowness + 1, (unsigned)MOST_SLOWNESS) : 0;
    json_decref(request);
    return status;
}
