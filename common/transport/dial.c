#include "common/transport/dial.h"

#include <errno.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/os/peer_user.h"
#include "common/transport/auth.h"
#include "common/transport/tcp/multistream.h"
#include "common/transport/tcp/tcp.h"

/* The listener keeps the socket and the ticket for longer. */
#define UPGRADE_TIMEOUT (8 * GW_SECOND)

struct gw_dial {
    gw_net_dialer *dialer;
    gw_dial_request request;
    gw_task start, ticker;
    gw_time deadline;
    gw_answer found; /* has no endpoint while the name is being resolved */
    size_t tried;
    gw_conn *socket, *upgrade, *multistream;
    gw_error why_tcp;           /* kept while the multi-stream connection fills */
    char offer[GW_ERROR_BYTES]; /* the rdma addresses */
    uint8_t ticket[GW_NONCE_BYTES];
    gw_time offer_ends;
    gw_hello hello;
    bool challenged, tries_shm, uses_tls;
    uint8_t challenge[GW_PROOF_BYTES];
};

static void cancel(gw_dial *dial)
{
    gw_list_remove(&dial->start.link);
    gw_list_remove(&dial->ticker.link);
    gw_conn_close(&dial->socket);
    gw_conn_close(&dial->upgrade);
    gw_conn_close(&dial->multistream);
    free(dial);
}

/* Hands over `*winner`, if any, and closes the rest. */
static void finish(gw_dial *dial, gw_conn **winner, const gw_error *why)
{
    gw_dial_request request = dial->request;
    gw_conn *conn = winner ? *winner : NULL;
    if (conn)
        *winner = NULL;
    cancel(dial);
    request.done(request.owner, conn, why);
}

/* ---- Staying on tcp ---- */

static void try_next(gw_dial *dial, const gw_error *last);

/* Goes through the handshake again, with the address that has just worked. */
static void dial_stream(gw_dial *dial)
{
    gw_error why;
    dial->hello.purpose = GW_PURPOSE_STREAM;
    dial->challenged = false;
    dial->found.count = dial->tried--;
    if (gw_random(dial->hello.nonce, sizeof dial->hello.nonce, &why))
        finish(dial, NULL, &why);
    else
        try_next(dial, &dial->why_tcp);
}

static void take_stream(gw_dial *dial)
{
    uint32_t count = gw_multistream_add(dial->multistream, dial->socket);
    dial->socket = NULL;
    if (count < dial->dialer->settings->streams) {
        dial_stream(dial);
        return;
    }
    gw_error why = dial->why_tcp;
    finish(dial, &dial->multistream, &why);
}

static void on_multistream_closed(void *owner, const gw_error *why)
{
    gw_dial *dial = owner;
    dial->multistream = NULL;
    finish(dial, NULL, why);
}

static void on_multistream_message(void *owner, const gw_msg *msg)
{
    (void)msg;
    finish(owner, NULL, &(gw_error){GW_ERR_TRANSPORT, "the server spoke before the lane opened"});
}

static void stay_on_tcp(gw_dial *dial, const gw_error *why)
{
    static const gw_conn_events events = {.message = on_multistream_message,
                                          .closed = on_multistream_closed};
    bool lane = dial->request.purpose == GW_PURPOSE_LANE;
    gw_conn_close(&dial->upgrade);
    gw_conn_set_kind(dial->socket, lane ? GW_CONN_LANE : GW_CONN_CONTROL);
    if (!lane || dial->dialer->settings->streams == 1) {
        finish(dial, &dial->socket, why);
        return;
    }
    dial->multistream = gw_multistream_new(dial->socket);
    dial->socket = NULL;
    if (!dial->multistream) {
        finish(dial, NULL, &(gw_error){GW_ERR_LIMIT, "out of memory for a lane"});
        return;
    }
    gw_conn_adopt(dial->multistream, &events, dial);
    dial->why_tcp = *why;
    memcpy(dial->hello.lane, dial->hello.nonce, sizeof dial->hello.lane);
    dial_stream(dial);
}

/* ---- Moving to rdma ---- */

static void without_rdma(gw_dial *dial, const gw_error *why)
{
    if (dial->request.transport == GW_TRANSPORT_RDMA)
        finish(dial, NULL, why);
    else
        stay_on_tcp(dial, why);
}

static void on_upgrade_ready(void *owner)
{
    gw_dial *dial = owner;
    gw_error none;
    gw_error_set(&none, GW_OK, "%s", "");
    finish(dial, &dial->upgrade, &none);
}

static void try_path(gw_dial *dial, const gw_error *last);

static void on_upgrade_failed(void *owner, const gw_error *why)
{
    gw_dial *dial = owner;
    dial->upgrade = NULL;
    try_path(dial, why);
}

