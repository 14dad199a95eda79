#include "tools/doctor/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/transport/dial.h"

#define PATIENCE (5 * GW_SECOND)

enum { WORDS = GW_PROBE_BYTES / sizeof(uint64_t) };

typedef struct prober {
    gw_settings settings;
    gw_transport_choice transport;
    gw_probe_result *result;
    gw_loop loop;
    gw_net_dialer dialer;
    gw_task ticker;
    gw_conn *conn;
    gw_time heard, started;
    uint32_t rounds;
    bool granted, sending, receiving;
    gw_remote target;
    uint64_t out[WORDS], in[WORDS];
} prober;

static void finish(prober *p, const gw_error *why)
{
    p->result->error = *why;
    p->result->time = gw_clock() - p->started;
    p->loop.stopping = true;
    gw_conn_close(&p->conn);
}

/*
 * The test pattern. No two words are alike, even across rounds, so a misplaced or stale one shows.
 */
static uint64_t word_at(const prober *p, size_t index)
{
    return (p->started + (uint64_t)p->rounds * WORDS + index) * UINT64_C(0x9e3779b97f4a7c15);
}

/*
 * Starts a round once it is granted and the last is over; a grant may overtake the last transfers.
 */
static void try_round(prober *p)
{
    if (!p->granted || p->sending || p->receiving)
        return;
    for (size_t i = 0; i < WORDS; i++)
        p->out[i] = word_at(p, i);
    p->granted = false;
    p->sending = p->receiving = true;
    p->conn->ops->send(p->conn, &(gw_msg){.type = GW_MSG_DATA, .payload = GW_PROBE_BYTES},
                       &(gw_payload){{p->out, NULL}, p->target, p});
}

static void on_values(prober *p)
{
    gw_error outcome = {.status = GW_OK, .text = ""};
    for (size_t i = 0; i < WORDS && !outcome.status; i++)
        if (p->in[i] != ~word_at(p, i))
            gw_error_set_with_fix(
                &outcome, GW_ERR_TRANSPORT,
                "do not train over this path, and have its NICs, cables and memory tested",
                "the data came back changed, from byte %zu", i * sizeof(uint64_t));
    p->receiving = false;
    if (outcome.status || ++p->rounds == GW_PROBE_ROUNDS)
        finish(p, &outcome);
    else
        try_round(p);
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    prober *p = owner;
    *span = (gw_span){p->in, NULL};
    return p->receiving && msg->type == GW_MSG_VALUES && msg->payload == GW_PROBE_BYTES;
}

static void on_message(void *owner, const gw_msg *msg)
{
    prober *p = owner;
    gw_error err;
    p->heard = p->loop.now;
    if (msg->type == GW_MSG_PROBE && !msg->outcome.status) {
        p->result->engines = (uint32_t)GW_MIN(msg->outcome.id, (uint64_t)GW_MAX_ENGINES);
        p->started = gw_clock();
    } else if (msg->type == GW_MSG_GRANT) {
        p->granted = true;
        p->target = msg->grant.target;
        try_round(p);
    } else if (msg->type == GW_MSG_VALUES && p->receiving) {
        on_values(p);
    } else {
        gw_error_set(&err, GW_ERR_TRANSPORT, "the server declined: %s",
                     msg->type == GW_MSG_PROBE ? msg->outcome.text : "it spoke out of turn");
        finish(p, &err);
    }
}

static void on_sent(void *owner, void *cookie)
{
    (void)cookie;
    prober *p = owner;
    p->sending = false;
    try_round(p);
}

static void on_closed(void *owner, const gw_error *why)
{
    prober *p = owner;
    gw_error err;
    p->conn = NULL;
    gw_error_set_with_fix(&err, GW_ERR_TRANSPORT,
                          "check that the MTU is the same on both hosts and every switch, and that "
                          "both run one release",
                          "it connected and then broke: %s", why->text);
    finish(p, &err);
}

static void on_tick(gw_task *task)
{
    prober *p = GW_OWNER(task, prober, ticker);
    gw_error err;
    if (!p->conn || p->loop.now - p->heard <= PATIENCE)
        return;
    gw_error_set_with_fix(&err, GW_ERR_TIMEOUT,
                          "check that the MTU is the same on both hosts and every switch",
                          "it connects, but large messages do not arrive");
    finish(p, &err);
}

static void on_dialled(void *owner, gw_conn *conn, const gw_error *why)
{
    static const gw_conn_events events = {on_place, on_message, on_sent, on_closed};
    prober *p = owner;
    p->conn = conn;
    if (!conn || strcmp(conn->ops->name, gw_transport_names[p->transport]) != 0) {
        p->result->declined = why->status == (conn ? GW_OK : GW_ERR_LIMIT);
        finish(p, why);
        p->result->error.status = why->status ? why->status : GW_ERR_LIMIT;
        return;
    }
    p->heard = p->loop.now;
    snprintf(p->result->device, sizeof p->result->device, "%s", conn->device ? conn->device : "");
    gw_conn_adopt(conn, &events, p);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_PROBE});
}

/* RDMA is dialled as transport=auto, whose fallback tells a server without it from a broken one. */
static void run(prober *p, gw_rdma *rdma, const gw_address *server, uint32_t engine)
{
    bool over_rdma = p->transport == GW_TRANSPORT_RDMA;
    gw_dial_request request = {.address = *server,
                               .purpose = GW_PURPOSE_LANE,
                               .engine = engine,
                               .transport = over_rdma ? GW_TRANSPORT_AUTO : p->transport,
                               .timeout = PATIENCE,
                               .done = on_dialled,
                               .owner = p};
    gw_net_dialer_init(&p->dialer, &p->loop, &p->settings);
    p->dialer.shm = p->transport == GW_TRANSPORT_SHM;
    gw_loop_every_tick(&p->loop, &p->ticker);
    if ((!over_rdma || !gw_rdma_iface_open(rdma, &p->loop, &p->dialer.iface, &p->result->error)) &&
        p->dialer.dialer.dial(&p->dialer.dialer, &request))
        gw_loop_run(&p->loop);
    gw_loop_drain(&p->loop);
    gw_rdma_iface_close(p->dialer.iface);
    gw_loop_destroy(&p->loop);
    gw_net_dialer_close(&p->dialer);
}

void gw_probe(const gw_settings *settings, gw_rdma *rdma, gw_transport_choice transport,
              const gw_address *server, uint32_t engine, gw_probe_result *result)
{
    prober *p = calloc(1, sizeof *p);
    *result = (gw_probe_result){.error = {.status = GW_ERR_LIMIT, .text = "out of memory"}};
    if (p && !gw_loop_init(&p->loop, &result->error)) {
        p->settings = *settings;
        p->settings.net.streams = 1; /* a server takes fewer than its job has, but never more */
        p->transport = transport;
        p->result = result;
        p->ticker.run = on_tick;
        run(p, rdma, server, engine);
    }
    free(p);
}
