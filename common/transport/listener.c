#include "common/transport/listener.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/os/fds.h"
#include "common/os/peer_user.h"
#include "common/transport/auth.h"
#include "common/transport/bind.h"
#include "common/transport/tcp/tcp.h"

#define HANDSHAKE_TIMEOUT (10 * GW_SECOND)

typedef struct caller {
    gw_link link;
    gw_listener *listener;
    gw_watch silent; /* its socket, until the first bytes show whether it speaks TLS */
    gw_conn *conn;
    gw_endpoint from;
    gw_time arrived;
    bool challenged;
    gw_hello hello;
    uint8_t challenge[GW_PROOF_BYTES];
} caller;

static void forget(caller *c)
{
    gw_loop_watch(c->listener->loop, &c->silent, 0);
    gw_fd_close(c->silent.fd);
    gw_conn_close(&c->conn);
    gw_list_remove(&c->link);
    c->listener->caller_count--;
    free(c);
}

/* At most one refusal a second is a warning, so that a port scanner cannot flood the log. */
static gw_log_level complaint_level(gw_listener *listener)
{
    if (listener->loop->now < listener->next_complaint)
        return GW_LOG_DEBUG;
    listener->next_complaint = listener->loop->now + GW_SECOND;
    return GW_LOG_WARNING;
}

static void complain(const caller *c, const char *why)
{
    gw_log(c->listener->log, complaint_level(c->listener), "refused a caller from %s: %s",
           gw_endpoint_address(&c->from).host, why);
}

static void refuse(caller *c, const char *why)
{
    gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED, why);
    complain(c, why);
    gw_conn_send(c->conn, &end);
    forget(c);
}

/* Sites need a job that has a token, or anyone could derive theirs. */
static bool takes_site(const gw_listener *listener, const gw_hello *hello)
{
    return listener->takes_sites && *listener->settings->net.token &&
           hello->purpose <= GW_PURPOSE_STREAM;
}

/*
 * Answers a caller that came without TLS. USE_TLS is not authenticated, and need not be: it can
 * only lead to TLS, and a listener with TLS never gives the proof that would make a caller go on
 * without.
 */
static void insist_on_tls(caller *c, const gw_hello *hello)
{
    if (hello->tls && !*c->listener->settings->net.tls_cert) {
        gw_conn_send(c->conn, &(gw_msg){.type = GW_MSG_USE_TLS});
        forget(c);
    } else {
        refuse(c, *c->listener->settings->net.tls_cert
                      ? "the job uses TLS with certificates, and the caller does not; give it "
                        "tls_cert and tls_ca"
                      : "the job uses TLS, and the caller has tls=false or no token; give it the "
                        "job's token, and leave its tls unset");
    }
}

static void on_hello(caller *c, const gw_hello *hello)
{
    gw_msg challenge = {.type = GW_MSG_CHALLENGE};
    gw_error err;
    if (hello->protocol != GW_PROTOCOL) {
        snprintf(err.text, sizeof err.text,
                 "the caller speaks protocol %u and the listener %d; run one version of gradwire "
                 "everywhere",
                 hello->protocol, GW_PROTOCOL);
        refuse(c, err.text);
    } else if (c->listener->tls && !gw_tcp_tls(c->conn)) {
        insist_on_tls(c, hello);
    } else if (gw_trusts_own_user_only(c->listener->settings) &&
               gw_check_peer_user(gw_tcp_socket(c->conn), "caller", &err)) {
        gw_append(err.text, sizeof err.text,
                  ", and a job with no token admits only its own user; give every member the same "
                  "GW_TOKEN");
        refuse(c, err.text);
    } else if (hello->site.serial && !takes_site(c->listener, hello)) {
        refuse(c,
               "a site's token is of no use here: it is for a trainer of a job that has a token");
    } else if (gw_random(c->challenge, sizeof c->challenge, &err)) {
        refuse(c, err.text);
    } else {
        c->hello = *hello;
        c->challenged = true;
        memcpy(challenge.proof, c->challenge, sizeof c->challenge);
        gw_conn_send(c->conn, &challenge);
    }
}

static const char *why_wrong(const caller *c)
{
    if (c->hello.site.serial)
        return "the site's token is mistyped, or was not made from this job's";
    return *c->listener->settings->net.token
               ? "the token is wrong or missing; give every member the same GW_TOKEN or token_file"
               : "the caller has a token and this job has none; give every member the same "
                 "GW_TOKEN, or none";
}