static void on_early_message(void *owner, const gw_msg *msg)
{
    gw_error why;
    gw_error_set(&why, GW_ERR_TRANSPORT, "the server spoke first, with a message of type %u",
                 msg->type);
    without_rdma(owner, &why);
}

/* With `last`, which says why, only a path that has not failed lately is worth trying. */
static void try_path(gw_dial *dial, const gw_error *last)
{
    static const gw_conn_events events = {.message = on_early_message, .closed = on_upgrade_failed};
    gw_rdma_iface *iface = dial->dialer->iface;
    gw_time now = dial->dialer->loop->now;
    gw_error why, refusal;
    gw_rdma_path path;
    gw_conn_close(&dial->upgrade);
    while (!gw_rdma_find_path(iface, dial->offer, &path, &why)) {
        gw_error_set(&why, GW_ERR_TRANSPORT, "no better path is open");
        if ((last && !path.fresh) || now >= dial->offer_ends ||
            (path.on_fallback && dial->request.no_fallback))
            break;
        if (!gw_rdma_connect(iface, &path, dial->ticket, on_upgrade_ready, &dial->upgrade,
                             &refusal)) {
            gw_conn_adopt(dial->upgrade, &events, dial);
            dial->deadline =
                GW_MIN(dial->offer_ends, now + UPGRADE_TIMEOUT / (path.fresh > 1 ? 2 : 1));
            return;
        }
        last = &refusal;
        if (refusal.status == GW_ERR_LIMIT)
            break;
    }
    without_rdma(dial, last ? last : &why);
}

static void take_offer(gw_dial *dial, const gw_welcome *welcome)
{
    gw_error why;
    gw_error_set(&why, GW_OK, "%s", "");
    if (welcome->rdma_only)
        dial->request.transport = GW_TRANSPORT_RDMA;
    if (welcome->rdma_only && !dial->hello.rdma) {
        gw_error_set(&why, GW_ERR_LIMIT,
                     "the server has transport=rdma, and this trainer cannot or may not use it");
        finish(dial, NULL, &why);
    } else if (!dial->hello.rdma) {
        stay_on_tcp(dial, &why);
    } else if (!*welcome->rdma_address) {
        /*
         * GW_OK with a text: the server has no device or was told not to use it, which is normal.
         */
        bool normal = !welcome->unusable && dial->request.transport != GW_TRANSPORT_RDMA;
        gw_error_set(&why, normal ? GW_OK : GW_ERR_LIMIT, "the server offers no rdma: %s",
                     welcome->why_not);
        without_rdma(dial, &why);
    } else {
        bool wary = dial->request.avoid_rdma && dial->request.transport != GW_TRANSPORT_RDMA;
        gw_append(dial->offer, sizeof dial->offer, "%s", welcome->rdma_address);
        memcpy(dial->ticket, welcome->ticket, sizeof dial->ticket);
        dial->offer_ends = dial->dialer->loop->now + UPGRADE_TIMEOUT;
        try_path(dial, wary ? &why : NULL);
    }
}

/* ---- Moving to shm ---- */

/* Returns whether the dial goes on. */
static bool without_shm(gw_dial *dial, const gw_error *why)
{
    gw_error err;
    dial->tries_shm = false;
    if (dial->request.transport == GW_TRANSPORT_SHM) {
        gw_error_set(&err, why->status ? why->status : GW_ERR_LIMIT, "%s", why->text);
        finish(dial, NULL, &err);
        return false;
    }
    if (why->status && dial->request.no_shm)
        *dial->request.no_shm = *why;
    return true;
}

/* The rdma offer is gone by now, so this starts over with the address that has just worked. */
static void on_shm_failed(void *owner, const gw_error *why)
{
    gw_dial *dial = owner;
    dial->upgrade = NULL;
    if (!without_shm(dial, why))
        return;
    dial->challenged = false;
    dial->tried--;
    try_next(dial, why);
}

/* Memory keys and shared pages would reach beyond the site's own rank, so it is offered neither. */
static void take_sites_offer(gw_dial *dial, const gw_welcome *welcome)
{
    uint32_t asked = dial->request.transport;
    if (welcome->rdma_only || welcome->shm_only || asked == GW_TRANSPORT_RDMA ||
        asked == GW_TRANSPORT_SHM)
        finish(dial, NULL,
               &(gw_error){GW_ERR_LIMIT, "a site's token is for tcp only; give the site and the "
                                         "servers transport=auto or tcp"});
    else
        stay_on_tcp(dial, &(gw_error){GW_OK, "a site's token is for tcp only"});
}

