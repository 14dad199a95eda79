#include "common/transport/dial.h"

#include <stdlib.h>

#include "common/transport/handshake.h"
#include "common/transport/tcp/multistream.h"

/* How long to try rdma. The listener keeps the socket and the ticket for longer than this. */
#define UPGRADE_TIMEOUT (8 * GW_SECOND)

struct gw_dial {
    gw_net_dialer *dialer;
    gw_dial_request request;
    gw_task start, ticker;
    gw_handshake handshake; /* its hello.shm says whether shm is still worth trying */

    gw_conn *upgrade;           /* a shm or rdma connection that is not ready yet */
    gw_time deadline;           /* of `upgrade` */
    char offer[GW_ERROR_BYTES]; /* the server's rdma addresses */
    uint8_t ticket[GW_NONCE_BYTES];
    gw_time offer_ends;

    gw_conn *multistream; /* a tcp lane that does not have all its streams yet */
    gw_error why_tcp;     /* reported once it has */
};

static void cancel(gw_dial *dial)
{
    gw_list_remove(&dial->start.link);
    gw_list_remove(&dial->ticker.link);
    gw_conn_close(&dial->handshake.socket);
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

static void take_stream(gw_dial *dial)
{
    uint32_t count = gw_multistream_add(dial->multistream, dial->handshake.socket);
    dial->handshake.socket = NULL;
    if (count < dial->dialer->settings->net.streams) {
        gw_handshake_add_stream(&dial->handshake, &dial->why_tcp);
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
    finish(
        owner, NULL,
        &(gw_error){.status = GW_ERR_TRANSPORT, .text = "the server spoke before the lane opened"});
}

static void stay_on_tcp(gw_dial *dial, const gw_error *why)
{
    static const gw_conn_events events = {.message = on_multistream_message,
                                          .closed = on_multistream_closed};
    bool lane = dial->request.purpose == GW_PURPOSE_LANE;
    gw_conn_close(&dial->upgrade);
    gw_conn_set_kind(dial->handshake.socket, lane ? GW_CONN_LANE : GW_CONN_CONTROL);
    if (!lane || dial->dialer->settings->net.streams == 1) {
        finish(dial, &dial->handshake.socket, why);
        return;
    }
    dial->multistream = gw_multistream_new(dial->handshake.socket);
    dial->handshake.socket = NULL;
    if (!dial->multistream) {
        finish(dial, NULL, &(gw_error){.status = GW_ERR_LIMIT, .text = "out of memory for a lane"});
        return;
    }
    gw_conn_adopt(dial->multistream, &events, dial);
    dial->why_tcp = *why;
    memcpy(dial->handshake.hello.lane, dial->handshake.hello.nonce,
           sizeof dial->handshake.hello.lane);
    gw_handshake_add_stream(&dial->handshake, &dial->why_tcp);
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

/*
 * Connects over the best rdma path, or else does without rdma. `last` is the previous failure, if
 * any; then only a path that has not failed lately is tried.
 */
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
    if (welcome->rdma_only && !dial->handshake.hello.rdma) {
        gw_error_set(&why, GW_ERR_LIMIT,
                     "the server has transport=rdma, and this trainer cannot or may not use it");
        finish(dial, NULL, &why);
    } else if (!dial->handshake.hello.rdma) {
        stay_on_tcp(dial, &why);
    } else if (!*welcome->rdma_address) {
        /* It is no fault, and so GW_OK, if the server has no device or was told not to use it. */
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

/* Gives up shm for this dial. Returns false if that has ended the dial, since only shm would do. */
static bool without_shm(gw_dial *dial, const gw_error *why)
{
    gw_error err;
    dial->handshake.hello.shm = false;
    if (dial->request.transport == GW_TRANSPORT_SHM) {
        gw_error_set(&err, why->status ? why->status : GW_ERR_LIMIT, "%s", why->text);
        finish(dial, NULL, &err);
        return false;
    }
    if (why->status && dial->request.no_shm)
        *dial->request.no_shm = *why;
    return true;
}

/* The WELCOME's rdma offer was not kept, so the handshake is repeated without asking for shm. */
static void on_shm_failed(void *owner, const gw_error *why)
{
    gw_dial *dial = owner;
    dial->upgrade = NULL;
    if (!without_shm(dial, why))
        return;
    gw_handshake_repeat(&dial->handshake, why);
}

/* A site stays on tcp: memory keys and shared pages would let it reach other ranks' data. */
static void take_sites_offer(gw_dial *dial, const gw_welcome *welcome)
{
    uint32_t asked = dial->request.transport;
    if (welcome->rdma_only || welcome->shm_only || asked == GW_TRANSPORT_RDMA ||
        asked == GW_TRANSPORT_SHM)
        finish(dial, NULL,
               &(gw_error){.status = GW_ERR_LIMIT,
                           .text = "a site's token is for tcp only; give the site and the "
                                   "servers transport=auto or tcp"});
    else
        stay_on_tcp(dial, &(gw_error){.status = GW_OK, .text = "a site's token is for tcp only"});
}

static void take_best_offer(gw_dial *dial, const gw_welcome *welcome)
{
    static const gw_conn_events events = {.message = on_early_message, .closed = on_shm_failed};
    gw_net_dialer *dialer = dial->dialer;
    gw_error why;
    if (dial->handshake.hello.site.serial) {
        take_sites_offer(dial, welcome);
        return;
    }
    if (welcome->shm_only)
        dial->request.transport = GW_TRANSPORT_SHM;
    gw_error_set(&why, GW_OK, "%s",
                 welcome->shm.name
                     ? "the server has transport=shm, and this trainer may not use it"
                     : "the server offers no shm; see its transport and shm settings");
    if (dial->handshake.hello.shm && welcome->shm.name)
        dial->upgrade = gw_shm_connect(dialer->loop, dialer->memory, &welcome->shm,
                                       &dialer->no_mapping, on_upgrade_ready, &why);
    if (dial->upgrade) {
        gw_conn_adopt(dial->upgrade, &events, dial);
        dial->deadline = dialer->loop->now + dial->request.timeout;
    } else if (without_shm(dial, &why)) {
        take_offer(dial, welcome);
    }
}

/* ---- The handshake's events ---- */

static void on_welcomed(gw_handshake *handshake, const gw_welcome *welcome)
{
    gw_dial *dial = GW_OWNER(handshake, gw_dial, handshake);
    if (dial->multistream)
        take_stream(dial);
    else
        take_best_offer(dial, welcome);
}

static void on_handshake_failed(gw_handshake *handshake, const gw_error *why)
{
    finish(GW_OWNER(handshake, gw_dial, handshake), NULL, why);
}

/* ---- Starting, and deadlines ---- */

static void on_tick(gw_task *task)
{
    gw_dial *dial = GW_OWNER(task, gw_dial, ticker);
    if (!dial->upgrade)
        gw_handshake_tick(&dial->handshake);
    else if (dial->dialer->loop->now < dial->deadline)
        return;
    else if (dial->handshake.hello
                 .shm) /* a slow server is no reason to give shm up, so dial again later */
        finish(dial, NULL, &(gw_error){.status = GW_ERR_TIMEOUT, .text = "no answer"});
    else
        try_path(dial, &(gw_error){.status = GW_ERR_TIMEOUT,
                                   .text = "the rdma connection got no answer"});
}

static void on_start(gw_task *task)
{
    gw_dial *dial = GW_OWNER(task, gw_dial, start);
    gw_loop_every_tick(dial->dialer->loop, &dial->ticker);
    gw_handshake_start(&dial->handshake);
}

static gw_hello hello_for(const gw_net_dialer *dialer, const gw_dial_request *request)
{
    const gw_settings *settings = dialer->settings;
    uint32_t asked = request->transport;
    return (gw_hello){.magic = GW_MAGIC,
                      .protocol = GW_PROTOCOL,
                      .purpose = request->purpose,
                      .engine = request->engine,
                      .site = gw_site_of_token(settings->net.token),
                      .tls = *settings->net.token && !gw_settings_given(settings, "tls"),
                      .shm =
                          dialer->shm && (asked == GW_TRANSPORT_AUTO || asked == GW_TRANSPORT_SHM),
                      .rdma = dialer->iface && asked != GW_TRANSPORT_TCP};
}

static gw_dial *start(gw_dialer *base, const gw_dial_request *request)
{
    gw_net_dialer *dialer = GW_OWNER(base, gw_net_dialer, dialer);
    gw_dial *dial = malloc(sizeof *dial);
    if (!dial)
        return NULL;
    *dial = (gw_dial){
        .dialer = dialer, .request = *request, .start.run = on_start, .ticker.run = on_tick};
    dial->handshake = (gw_handshake){.loop = dialer->loop,
                                     .settings = dialer->settings,
                                     .resolver = &dialer->resolver,
                                     .keys = &dialer->tls,
                                     .address = request->address,
                                     .timeout = request->timeout,
                                     .hello = hello_for(dialer, request),
                                     .welcomed = on_welcomed,
                                     .failed = on_handshake_failed};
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