static void on_proof(caller *c, const uint8_t *proof)
{
    gw_listener *listener = c->listener;
    gw_site_id site = c->hello.site;
    gw_words sites_token;
    const char *token = site.serial ? sites_token.text : listener->settings->net.token;
    const gw_tls_stream *tls = gw_tcp_tls(c->conn);
    gw_conn_request request = {.hello = c->hello,
                               .exposed = !gw_endpoint_is_loopback(&listener->at)};
    uint8_t expected[GW_PROOF_BYTES];
    gw_error err;
    if ((site.serial &&
         gw_derive_site_token(listener->settings->net.token, site, &sites_token, &err)) ||
        gw_prove(token, GW_PROOF_OF_CALLER, &c->hello, c->challenge, tls, expected, &err) ||
        gw_prove(token, GW_PROOF_OF_LISTENER, &c->hello, c->challenge, tls, request.proof, &err)) {
        refuse(c, err.text);
    } else if (!gw_secrets_equal(proof, expected, sizeof expected)) {
        refuse(c, why_wrong(c));
    } else {
        request.fd = gw_tcp_unwrap(c->conn, &request.tls);
        c->conn = NULL;
        forget(c);
        listener->admit(listener, &request);
    }
}

static void on_message(void *owner, const gw_msg *msg)
{
    caller *c = owner;
    if (msg->type == GW_MSG_HELLO && !c->challenged)
        on_hello(c, &msg->hello);
    else if (msg->type == GW_MSG_PROOF && c->challenged)
        on_proof(c, msg->proof);
    else
        forget(c);
}

static void on_closed(void *owner, const gw_error *why)
{
    caller *c = owner;
    if (why->status == GW_ERR_REFUSED)
        complain(c, why->text);
    else
        gw_log(c->listener->log, GW_LOG_DEBUG, "dropped a caller: %s", why->text);
    c->conn = NULL;
    forget(c);
}

static const gw_conn_events caller_events = {.message = on_message, .closed = on_closed};

/* A caller without the job's TLS gets as far as its HELLO, and is then told of it. */
static void on_first_bytes(gw_watch *watch, uint32_t events)
{
    (void)events;
    caller *c = GW_OWNER(watch, caller, silent);
    gw_listener *listener = c->listener;
    uint8_t first[2] = {0, 3}; /* if only one byte has arrived, it alone decides */
    int fd = watch->fd;
    if (recv(fd, first, sizeof first, MSG_PEEK) < 0 && errno == EAGAIN)
        return;
    bool speaks_tls = gw_looks_like_tls(first);
    gw_loop_watch(listener->loop, watch, 0);
    watch->fd = -1;
    c->conn = gw_tcp_start(listener->loop, fd, speaks_tls ? listener->tls : NULL);
    if (!c->conn)
        forget(c);
    else if (speaks_tls && !listener->tls)
        refuse(
            c,
            "the caller uses TLS, and the job does not; give every member the same tls settings");
    else
        gw_conn_adopt(c->conn, &caller_events, c);
}

static void drop_oldest(gw_listener *listener)
{
    forget(GW_OWNER(gw_list_pop(&listener->callers), caller, link));
}

static void greet(gw_listener *listener, int fd)
{
    caller *c = malloc(sizeof *c);
    if (!c) {
        gw_fd_close(fd);
        return;
    }
    if (listener->caller_count == GW_MAX_HANDSHAKES)
        drop_oldest(listener);
    *c = (caller){.listener = listener,
                  .silent = {.fd = fd, .ready = on_first_bytes},
                  .from = gw_socket_peer(fd),
                  .arrived = listener->loop->now};
    gw_list_add(&listener->callers, &c->link);
    listener->caller_count++;
    if (!gw_loop_watch(listener->loop, &c->silent, EPOLLIN))
        forget(c);
}

static void on_acceptable(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_listener *listener = GW_OWNER(watch, gw_listener, watch);
    int fd = gw_socket_accept(watch->fd);
    if (fd >= 0) {
        greet(listener, fd);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        gw_log(listener->log, complaint_level(listener),
               "cannot accept a connection: %s; check 'ulimit -n'", gw_errno_text(errno));
        if (listener->caller_count)
            drop_oldest(listener);
        else
            gw_loop_watch(listener->loop, watch, 0); /* until the next tick */
    }
}