static void take_best_offer(gw_dial *dial, const gw_welcome *welcome)
{
    static const gw_conn_events events = {.message = on_early_message, .closed = on_shm_failed};
    gw_net_dialer *dialer = dial->dialer;
    gw_error why;
    if (dial->hello.site.serial) {
        take_sites_offer(dial, welcome);
        return;
    }
    if (welcome->shm_only)
        dial->request.transport = GW_TRANSPORT_SHM;
    gw_error_set(&why, GW_OK, "%s",
                 welcome->shm.name
                     ? "the server has transport=shm, and this trainer may not use it"
                     : "the server offers no shm; see its transport and shm settings");
    if (dial->tries_shm && welcome->shm.name)
        dial->upgrade = gw_shm_connect(dialer->loop, dialer->memory, &welcome->shm,
                                       &dialer->no_mapping, on_upgrade_ready, &why);
    if (dial->upgrade) {
        gw_conn_adopt(dial->upgrade, &events, dial);
        dial->deadline = dialer->loop->now + dial->request.timeout;
    } else if (without_shm(dial, &why)) {
        take_offer(dial, welcome);
    }
}

/* ---- The handshake ---- */

static gw_status prove(gw_dial *dial, gw_prover prover, uint8_t *proof, gw_error *err)
{
    return gw_prove(dial->dialer->settings->token, prover, &dial->hello, dial->challenge,
                    gw_tcp_tls(dial->socket), proof, err);
}

static gw_status take_up_tls(gw_dial *dial, gw_error *err)
{
    gw_net_dialer *dialer = dial->dialer;
    dial->uses_tls = true;
    dial->hello.tls = false;
    if (!dialer->tls && gw_tls_open(dialer->settings, GW_TLS_CALLER, &dialer->tls, err))
        return err->status = GW_ERR_REFUSED;
    return GW_OK;
}

static gw_status redial_with_tls(gw_dial *dial, gw_error *err)
{
    if (take_up_tls(dial, err))
        return err->status;
    dial->tried--;
    try_next(dial, &(gw_error){GW_ERR_TRANSPORT, "the listener asked for TLS"});
    return GW_OK;
}

/*
 * A listener with no token beyond loopback was started as insecure, and may be on any host. What
 * counts is the address that was dialled, since a socket that has been reset has no peer.
 */
static gw_status check_listeners_user(const gw_dial *dial, gw_error *err)
{
    const gw_endpoint *dialled = &dial->found.endpoints[dial->tried - 1];
    bool on_this_host = gw_endpoint_is_loopback(dialled) || gw_endpoint_is_any(dialled);
    if (!gw_trusts_own_user_only(dial->dialer->settings) || !on_this_host ||
        !gw_check_peer_user(gw_tcp_socket(dial->socket), "listener", err))
        return GW_OK;
    gw_append(err->text, sizeof err->text,
              ", and a process with no token trusts only its own user; set the job's GW_TOKEN, or "
              "GW_INSECURE=true if it has none");
    return err->status;
}

static gw_status handshake(gw_dial *dial, const gw_msg *msg, gw_error *err)
{
    gw_msg answer = {.type = GW_MSG_PROOF};
    if (msg->type == GW_MSG_END)
        return gw_fail(err, GW_ERR_REFUSED, "%s", msg->outcome.text);
    if (msg->type == GW_MSG_USE_TLS && dial->hello.tls && !dial->challenged)
        return redial_with_tls(dial, err);
    if (dial->upgrade || msg->type != (dial->challenged ? GW_MSG_WELCOME : GW_MSG_CHALLENGE))
        return gw_fail(err, GW_ERR_TRANSPORT, "what listens there is not gradwire");
    if (!dial->challenged) {
        dial->challenged = true;
        memcpy(dial->challenge, msg->proof, sizeof dial->challenge);
        if (check_listeners_user(dial, err) || prove(dial, GW_PROOF_OF_CALLER, answer.proof, err))
            return err->status;
        gw_conn_send(dial->socket, &answer);
        return GW_OK;
    }
    if (prove(dial, GW_PROOF_OF_LISTENER, answer.proof, err))
        return err->status;
    if (!gw_secrets_equal(answer.proof, msg->welcome.proof, GW_PROOF_BYTES))
        return gw_fail(err, GW_ERR_REFUSED, "what listens there does not know the token");
    gw_tcp_learn_addresses(dial->socket);
    dial->socket->exposed = msg->welcome.exposed;
    if (dial->multistream)
        take_stream(dial);
    else
        take_best_offer(dial, &msg->welcome);
    return GW_OK;
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_error err;
    if (handshake(owner, msg, &err))
        finish(owner, NULL, &err);
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_dial *dial = owner;
    dial->socket = NULL;
    if (why->status == GW_ERR_REFUSED)
        finish(dial, NULL, why);
    else
        try_next(dial, why);
}

