/*
 * libmicrohttpd is loaded only when it is wanted. It brings a TLS library with it, which every
 * command would otherwise need in order to start, wherever a wheel or a tarball is taken.
 */
#include "tools/metrics/http.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <string.h>

/* One address cannot take every connection, so a stuck scraper leaves room for the probes. */
enum { MAX_CONNECTIONS = 128, MAX_FROM_ONE_ADDRESS = 32, IDLE_SECONDS = 10 };

#define LIBRARY "libmicrohttpd.so.12"
#define FUNCTION(name) __typeof__(&MHD_##name) name
#define FIND(library, name) (mhd.name = (__typeof__(mhd.name))dlsym(library, "MHD_" #name))

static struct {
    FUNCTION(start_daemon);
    FUNCTION(stop_daemon);
    FUNCTION(create_response_from_buffer);
    FUNCTION(add_response_header);
    FUNCTION(queue_response);
    FUNCTION(destroy_response);
} mhd;

static gw_status load(gw_error *err)
{
    void *library = dlopen(LIBRARY, RTLD_NOW);
    library = library ? library : dlopen(GW_HTTP_DIRECTORY "/" LIBRARY, RTLD_NOW);
    if (library && FIND(library, start_daemon) && FIND(library, stop_daemon) &&
        FIND(library, create_response_from_buffer) && FIND(library, add_response_header) &&
        FIND(library, queue_response) && FIND(library, destroy_response))
        return GW_OK;
    return gw_fail(err, GW_ERR_SYSTEM,
                   "cannot serve metrics: %s; install libmicrohttpd12 (Fedora and conda-forge: "
                   "libmicrohttpd), or leave metrics unset",
                   dlerror());
}

static enum MHD_Result reply(struct MHD_Connection *connection, unsigned code, const gw_buf *text)
{
    struct MHD_Response *response =
        mhd.create_response_from_buffer(text->size, text->data, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    mhd.add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    mhd.add_response_header(response, "X-Content-Type-Options", "nosniff");
    mhd.add_response_header(response, "Allow", "GET, HEAD");
    enum MHD_Result result = mhd.queue_response(connection, code, response);
    mhd.destroy_response(response);
    return result;
}

static enum MHD_Result on_request(void *owner, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **state)
{
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)state;
    gw_http *http = owner;
    gw_buf text = {0};
    bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    unsigned code = reads ? http->get(http, path, &text) : MHD_HTTP_METHOD_NOT_ALLOWED;
    enum MHD_Result result = text.failed ? MHD_NO : reply(connection, code, &text);
    gw_buf_free(&text);
    return result;
}

gw_status gw_http_start(gw_http *http, int listener, gw_error *err)
{
    if (load(err))
        return err->status;
    int copy = fcntl(listener, F_DUPFD_CLOEXEC, 0); /* for the library to close */
    if (copy >= 0)
        http->daemon = mhd.start_daemon(
            MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL,
            NULL, on_request, http, MHD_OPTION_LISTEN_SOCKET, copy, MHD_OPTION_CONNECTION_LIMIT,
            (unsigned)MAX_CONNECTIONS, MHD_OPTION_PER_IP_CONNECTION_LIMIT,
            (unsigned)MAX_FROM_ONE_ADDRESS, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
            MHD_OPTION_END);
    return http->daemon ? GW_OK
                        : gw_fail(err, GW_ERR_SYSTEM, "cannot start serving metrics: %s",
                                  gw_errno_text(errno));
}

void gw_http_stop(gw_http *http)
{
    if (http->daemon)
        mhd.stop_daemon(http->daemon);
}
