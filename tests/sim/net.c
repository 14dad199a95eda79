/*
 * Every payload is read from its sender in two halves at two times, and lands in two halves at two
 * times, so that memory which changes or is handed out too early yields a torn chunk.
 */
#include "tests/sim/net.h"

#include <stdlib.h>

#include "tests/sim/dial.h"
#include "tests/sim/faults.h"
#include "tests/sim/job.h"
#include "tests/sim/memory.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

enum { LARGEST_INLINE = 16 }; /* on rdma; stands for GW_INLINE_BYTES */

#define LONGEST_STALL (50 * GW_MS)

/* A payload whose sender has yet to hear that it may reuse the buffer. */
typedef struct outgoing {
    gw_link link;
    gw_payload payload;
} outgoing;

typedef enum {
    FRAME,   /* a message with its payload, if any, inline */
    WRITE,   /* as an RDMA WRITE, to the place that the receiver exposed */
    READ,    /* the receiver fetches the payload, as with an RDMA READ */
    RECEIPT, /* tells the sender that a WRITE or a READ is over */
    HANG_UP
} send_kind;

typedef struct pending {
    gw_link link;
    send_kind kind;
    gw_time due;
    outgoing *outgoing; /* the sender's, and gone once that has closed */
    gw_remote target;
    gw_span place;
    bool half_landed;
    uint32_t frame_bytes, payload_bytes;
    uint8_t bytes[]; /* the frame, then the payload */
} pending;

static size_t conns_open;

/* ---- Payloads ---- */

static void *finish_payload(outgoing *sent)
{
    void *cookie = sent->payload.cookie;
    sim_memory_let_go(sent->payload.span);
    gw_list_remove(&sent->link);
    free(sent);
    return cookie;
}

static void copy_half(void *to, const void *from, uint32_t bytes, bool second)
{
    uint32_t start = second ? bytes / 2 : 0, end = second ? bytes : bytes / 2;
    memcpy((char *)to + start, (const char *)from + start, end - start);
}

/* ---- Pending sends ---- */

static pending *first_of(const gw_link *sends)
{
    return gw_list_empty(sends) ? NULL : GW_OWNER(sends->next, pending, link);
}

static void let_go_of_place(pending *p)
{
    sim_memory_let_go(p->place);
    p->place.region = NULL;
}

static void discard_all(gw_link *sends)
{
    for (gw_link *link; (link = gw_list_pop(sends));) {
        let_go_of_place(GW_OWNER(link, pending, link));
        free(GW_OWNER(link, pending, link));
    }
}

static pending *new_pending_send(send_kind kind, size_t bytes)
{
    pending *p = sim_calloc(sizeof *p + bytes);
    p->kind = kind;
    return p;
}

static gw_msg message_in(const pending *p)
{
    gw_msg msg;
    gw_error err;
    SIM_REQUIRE(gw_frame_read((gw_bytes){p->bytes, p->frame_bytes}, &msg, &err), "%s", err.text);
    return msg;
}

/* ---- Sending ---- */

gw_time sim_latency(void)
{
    return sim_below(sim_one_in(plan.stall_odds) ? LONGEST_STALL : plan.latency);
}

static void transmit(sim_conn *from, pending *p)
{
    sim_conn *to = from->peer;
    if (from->muted || to->closed) {
        free(p);
        return;
    }
    gw_time delay = from->kind == SIM_MAILBOX ? sim_latency() / 4 : sim_latency() + from->slowness;
    p->due = world.now + delay;
    gw_list_add(&to->inbox, &p->link);
    sim_after(&to->receive, delay);
}

static void on_flush(sim_event *event)
{
    sim_conn *c = GW_OWNER(event, sim_conn, flush);
    for (gw_link *link; (link = gw_list_pop(&c->outbox));) {
        pending *p = GW_OWNER(link, pending, link);
        outgoing *copied = p->kind == FRAME ? p->outgoing : NULL;
        if (p->outgoing && (p->kind == FRAME || p->kind == WRITE))
            copy_half(p->bytes + p->frame_bytes, p->outgoing->payload.span.data, p->payload_bytes,
                      true);
        transmit(c, p);
        if (copied) {
            sim_after(event, sim_latency() / 4);
            c->conn.events->sent(c->conn.owner, finish_payload(copied));
            return;
        }
    }
}

static void attach_payload(sim_conn *c, pending *p, const gw_payload *payload)
{
    p->outgoing = sim_calloc(sizeof *p->outgoing);
    p->outgoing->payload = *payload;
    p->target = payload->target;
    gw_list_add(&c->payloads, &p->outgoing->link);
    sim_memory_hold(payload->span, p->payload_bytes);
    copy_half(p->bytes + p->frame_bytes, payload->span.data, p->payload_bytes, false);
}

