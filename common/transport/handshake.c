#include "common/transport/handshake.h"

#include <errno.h>

#include "common/base/random.h"
#include "common/os/peer_user.h"
#include "common/transport/auth.h"

static void try_next_address(gw_handshake *h, const gw_error *last);

/* ---- TLS ---- */

static gw_status take_up_tls(gw_handshake *h, gw_error *err)
{
    h->uses_tls = true;
    h->hello.tls = false;
    if (!*h->keys && gw_tls_open(h->settings, GW_TLS_CALLER, h->keys, err))
        return err->status = GW_ERR_REFUSED;
    return GW_OK;
}

static gw_status redial_with_tls(gw_handshake *h, gw_error *err)
{
    if (take_up_tls(h, err))
        return err->status;
    gw_handshake_repeat(
        h, &(gw_error){.status = GW_ERR_TRANSPORT, .text = "the listener asked for TLS"});
    return GW_OK;
}

/* ---- Proofs ---- */

static gw_status prove(gw_handshake *h, gw_prover prover, uint8_t *proof, gw_error *err)
{
    return gw_prove(h->settings->net.token, prover, &h->hello, h->challenge, gw_tcp_tls(h->socket),
                    proof, err);
}

/*
 * With no token, a listener on this host must belong to this user. One on another host cannot be
 * checked, and was started as insecure. The address that was dialled decides which it is, since a
 * socket that has been reset has no peer address.
 */
static gw_status check_listeners_user(const gw_handshake *h, gw_error *err)
{
    const gw_endpoint *dialled = &h->found.endpoints[h->tried - 1];
    bool on_this_host = gw_endpoint_is_loopback(dialled) || gw_endpoint_is_any(dialled);
    if (!gw_trusts_own_user_only(h->settings) || !on_this_host ||
        !gw_check_peer_user(gw_tcp_socket(h->socket), "listener", err))
        return GW_OK;
    gw_append(err->text, sizeof err->text,
              ", and a process with no token trusts only its own user; set the job's GW_TOKEN, or "
              "GW_INSECURE=true if it has none");
    return err->status;
}

static gw_status on_challenge(gw_handshake *h, const uint8_t *challenge, gw_error *err)
{
    gw_msg answer = {.type = GW_MSG_PROOF};
    h->awaits = GW_AWAITS_WELCOME;
    memcpy(h->challenge, challenge, sizeof h->challenge);
    if (check_listeners_user(h, err) || prove(h, GW_PROOF_OF_CALLER, answer.proof, err))
        return err->status;
    gw_conn_send(h->socket, &answer);
    return GW_OK;
}

static gw_status on_welcome(gw_handshake *h, const gw_welcome *welcome, gw_error *err)
{
    uint8_t expected[GW_PROOF_BYTES];
    if (prove(h, GW_PROOF_OF_LISTENER, expected, err))
        return err->status;
    if (!gw_secrets_equal(expected, welcome->proof, GW_PROOF_BYTES))
        return gw_fail(err, GW_ERR_REFUSED, "what listens there does not know the token");
    gw_tcp_learn_addresses(h->socket);
    h->socket->exposed = welcome->exposed;
    h->awaits = GW_AWAITS_NOTHING;
    h->welcomed(h, welcome);
    return GW_OK;
}

static gw_status handle(gw_handshake *h, const gw_msg *msg, gw_error *err)
{
    if (msg->type == GW_MSG_END)
        return gw_fail(err, GW_ERR_REFUSED, "%s", msg->outcome.text);
    if (msg->type == GW_MSG_USE_TLS && h->awaits == GW_AWAITS_CHALLENGE && h->hello.tls)
        return redial_with_tls(h, err);
    if (msg->type == GW_MSG_CHALLENGE && h->awaits == GW_AWAITS_CHALLENGE)
        return on_challenge(h, msg->proof, err);
    if (msg->type == GW_MSG_WELCOME && h->awaits == GW_AWAITS_WELCOME)
        return on_welcome(h, &msg->welcome, err);
    return gw_fail(err, GW_ERR_TRANSPORT, "what listens there is not gradwire");
}

/* ---- Connecting ---- */

static void on_message(void *owner, const gw_msg *msg)
{
    gw_handshake *h = owner;
    gw_error err;
    if (handle(h, msg, &err))
        h->failed(h, &err);
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_handshake *h = owner;
    h->socket = NULL;
    if (why->status == GW_ERR_REFUSED)
        h->failed(h, why);
    else
        try_next_address(h, why);
}

/* An address that has sent a CHALLENGE was the right one, so after that no other is tried. */
static void try_next_address(gw_handshake *h, const gw_error *last)
{
    static const gw_conn_events events = {.message = on_message, .closed = on_closed};
    const char *interface =
        h->hello.purpose == GW_PURPOSE_CONTROL ? "" : h->settings->net.interface;
    gw_error why = *last;
    gw_conn_close(&h->socket);
    while (h->awaits == GW_AWAITS_CHALLENGE && h->tried < h->found.count) {
        int fd = gw_socket_connect_from(interface, &h->found.endpoints[h->tried++]);
        h->socket = fd < 0 ? NULL : gw_tcp_start(h->loop, fd, h->uses_tls ? *h->keys : NULL);
        if (h->socket) {
            h->deadline = h->loop->now + h->timeout;
            gw_conn_adopt(h->socket, &events, h);
            gw_conn_send(h->socket, &(gw_msg){.type = GW_MSG_HELLO, .hello = h->hello});
            return;
        }
        gw_error_set(&why, GW_ERR_TRANSPORT, "%s", gw_errno_text(errno));
    }
    h->failed(h, &why);
}

/* If the name service is slow or failing, the name's last known addresses keep the job alive. */
static void await_name(gw_handshake *h)
{
    gw_time left = h->deadline - h->loop->now;
    gw_answer answer;
    gw_error why;
    gw_resolver_answer(h->resolver, &h->address, &answer, &why);
    if (answer.awaited &&
        left > (answer.count ? h->timeout - GW_MIN(h->timeout / 4, GW_SECOND) : 0))
        return;
    h->found = answer;
    try_next_address(h, &why);
}

void gw_handshake_start(gw_handshake *h)
{
    gw_error why;
    if ((h->settings->net.tls && take_up_tls(h, &why)) ||
        gw_random(h->hello.nonce, sizeof h->hello.nonce, &why) ||
        gw_resolver_ask(h->resolver, &h->address, &why)) {
        h->failed(h, &why);
        return;
    }
    h->deadline = h->loop->now + h->timeout;
    await_name(h);
}

void gw_handshake_tick(gw_handshake *h)
{
    if (!h->found.count)
        await_name(h);
    else if (h->loop->now >= h->deadline)
        try_next_address(h, &(gw_error){.status = GW_ERR_TIMEOUT, .text = "no answer"});
}

void gw_handshake_repeat(gw_handshake *h, const gw_error *why)
{
    h->awaits = GW_AWAITS_CHALLENGE;
    h->tried--;
    try_next_address(h, why);
}

void gw_handshake_add_stream(gw_handshake *h, const gw_error *why)
{
    gw_error err;
    h->hello.purpose = GW_PURPOSE_STREAM;
    h->found.count = h->tried;
    if (gw_random(h->hello.nonce, sizeof h->hello.nonce, &err))
        h->failed(h, &err);
    else
        gw_handshake_repeat(h, why);
}