static void on_tick(gw_task *task)
{
    gw_listener *listener = GW_OWNER(task, gw_listener, ticker);
    gw_loop_watch(listener->loop, &listener->watch, EPOLLIN);
    GW_LIST_EACH (c, &listener->callers, caller, link)
        if (listener->loop->now - c->arrived > HANDSHAKE_TIMEOUT)
            forget(c);
}

/* ---- Listening ---- */

static gw_status open_tls(gw_listener *listener, gw_error *err)
{
    return listener->settings->net.tls && !listener->tls
               ? gw_tls_open(listener->settings, GW_TLS_LISTENER, &listener->tls, err)
               : GW_OK;
}

gw_status gw_listener_open(gw_listener *listener, uint16_t default_port, gw_error *err)
{
    gw_site_id site = gw_site_of_token(listener->settings->net.token);
    if (site.serial)
        return gw_fail(err, GW_ERR_INVALID,
                       "the token %s is good only for the trainer of rank %u; this needs the job's",
                       gw_site_name(site).text, site.rank);
    if (gw_listen(listener->settings, listener->log, default_port, listener->confined,
                  &listener->watch.fd, err))
        return err->status;
    listener->at = gw_socket_local(listener->watch.fd);
    if (!listener->joins && gw_needs_default_tls(listener->settings, &listener->at))
        listener->settings->net.tls = true;
    if (open_tls(listener, err)) {
        gw_fd_close(listener->watch.fd);
        return err->status;
    }
    listener->watch.ready = on_acceptable;
    listener->ticker.run = on_tick;
    gw_list_init(&listener->callers);
    gw_loop_every_tick(listener->loop, &listener->ticker);
    on_tick(&listener->ticker);
    return GW_OK;
}

/*
 * Handshakes that are under way began under the old address and TLS settings, so they are dropped.
 */
gw_status gw_listener_match_job(gw_listener *listener, bool confined, gw_error *err)
{
    int fd;
    GW_LIST_EACH (c, &listener->callers, caller, link)
        forget(c);
    if (confined != listener->confined && !*listener->settings->net.listen) {
        if (gw_listen(listener->settings, listener->log, 0, confined, &fd, err))
            return err->status;
        gw_loop_watch(listener->loop, &listener->watch, 0);
        gw_fd_close(listener->watch.fd);
        listener->watch.fd = fd;
        listener->at = gw_socket_local(fd);
        listener->confined = confined;
        on_tick(&listener->ticker);
    }
    return open_tls(listener, err);
}

void gw_listener_close(gw_listener *listener)
{
    if (!gw_linked(&listener->ticker.link))
        return;
    gw_list_remove(&listener->ticker.link);
    GW_LIST_EACH (c, &listener->callers, caller, link)
        forget(c);
    gw_loop_watch(listener->loop, &listener->watch, 0);
    gw_fd_close(listener->watch.fd);
    gw_tls_close(listener->tls);
}

void gw_listener_announce(const gw_listener *listener)
{
    gw_address address = gw_endpoint_address(&listener->at);
    char text[GW_ADDRESS_BYTES];
    gw_address_format(&address, text);
    gw_log(listener->log, GW_LOG_INFO, "listening on %s%s", text, listener->tls ? " with TLS" : "");
}

void gw_listener_local_address(const gw_listener *listener, char out[GW_ADDRESS_BYTES])
{
    gw_address address = gw_endpoint_address(&listener->at);
    if (gw_endpoint_is_any(&listener->at))
        address = gw_loopback_address(address.port);
    gw_address_format(&address, out);
}

gw_conn *gw_conn_request_welcome(const gw_conn_request *request, gw_loop *loop, gw_welcome welcome)
{
    gw_conn *conn = gw_tcp_wrap_stream(loop, request->fd, request->tls);
    if (!conn)
        return NULL;
    conn->site = request->hello.site;
    welcome.exposed = request->exposed;
    memcpy(welcome.proof, request->proof, sizeof welcome.proof);
    gw_tcp_learn_addresses(conn);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_WELCOME, .welcome = welcome});
    gw_conn_set_kind(conn, gw_conn_request_is_for_engine(request) ? GW_CONN_LANE : GW_CONN_CONTROL);
    return conn;
}

void gw_conn_request_refuse(const gw_conn_request *request, gw_loop *loop, const char *why)
{
    gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED, why);
    gw_conn *conn = gw_tcp_wrap_stream(loop, request->fd, request->tls);
    if (conn)
        gw_conn_send(conn, &end);
    gw_conn_close(&conn);
}
