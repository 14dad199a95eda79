/*
 * The listening socket, and the listener's side of the handshake. It admits only callers that prove
 * the token or, in a job that has none, belong to the job's user.
 */
#ifndef GW_COMMON_TRANSPORT_LISTENER_H
#define GW_COMMON_TRANSPORT_LISTENER_H

#include "common/transport/base/base_conn.h"
#include "common/transport/tls/tls.h"

enum { GW_MAX_HANDSHAKES = 1024 };

/* A caller that has proved the token, and awaits WELCOME. Any thread may take it over. */
typedef struct gw_conn_request {
    int fd;
    gw_tls_stream *tls; /* may be NULL */
    gw_hello hello;
    uint8_t proof[GW_PROOF_BYTES];
    bool exposed; /* the listener is beyond loopback */
} gw_conn_request;

static inline bool gw_conn_request_is_for_engine(const gw_conn_request *request)
{
    return request->hello.purpose == GW_PURPOSE_LANE || request->hello.purpose == GW_PURPOSE_STREAM;
}

typedef struct gw_listener {
    /* Set by the owner before gw_listener_open(). */
    gw_loop *loop;
    gw_settings *settings; /* gw_listener_open() turns `tls` on if that is the default here */
    const gw_logger *log;
    void (*admit)(struct gw_listener *listener, const gw_conn_request *request);
    bool takes_sites; /* admits sites; the owner must limit each to the rank in conn->site */
    bool joins;       /* this is a server that joins a coordinator, which decides on TLS */
    bool confined;    /* the job is on loopback, as far as is known */

    gw_tls *tls;
    gw_endpoint at;
    gw_watch watch;
    gw_task ticker;
    gw_link callers;
    size_t caller_count;
    gw_time next_complaint;
} gw_listener;

/* Listens as the settings say; `default_port` serves if they do not. */
gw_status gw_listener_open(gw_listener *listener, uint16_t default_port, gw_error *err);

/*
 * For a server that joins, once it has reached the coordinator. Takes up TLS if the settings now
 * have it, and with no `listen` setting moves onto loopback or off it, to another port.
 */
gw_status gw_listener_match_job(gw_listener *listener, bool confined, gw_error *err);

/* Does nothing to a listener that is not open. */
void gw_listener_close(gw_listener *listener);

/* Logs where it listens. */
void gw_listener_announce(const gw_listener *listener);

/* Where a process on this host reaches the listener. */
void gw_listener_local_address(const gw_listener *listener, char out[GW_ADDRESS_BYTES]);

/* Sends `welcome` with the proof filled in. The connection is to be adopted; NULL on failure. */
gw_conn *gw_conn_request_welcome(const gw_conn_request *request, gw_loop *loop, gw_welcome welcome);
void gw_conn_request_refuse(const gw_conn_request *request, gw_loop *loop, const char *why);

#endif
