#include "common/transport/door.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/fds.h"
#include "common/random.h"
#include "common/transport/auth.h"
#include "common/transport/tcp.h"

#define HANDSHAKE_TIMEOUT (10 * GW_SECOND)

typedef struct caller {
    gw_link link;
    gw_door *door;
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
    gw_loop_watch(c->door->loop, &c->silent, 0);
    gw_fd_close(c->silent.fd);
    gw_conn_close(&c->conn);
    gw_list_remove(&c->link);
    c->door->caller_count--;
    free(c);
}

/* Scanners must not flood the log. */
static gw_log_level complaint_level(gw_door *door)
{
    if (door->loop->now < door->next_complaint)
        return GW_LOG_DEBUG;
    door->next_complaint = door->loop->now + GW_SECOND;
    return GW_LOG_WARNING;
}

static void complain(const caller *c, const char *why)
{
    gw_log(c->door->log, complaint_level(c->door), "refused a caller from %s: %s",
           gw_endpoint_address(&c->from).host, why);
}

static void refuse(caller *c, const char *why)
{
    gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED, why);
    complain(c, why);
    gw_conn_send(c->conn, &end);
    forget(c);
}

/* Without a token of the job's, anyone could make a site's. */
static bool takes_site(const gw_door *door, const gw_hello *hello)
{
    return door->takes_sites && *door->settings->token && hello->purpose <= GW_PURPOSE_STREAM;
}