static void send_message(gw_conn *conn, const gw_msg *msg, const gw_payload *payload)
{
    static gw_buf frame;
    sim_conn *c = GW_OWNER(conn, sim_conn, conn);
    SIM_REQUIRE(!c->closed, "%s sent on a closed connection", c->process->log.who);
    frame.size = 0;
    gw_frame_write(&frame, msg);
    bool one_sided = c->kind == SIM_RDMA_LANE && msg->payload > LARGEST_INLINE;
    send_kind kind = !one_sided ? FRAME : msg->type == GW_MSG_DATA ? WRITE : READ;
    pending *p = new_pending_send(kind, frame.size + msg->payload);
    p->frame_bytes = (uint32_t)frame.size;
    p->payload_bytes = msg->payload;
    memcpy(p->bytes, frame.data, frame.size);
    if (payload)
        attach_payload(c, p, payload);
    gw_list_add(&c->outbox, &p->link);
    sim_after(&c->flush, payload ? sim_latency() / 2 : 0);
}

static void send_receipt(sim_conn *c, outgoing *sent)
{
    if (c->closed)
        return;
    pending *p = new_pending_send(RECEIPT, 0);
    p->outgoing = sent;
    gw_list_add(&c->outbox, &p->link);
    sim_after(&c->flush, 0);
}

/* ---- Closing ---- */

static void close_conn(gw_conn *conn)
{
    sim_conn *c = GW_OWNER(conn, sim_conn, conn);
    SIM_REQUIRE(!c->closed, "%s closed a connection twice", c->process->log.who);
    bool flushes = !c->process->ended && c->kind != SIM_RDMA_LANE && gw_list_empty(&c->payloads);
    c->closed = true;
    conns_open--;
    for (gw_link *link; flushes && (link = gw_list_pop(&c->outbox));)
        transmit(c, GW_OWNER(link, pending, link));
    if (!c->process->vanished)
        transmit(c, new_pending_send(HANG_UP, 0));
    discard_all(&c->outbox);
    discard_all(&c->inbox);
    discard_all(&c->fetches);
    for (gw_link *link; (link = gw_list_pop(&c->payloads));)
        finish_payload(GW_OWNER(link, outgoing, link));
}

static void fail(sim_conn *c)
{
    static const gw_error why = {.status = GW_ERR_TRANSPORT, .text = "the connection was reset"};
    close_conn(&c->conn);
    c->conn.events->closed(c->conn.owner, &why);
}

static void on_reset(sim_event *event)
{
    sim_conn *c = GW_OWNER(event, sim_conn, reset);
    if (!c->closed && !c->conn.events)
        sim_after(event, GW_MS); /* its dial has yet to hand it over */
    else if (!c->closed)
        fail(c);
}

void sim_conn_mute(sim_conn *conn)
{
    conn->muted = conn->peer->muted = true;
}

void sim_conn_reset(sim_conn *conn)
{
    sim_conn_mute(conn);
    sim_after(&conn->reset, sim_latency());
}

/* ---- Receiving ---- */

static void place(sim_conn *c, pending *p)
{
    gw_msg msg = message_in(p);
    SIM_REQUIRE(c->conn.events->place(c->conn.owner, &msg, &p->place),
                "%s has no place for a payload from %s", c->process->log.who,
                c->peer->process->log.who);
    sim_memory_hold(p->place, p->payload_bytes);
}

/* Hands the message to its receiver, and frees `p`, which must be in no list. */
static void deliver(sim_conn *c, pending *p)
{
    gw_msg msg = message_in(p);
    let_go_of_place(p);
    if (c->kind != SIM_MAILBOX) {
        sim_digest(p->bytes, p->frame_bytes + p->payload_bytes);
        sim_tally_message(c->peer->process->log.who, c->process->log.who, &msg);
        sim_faults_consider(c, &msg);
        c->view = msg.type == GW_MSG_OPEN ? msg.open.view : c->view;
        sim_job_observe(c, &msg);
    }
    c->conn.events->message(c->conn.owner, &msg);
    if (p->kind != FRAME)
        send_receipt(c, p->outgoing);
    free(p);
}

/* A write goes where its sender aimed it, whatever the receiver has done with that buffer since. */
static void land_half(sim_conn *c, pending *p)
{
    if (p->kind == FRAME && !p->half_landed)
        place(c, p);
    void *to = p->kind == WRITE ? (char *)c->exposed->base + p->target.address : p->place.data;
    copy_half(to, p->bytes + p->frame_bytes, p->payload_bytes, p->half_landed);
    if (p->kind == WRITE && p->half_landed) {
        tally.one_sided_writes++;
        place(c, p);
    }
}

