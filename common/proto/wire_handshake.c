#include "common/proto/wire_handshake.h"

#include "common/proto/wire_coders.h"

/*
 * The rest of another protocol's HELLO is skipped, so that the listener can still refuse it with
 * the reason.
 */
static void code_hello(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->hello.magic);
    GW_CODE(c, m->hello.protocol);
    gw_code_require(c, m->hello.magic == GW_MAGIC);
    if (!c->out && m->hello.protocol != GW_PROTOCOL) {
        c->left = 0;
        return;
    }
    GW_CODE(c, m->hello.purpose);
    GW_CODE(c, m->hello.engine);
    gw_code_bool(c, &m->hello.rdma);
    gw_code_bool(c, &m->hello.shm);
    gw_code_bool(c, &m->hello.tls);
    GW_CODE(c, m->hello.site.rank);
    GW_CODE(c, m->hello.site.serial);
    GW_CODE(c, m->hello.nonce);
    if (m->hello.purpose == GW_PURPOSE_STREAM)
        GW_CODE(c, m->hello.lane);
}

static void code_proof(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->proof);
}

static void code_welcome(gw_codec *c, gw_msg *m)
{
    GW_CODE(c, m->welcome.proof);
    gw_code_bool(c, &m->welcome.exposed);
    gw_code_text(c, &m->welcome.rdma_address);
    GW_CODE(c, m->welcome.ticket);
    gw_code_text(c, &m->welcome.why_not);
    gw_code_bool(c, &m->welcome.rdma_only);
    gw_code_bool(c, &m->welcome.unusable);
    GW_CODE(c, m->welcome.shm);
    gw_code_bool(c, &m->welcome.shm_only);
}

gw_body_coder *const gw_handshake_coders[GW_MSG_LIMIT] = {
    [GW_MSG_HELLO] = code_hello, [GW_MSG_CHALLENGE] = code_proof,
    [GW_MSG_PROOF] = code_proof, [GW_MSG_WELCOME] = code_welcome,
    [GW_MSG_END] = code_outcome, [GW_MSG_USE_TLS] = code_nothing,
};