static void on_hello(caller *c, const gw_hello *hello)
{
    gw_msg challenge = {.type = GW_MSG_CHALLENGE};
    gw_error err;
    if (c->door->tls && !gw_tcp_tls(c->conn)) {
        refuse(
            c,
            "the job uses TLS, and the caller does not; give every member the same tls settings");
    } else if (hello->protocol != GW_PROTOCOL) {
        snprintf(err.text, sizeof err.text,
                 "the caller speaks protocol %u and the listener %d; run one version of gradwire "
                 "everywhere",
                 hello->protocol, GW_PROTOCOL);
        refuse(c, err.text);
    } else if (hello->site.serial && !takes_site(c->door, hello)) {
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
    return *c->door->settings->token
               ? "the token is wrong or missing; give every member the same GW_TOKEN or token_file"
               : "the caller has a token and this job has none; give every member the same "
                 "GW_TOKEN, or none";
}

static void on_proof(caller *c, const uint8_t *proof)
{
    gw_door *door = c->door;
    gw_site_id site = c->hello.site;
    gw_words sites_token;
    const char *token = site.serial ? sites_token.text : door->settings->token;
    const gw_tls_stream *tls = gw_tcp_tls(c->conn);
    gw_guest guest = {.hello = c->hello};
    uint8_t expected[GW_PROOF_BYTES];
    gw_error err;
    if ((site.serial && gw_derive_site_token(door->settings->token, site, &sites_token, &err)) ||
        gw_prove(token, GW_PROOF_OF_CALLER, &c->hello, c->challenge, tls, expected, &err) ||
        gw_prove(token, GW_PROOF_OF_LISTENER, &c->hello, c->challenge, tls, guest.proof, &err)) {
        refuse(c, err.text);
    } else if (!gw_secrets_equal(proof, expected, sizeof expected)) {
        refuse(c, why_wrong(c));
    } else {
        guest.fd = gw_tcp_unwrap(c->conn, &guest.tls);
        c->conn = NULL;
        forget(c);
        door->admit(door, &guest);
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
        gw_log(c->door->log, GW_LOG_DEBUG, "dropped a caller: %s", why->text);
    c->conn = NULL;
    forget(c);
}

static const gw_conn_events caller_events = {.message = on_message, .closed = on_closed};

/* A caller without the job's TLS gets as far as its HELLO, and is then told why not. */
static void on_first_bytes(gw_watch *watch, uint32_t events)
{
    (void)events;
    caller *c = GW_OWNER(watch, caller, silent);
    gw_door *door = c->door;
    uint8_t first[2] = {0, 3}; /* one byte is judged by itself */
    int fd = watch->fd;
    if (recv(fd, first, sizeof first, MSG_PEEK) < 0 && errno == EAGAIN)
        return;
    bool speaks_tls = gw_looks_like_tls(first);
    gw_loop_watch(door->loop, watch, 0);
    watch->fd = -1;
    c->conn = gw_tcp_start(door->loop, fd, speaks_tls ? door->tls : NULL);
    if (!c->conn)
        forget(c);
    else if (speaks_tls && !door->tls)
        refuse(
            c,
            "the caller uses TLS, and the job does not; give every member the same tls settings");
    else
        gw_conn_adopt(c->conn, &caller_events, c);
}

static void drop_oldest(gw_door *door)
{
    forget(GW_OWNER(gw_list_pop(&door->callers), caller, link));
}

static void greet(gw_door *door, int fd)
{
    caller *c = malloc(sizeof *c);
    if (!c) {
        gw_fd_close(fd);
        return;
    }
    if (door->caller_count == GW_MAX_HANDSHAKES)
        drop_oldest(door);
    *c = (caller){.door = door,
                  .silent = {.fd = fd, .ready = on_first_bytes},
                  .from = gw_socket_peer(fd),
                  .arrived = door->loop->now};
    gw_list_add(&door->callers, &c->link);
    door->caller_count++;
    if (!gw_loop_watch(door->loop, &c->silent, EPOLLIN))
        forget(c);
}

static void on_knock(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_door *door = GW_OWNER(watch, gw_door, watch);
    int fd = gw_socket_accept(watch->fd);
    if (fd >= 0) {
        greet(door, fd);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        gw_log(door->log, complaint_level(door),
               "cannot accept a connection: %s; check 'ulimit -n'", gw_errno_text(errno));
        if (door->caller_count)
            drop_oldest(door);
        else
            gw_loop_watch(door->loop, watch, 0); /* until the next tick */
    }
}

static void on_tick(gw_task *task)
{
    gw_door *door = GW_OWNER(task, gw_door, ticker);
    gw_loop_watch(door->loop, &door->watch, EPOLLIN);
    GW_LIST_EACH (c, &door->callers, caller, link)
        if (door->loop->now - c->arrived > HANDSHAKE_TIMEOUT)
            forget(c);
}

/* Debian and others map the host's own name to 127.0.1.1, which no other host can reach. */
static bool own_name_on_loopback(const gw_address *address)
{
    gw_endpoint endpoint;
    gw_error ignored;
    struct in6_addr number;
    size_t count = 1;
    return *address->host && !strstr(address->host, "localhost") &&
           !inet_pton(AF_INET, address->host, &number) &&
           !inet_pton(AF_INET6, address->host, &number) &&
           !gw_address_resolve(address, &endpoint, &count, &ignored) &&
           gw_endpoint_is_loopback(&endpoint);
}

/* Not "localhost", which may stand for 127.0.0.1 alone on a host that has only IPv6. */
static gw_address loopback(uint16_t port)
{
    const gw_address v4 = {"127.0.0.1", port}, v6 = {"::1", port};
    gw_endpoint source;
    return gw_route_source(&(gw_address){"127.0.0.1", GW_DEFAULT_PORT}, &source) ? v4 : v6;
}

static gw_status listen_as_set(gw_door *door, uint16_t default_port, bool may_go_public,
                               gw_error *err)
{
    gw_address address = {"", default_port};
    if (!*door->settings->listen && !may_go_public)
        address = loopback(default_port);
    if (*door->settings->listen && gw_address_parse(door->settings->listen, &address, err))
        return err->status;
    if (own_name_on_loopback(&address)) {
        gw_log(door->log, GW_LOG_INFO, "%s resolves to loopback here, so %s", address.host,
               may_go_public
                   ? "listening on every address"
                   : "other hosts cannot connect; set GW_TOKEN to listen on every address");
        if (may_go_public)
            *address.host = '\0';
    }
    return gw_socket_listen(&address, &door->watch.fd, err);
}

static gw_status listen_safely(gw_door *door, uint16_t default_port, gw_error *err)
{
    bool may_go_public = *door->settings->token || door->tls || door->settings->insecure;
    if (listen_as_set(door, default_port, may_go_public, err))
        return err->status;
    door->at = gw_socket_local(door->watch.fd);
    if (!may_go_public && !gw_endpoint_is_loopback(&door->at)) {
        gw_fd_close(door->watch.fd);
        return gw_fail(
            err, GW_ERR_INVALID,
            "listening on %s, beyond loopback, needs a token: set GW_TOKEN or --token-file, "
            "use certificates (--tls-cert), or pass --insecure",
            door->settings->listen);
    }
    return GW_OK;
}

gw_status gw_door_open(gw_door *door, uint16_t default_port, gw_error *err)
{
    gw_site_id site = gw_site_of_token(door->settings->token);
    if (site.serial)
        return gw_fail(err, GW_ERR_INVALID,
                       "the token %s is good only for the trainer of rank %u; this needs the job's",
                       gw_site_name(site).text, site.rank);
    if (gw_tls_open(door->settings, GW_TLS_LISTENER, &door->tls, err) ||
        listen_safely(door, default_port, err)) {
        gw_tls_close(door->tls);
        return err->status;
    }
    door->watch.ready = on_knock;
    door->ticker.run = on_tick;
    gw_list_init(&door->callers);
    gw_loop_every_tick(door->loop, &door->ticker);
    on_tick(&door->ticker);
    return GW_OK;
}

void gw_door_close(gw_door *door)
{
    if (!gw_linked(&door->ticker.link))
        return;
    gw_list_remove(&door->ticker.link);
    GW_LIST_EACH (c, &door->callers, caller, link)
        forget(c);
    gw_loop_watch(door->loop, &door->watch, 0);
    gw_fd_close(door->watch.fd);
    gw_tls_close(door->tls);
}

void gw_door_announce(const gw_door *door)
{
    gw_address address = gw_endpoint_address(&door->at);
    char text[GW_ADDRESS_BYTES];
    gw_address_format(&address, text);
    gw_log(door->log, GW_LOG_INFO, "listening on %s%s", text, door->tls ? " with TLS" : "");
}

void gw_door_local_address(const gw_door *door, char out[GW_ADDRESS_BYTES])
{
    gw_address address = gw_endpoint_address(&door->at);
    if (gw_endpoint_is_any(&door->at))
        address = loopback(address.port);
    gw_address_format(&address, out);
}

gw_conn *gw_guest_welcome(const gw_guest *guest, gw_loop *loop, gw_welcome welcome)
{
    gw_conn *conn = gw_tcp_wrap_stream(loop, guest->fd, guest->tls);
    if (!conn)
        return NULL;
    conn->site = guest->hello.site;
    memcpy(welcome.proof, guest->proof, sizeof welcome.proof);
    gw_tcp_learn_addresses(conn);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_WELCOME, .welcome = welcome});
    gw_conn_enter_stage(conn, gw_guest_is_for_engine(guest) ? GW_STAGE_LANE : GW_STAGE_CONTROL);
    return conn;
}

void gw_guest_refuse(const gw_guest *guest, gw_loop *loop, const char *why)
{
    gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED, why);
    gw_conn *conn = gw_tcp_wrap_stream(loop, guest->fd, guest->tls);
    if (conn)
        gw_conn_send(conn, &end);
    gw_conn_close(&conn);
}