static void take_first(sim_conn *c)
{
    pending *p = GW_OWNER(gw_list_pop(&c->inbox), pending, link);
    c->conn.activity++;
    if (p->payload_bytes && p->kind != READ) {
        land_half(c, p);
        if (!p->half_landed) {
            p->half_landed = true;
            p->due = world.now + sim_latency() / 8;
            gw_list_add(c->inbox.next, &p->link);
            return;
        }
    }
    if (p->kind == READ) {
        place(c, p);
        gw_list_add(&c->fetches, &p->link);
        sim_after(&c->fetch, sim_latency());
    } else if (p->kind == RECEIPT) {
        void *cookie = finish_payload(p->outgoing);
        free(p);
        c->conn.events->sent(c->conn.owner, cookie);
    } else if (p->kind == HANG_UP) {
        free(p);
        fail(c);
    } else {
        tally.overtaken_reads += !gw_list_empty(&c->fetches);
        deliver(c, p);
    }
}

/* Whether traffic passes now. If not, the event is put off, perhaps for ever. */
static bool passable(sim_conn *c, sim_event *event, gw_time due)
{
    if (c->kind != SIM_MAILBOX)
        due = GW_MAX(due, sim_reachable_at(c->process, c->peer->process));
    if (!c->conn.events)
        due = GW_MAX(due, world.now + GW_MS);
    if (!c->muted && due > world.now && due != SIM_NEVER)
        sim_after(event, due - world.now);
    return !c->muted && due <= world.now;
}

static void on_receive(sim_event *event)
{
    sim_conn *c = GW_OWNER(event, sim_conn, receive);
    for (pending *p; (p = first_of(&c->inbox)) && passable(c, event, p->due);)
        take_first(c);
}

static void on_fetch(sim_event *event)
{
    sim_conn *c = GW_OWNER(event, sim_conn, fetch);
    pending *p = first_of(&c->fetches);
    if (!p || !passable(c, event, 0))
        return;
    if (c->peer->closed) {
        fail(c);
        return;
    }
    c->conn.activity++;
    copy_half(p->place.data, p->outgoing->payload.span.data, p->payload_bytes, p->half_landed);
    sim_after(event, sim_latency() / 2);
    if (p->half_landed)
        deliver(c, GW_OWNER(gw_list_pop(&c->fetches), pending, link));
    else
        p->half_landed = true;
}

/* ---- Life ---- */

/* Addresses differ between runs, so a grant must not carry one into the digest. */
static gw_remote expose(gw_conn *conn, gw_span span)
{
    GW_OWNER(conn, sim_conn, conn)->exposed = span.region;
    return (gw_remote){.address = (uint64_t)((char *)span.data - (char *)span.region->base)};
}

static const void *reach(gw_conn *conn, uint64_t offset, uint64_t bytes)
{
    const sim_conn *c = GW_OWNER(conn, sim_conn, conn);
    (void)bytes;
    return sim_memory_reach(c->process, c->peer->process, offset);
}

static sim_conn *new_end(sim_process *process, sim_conn_kind kind)
{
#define SHARED_OPS .send = send_message, .expose = expose, .close = close_conn
    static const gw_transport_ops tcp = {"tcp", SHARED_OPS};
    static const gw_transport_ops rdma = {
        "rdma", SHARED_OPS, .capabilities = GW_CAP_KERNEL_BYPASS | GW_CAP_REGISTRATION};
    static const gw_transport_ops shm = {"shm", SHARED_OPS, .reach = reach,
                                         .capabilities = GW_CAP_KERNEL_BYPASS | GW_CAP_SAME_HOST};
    sim_conn *c = SIM_NEW(sim_conn);
    c->conn.ops = kind == SIM_RDMA_LANE ? &rdma : kind == SIM_SHM_LANE ? &shm : &tcp;
    c->conn.zero_copy = kind == SIM_SHM_LANE;
    c->kind = kind;
    c->process = process;
    c->slowness = sim_one_in(plan.stall_odds / 2) ? sim_below(LONGEST_STALL / 2) : 0;
    c->flush = (sim_event){.run = on_flush, .process = process};
    c->receive = (sim_event){.run = on_receive, .process = process};
    c->fetch = (sim_event){.run = on_fetch, .process = process};
    c->reset = (sim_event){.run = on_reset, .process = process};
    gw_list_init(&c->outbox);
    gw_list_init(&c->inbox);
    gw_list_init(&c->fetches);
    gw_list_init(&c->payloads);
    conns_open++;
    return c;
}

sim_conn *sim_connect(sim_process *a, sim_process *b, sim_conn_kind kind)
{
    sim_conn *near = new_end(a, kind), *far = new_end(b, kind);
    near->peer = far;
    far->peer = near;
    return near;
}

size_t sim_conns_open(void)
{
    return conns_open;
}