static void try_next(gw_dial *dial, const gw_error *last)
{
    static const gw_conn_events events = {.message = on_message, .closed = on_closed};
    const gw_net_dialer *dialer = dial->dialer;
    const char *interface =
        dial->request.purpose == GW_PURPOSE_LANE ? dialer->settings->interface : "";
    gw_error why = *last;
    gw_conn_close(&dial->socket);
    dial->hello.shm = dial->tries_shm;
    while (!dial->challenged && dial->tried < dial->found.count) {
        int fd = gw_socket_connect_from(interface, &dial->found.endpoints[dial->tried++]);
        dial->socket =
            fd < 0 ? NULL : gw_tcp_start(dialer->loop, fd, dial->uses_tls ? dialer->tls : NULL);
        if (dial->socket) {
            dial->deadline = dial->dialer->loop->now + dial->request.timeout;
            gw_conn_adopt(dial->socket, &events, dial);
            gw_conn_send(dial->socket, &(gw_msg){.type = GW_MSG_HELLO, .hello = dial->hello});
            return;
        }
        gw_error_set(&why, GW_ERR_TRANSPORT, "%s", gw_errno_text(errno));
    }
    finish(dial, NULL, &why);
}

/* While the name service is slow or failing, the name's last addresses keep the job alive. */
static void await_name(gw_dial *dial)
{
    gw_time left = dial->deadline - dial->dialer->loop->now, timeout = dial->request.timeout;
    gw_answer answer;
    gw_error why;
    gw_resolver_answer(&dial->dialer->resolver, &dial->request.address, &answer, &why);
    if (answer.awaited && left > (answer.count ? timeout - GW_MIN(timeout / 4, GW_SECOND) : 0))
        return;
    dial->found = answer;
    try_next(dial, &why);
}

static void on_tick(gw_task *task)
{
    gw_dial *dial = GW_OWNER(task, gw_dial, ticker);
    gw_error why;
    if (!dial->found.count) {
        await_name(dial);
        return;
    }
    if (dial->dialer->loop->now < dial->deadline)
        return;
    bool on_rdma = dial->upgrade && !dial->tries_shm;
    gw_error_set(&why, GW_ERR_TIMEOUT, on_rdma ? "the rdma connection got no answer" : "no answer");
    if (dial->tries_shm) /* the server is slow, which is no reason to give shm up */
        gw_conn_close(&dial->upgrade);
    (on_rdma ? try_path : try_next)(dial, &why);
}

static void on_start(gw_task *task)
{
    gw_dial *dial = GW_OWNER(task, gw_dial, start);
    gw_net_dialer *dialer = dial->dialer;
    gw_error why;
    if ((dialer->settings->tls && take_up_tls(dial, &why)) ||
        gw_random(dial->hello.nonce, sizeof dial->hello.nonce, &why) ||
        gw_resolver_ask(&dialer->resolver, &dial->request.address, &why)) {
        finish(dial, NULL, &why);
        return;
    }
    dial->deadline = dialer->loop->now + dial->request.timeout;
    gw_loop_every_tick(dialer->loop, &dial->ticker);
    await_name(dial);
}

static gw_dial *start(gw_dialer *base, const gw_dial_request *request)
{
    gw_net_dialer *dialer = GW_OWNER(base, gw_net_dialer, dialer);
    gw_dial *dial = malloc(sizeof *dial);
    if (!dial)
        return NULL;
    *dial = (gw_dial){
        .dialer = dialer, .request = *request, .start.run = on_start, .ticker.run = on_tick};
    dial->tries_shm = dialer->shm && (request->transport == GW_TRANSPORT_AUTO ||
                                      request->transport == GW_TRANSPORT_SHM);
    dial->hello =
        (gw_hello){.magic = GW_MAGIC,
                   .protocol = GW_PROTOCOL,
                   .purpose = request->purpose,
                   .engine = request->engine,
                   .site = gw_site_of_token(dialer->settings->token),
                   .tls = *dialer->settings->token && !gw_settings_given(dialer->settings, "tls"),
                   .rdma = dialer->iface && request->transport != GW_TRANSPORT_TCP};
    gw_loop_defer(dialer->loop, &dial->start);
    return dial;
}

void gw_net_dialer_init(gw_net_dialer *dialer, gw_loop *loop, const gw_settings *settings)
{
    *dialer = (gw_net_dialer){.dialer = {start, cancel}, .loop = loop, .settings = settings};
    gw_resolver_init(&dialer->resolver);
}

void gw_net_dialer_close(gw_net_dialer *dialer)
{
    if (!dialer->loop)
        return;
    gw_resolver_close(&dialer->resolver);
    gw_tls_close(dialer->tls);
    dialer->tls = NULL;
}
