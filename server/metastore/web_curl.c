/* libcurl is loaded only when it is wanted, since it brings two dozen libraries with it. */
#include "server/metastore/web.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"

enum { MAX_REPLY = 64 << 20 };

#define LIBRARY "libcurl.so.4"
#define FUNCTION(name) __typeof__(&curl_##name) name
#define FIND(library, name) (curl.name = (__typeof__(curl.name))dlsym(library, "curl_" #name))
#define SET(web, option, value) curl.easy_setopt((web)->handle, CURLOPT_##option, value)

static struct {
    bool loaded;
    FUNCTION(global_init);
    FUNCTION(easy_init);
    FUNCTION(easy_setopt);
    FUNCTION(easy_perform);
    FUNCTION(easy_getinfo);
    FUNCTION(easy_strerror);
    FUNCTION(easy_cleanup);
    FUNCTION(slist_append);
    FUNCTION(slist_free_all);
} curl;

struct gw_web {
    CURL *handle;
    const atomic_bool *cancel;
    char complaint[CURL_ERROR_SIZE];
};

static gw_status load(gw_error *err)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    library = library ? library : dlopen(GW_CURL_DIRECTORY "/" LIBRARY, RTLD_NOW);
    if (!library || !FIND(library, global_init) || !FIND(library, easy_init) ||
        !FIND(library, easy_setopt) || !FIND(library, easy_perform) ||
        !FIND(library, easy_getinfo) || !FIND(library, easy_strerror) ||
        !FIND(library, easy_cleanup) || !FIND(library, slist_append) ||
        !FIND(library, slist_free_all))
        return gw_fail(err, GW_ERR_SYSTEM,
                       "cannot use etcd: %s; install libcurl4 (Fedora and conda-forge: libcurl), "
                       "or leave etcd unset",
                       dlerror());
    CURLcode code = curl.global_init(CURL_GLOBAL_DEFAULT);
    curl.loaded = !code;
    return code ? gw_fail(err, GW_ERR_SYSTEM, "cannot start libcurl: %s", curl.easy_strerror(code))
                : GW_OK;
}

static size_t on_data(char *data, size_t size, size_t count, void *owner)
{
    gw_buf *reply = owner;
    if (reply->size > MAX_REPLY)
        return 0;
    gw_buf_add(reply, data, size * count);
    return reply->failed ? 0 : size * count;
}

static int on_progress(void *owner, curl_off_t due_in, curl_off_t in, curl_off_t due_out,
                       curl_off_t out)
{
    (void)due_in;
    (void)in;
    (void)due_out;
    (void)out;
    return *((gw_web *)owner)->cancel;
}

/* A proxy in the environment is meant for the internet, and must not get the password. */
static bool set_up(gw_web *web, const gw_settings *settings)
{
    const char *key =
        *settings->server.etcd_key ? settings->server.etcd_key : settings->server.etcd_cert;
    if (*settings->server.etcd_ca)
        SET(web, CAPATH, NULL); /* not every TLS library has one */
    return !SET(web, NOSIGNAL, 1L) && !SET(web, PROXY, "") &&
           !SET(web, HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           !SET(web, ERRORBUFFER, web->complaint) && !SET(web, WRITEFUNCTION, on_data) &&
           !SET(web, XFERINFOFUNCTION, on_progress) && !SET(web, XFERINFODATA, web) &&
           !SET(web, NOPROGRESS, 0L) &&
           !(*settings->server.etcd_ca && SET(web, CAINFO, settings->server.etcd_ca)) &&
           !(*settings->server.etcd_cert && (SET(web, SSLCERT, settings->server.etcd_cert) ||
                                             SET(web, SSLKEY, key) || SET(web, KEYPASSWD, "")));
}

gw_status gw_web_open(const gw_settings *settings, const atomic_bool *cancel, gw_web **out,
                      gw_error *err)
{
    if (!curl.loaded && load(err))
        return err->status;
    gw_web *web = malloc(sizeof *web);
    if (!web)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *web = (gw_web){.handle = curl.easy_init(), .cancel = cancel};
    if (!web->handle || !set_up(web, settings)) {
        gw_web_close(web);
        return gw_fail(err, GW_ERR_SYSTEM, "cannot use etcd: libcurl refused its options");
    }
    *out = web;
    return GW_OK;
}

/* libcurl has no code for a TLS alert about the client's certificate, so only its text tells. */
static gw_status explain(const gw_web *web, CURLcode code, bool tls, gw_error *err)
{
    const char *text = *web->complaint ? web->complaint : curl.easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
        return gw_fail(err, GW_ERR_REFUSED, "%s; check etcd_ca and the host's name", text);
    if (code == CURLE_SSL_CERTPROBLEM || (strstr(text, "alert") && strstr(text, "certificate")))
        return gw_fail(err, GW_ERR_REFUSED, "%s; check etcd_cert and etcd_key", text);
    const char *advice = code == CURLE_SSL_CONNECT_ERROR     ? "; if it has no TLS, use http://"
                         : code == CURLE_GOT_NOTHING && !tls ? "; if it has TLS, use https://"
                                                             : "";
    return gw_fail(err, code == CURLE_OPERATION_TIMEDOUT ? GW_ERR_TIMEOUT : GW_ERR_TRANSPORT,
                   "%s%s", text, advice);
}

static bool add_header(struct curl_slist **headers, const char *name, const char *value)
{
    char *line;
    if (asprintf(&line, "%s: %s", name, value) < 0)
        return false;
    struct curl_slist *longer = curl.slist_append(*headers, line);
    *headers = longer ? longer : *headers;
    free(line);
    return longer;
}

/*
 * With Hasleader, a member of etcd that has no leader says so at once, and the next one is asked.
 */
gw_status gw_web_post(gw_web *web, gw_post *post, gw_error *err)
{
    struct curl_slist *headers = NULL;
    CURLcode code = CURLE_OUT_OF_MEMORY;
    *web->complaint = '\0';
    if (add_header(&headers, "Content-Type", "application/json") &&
        add_header(&headers, "Expect", "") &&
        add_header(&headers, "Grpc-Metadata-Hasleader", "true") &&
        (!post->token || add_header(&headers, "Authorization", post->token)) &&
        !SET(web, HTTPHEADER, headers) && !SET(web, URL, post->url) &&
        !SET(web, POSTFIELDS, post->body) && !SET(web, WRITEDATA, &post->reply) &&
        !SET(web, TIMEOUT_MS, (long)(post->timeout / GW_MS)))
        code = curl.easy_perform(web->handle);
    curl.easy_getinfo(web->handle, CURLINFO_RESPONSE_CODE, &post->code);
    SET(web, HTTPHEADER, NULL);
    curl.slist_free_all(headers);
    return code ? explain(web, code, strncmp(post->url, "https:", 6) == 0, err) : GW_OK;
}

void gw_web_close(gw_web *web)
{
    if (web)
        curl.easy_cleanup(web->handle);
    free(web);
}
