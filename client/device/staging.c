/*
 * A connection between a lane and its transport. Host payloads pass through, and so do those that
 * the NIC can reach on a device. The rest stop in host memory, a chunk at a time, so that one is
 * copied while others are on the network.
 */
#include "client/device/state.h"

#include <stdlib.h>

enum { BACKLOG_CHUNKS = 8 }; /* arrived and not yet on the device, before a lane stops reading */

typedef struct staging {
    gw_conn conn;
    gw_transport_ops ops;
    gw_conn *inner;
    gw_client *client;
    gw_link link, leaving, arriving; /* of piece */
    size_t backlog;
    uint64_t inner_activity;
    bool rdma, paused;
} staging;

/* One payload of a device buffer. */
typedef struct piece {
    gw_chore chore;
    staging *lane; /* NULL once that has closed */
    gw_loan *loan;
    gw_link link, starving;
    gw_msg msg;
    gw_payload payload;
    void *slot, *heap;
    bool busy; /* the copier has it */
} piece;

static piece *piece_new(staging *s, gw_chore_kind kind, gw_loan *loan, const gw_msg *msg)
{
    piece *p = malloc(sizeof *p);
    if (!p) {
        gw_devices_fail(s->client, &(gw_error){GW_ERR_LIMIT, "out of memory for staging"});
        return NULL;
    }
    *p = (piece){.chore = {.kind = kind,
                           .unit = loan->unit,
                           .context = loan->unit->context,
                           .bytes = msg->payload},
                 .lane = s,
                 .loan = loan,
                 .msg = *msg};
    gw_list_add(kind == GW_CHORE_TO_HOST ? &s->leaving : &s->arriving, &p->link);
    return p;
}

static void *take_slot(gw_slots *slots)
{
    return slots->count ? slots->free[--slots->count] : NULL;
}

static void start_download(piece *p);

static void piece_free(piece *p)
{
    gw_unit *unit = p->chore.unit;
    gw_list_remove(&p->link);
    gw_list_remove(&p->starving);
    if (p->slot) {
        gw_slots *slots = &unit->slots[p->chore.kind];
        slots->free[slots->count++] = p->slot;
    }
    free(p->heap);
    free(p);
    if (unit->slots[GW_TO_HOST].count && !gw_list_empty(&unit->starved))
        start_download(GW_OWNER(gw_list_pop(&unit->starved), piece, starving));
}

static void hand_to_copier(piece *p, void (*done)(gw_task *task))
{
    p->busy = true;
    p->chore.done.run = done;
    p->loan->loans->copies++;
    gw_copier_add(&p->lane->client->devices.copier, &p->chore);
}

/* Returns the piece's lane, or NULL if nothing should follow. */
static staging *take_from_copier(piece *p, const char *what)
{
    gw_error err;
    p->busy = false;
    if (p->chore.code) {
        gw_unit_failed(p->chore.unit, what, p->chore.code, &err);
        gw_devices_fail(p->loan->loans->client, &err);
    }
    gw_loans_copy_ended(p->loan->loans);
    return p->chore.code ? NULL : p->lane;
}

/* The CPU copies small payloads into and out of messages, and mlx5 out of completions. */
static bool goes_direct(staging *s, gw_span span, uint32_t bytes)
{
    const gw_loan *loan = gw_loan_of(span);
    gw_error err;
    if (loan->path == GW_PATH_STAGED || bytes <= GW_INLINE_BYTES)
        return false;
    if (s->rdma && s->inner->ops->is_registered(s->inner, span.region))
        return true;
    const char *why = s->rdma ? "a lane has moved to another NIC" : "a lane is not on rdma";
    if (s->client->settings.device_path == GW_DEVICE_DIRECT) {
        gw_error_set(&err, GW_ERR_DEVICE,
                     "device_path=direct no longer works on %s: %s; device_path=auto would stage",
                     loan->unit->name, why);
        gw_devices_fail(s->client, &err);
    }
    gw_paths_note(s->client, loan->unit, GW_PATH_STAGED, why);
    return false;
}

/* ---- Leaving ---- */

static void on_downloaded(gw_task *task)
{
    piece *p = GW_OWNER(task, piece, chore.done);
    staging *s = take_from_copier(p, "copy a buffer to the host");
    if (s)
        s->inner->ops->send(
            s->inner, &p->msg,
            &(gw_payload){{p->slot, &p->chore.unit->staging}, p->payload.target, p});
    else
        piece_free(p);
}

static void start_download(piece *p)
{
    p->chore.from = p->payload.span.data;
    p->chore.to = p->slot = take_slot(&p->chore.unit->slots[GW_TO_HOST]);
    if (p->slot)
        hand_to_copier(p, on_downloaded);
    else
        gw_list_add(&p->chore.unit->starved, &p->starving);
}

static void send_message(gw_conn *conn, const gw_msg *msg, const gw_payload *payload)
{
    staging *s = GW_OWNER(conn, staging, conn);
    gw_loan *loan = payload ? gw_loan_of(payload->span) : NULL;
    if (!loan || goes_direct(s, payload->span, msg->payload)) {
        s->inner->ops->send(s->inner, msg, payload);
        return;
    }
    piece *p = piece_new(s, GW_CHORE_TO_HOST, loan, msg);
    if (p) {
        p->payload = *payload;
        start_download(p);
    }
}

static void on_sent(void *owner, void *cookie)
{
    staging *s = owner;
    GW_LIST_EACH (p, &s->leaving, piece, link) {
        if (p == cookie) {
            cookie = p->payload.cookie;
            piece_free(p);
            break;
        }
    }
    s->conn.events->sent(s->conn.owner, cookie);
}

/* ---- Arriving ---- */

/* A payload cannot wait for a slot, so with none free it lands in pageable memory. */
static bool place_on_host(staging *s, gw_loan *loan, const gw_msg *msg, gw_span *span)
{
    piece *p = piece_new(s, GW_CHORE_TO_DEVICE, loan, msg);
    if (!p)
        return false;
    p->chore.to = span->data;
    p->slot = take_slot(&loan->unit->slots[GW_TO_DEVICE]);
    p->heap = p->slot ? NULL : malloc(msg->payload);
    *span = p->slot ? (gw_span){p->slot, &loan->unit->staging} : (gw_span){p->heap, NULL};
    p->chore.from = span->data;
    if (!span->data)
        gw_devices_fail(s->client, &(gw_error){GW_ERR_LIMIT, "out of memory for staging"});
    return span->data;
}

/* An older version may still be on its way from a closed lane; a staged one queues behind it. */
static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    staging *s = owner;
    if (!s->conn.events->place(s->conn.owner, msg, span))
        return false;
    gw_loan *loan = gw_loan_of(*span);
    if (!loan)
        return true;
    if (!goes_direct(s, *span, msg->payload) || loan->unit->orphans)
        return place_on_host(s, loan, msg, span);
    return !loan->unit->can.needs_flush || piece_new(s, GW_CHORE_FLUSH, loan, msg);
}

static size_t footprint(const piece *p)
{
    return sizeof *p + (p->chore.kind == GW_CHORE_FLUSH ? 0 : p->chore.bytes);
}

static void throttle(staging *s)
{
    size_t most = BACKLOG_CHUNKS * (s->client->settings.chunk_size + sizeof(piece));
    bool full = s->backlog >= (s->paused ? most / 2 : most);
    if (full != s->paused)
        s->inner->ops->pause(s->inner, s->paused = full);
}

static void on_uploaded(gw_task *task)
{
    piece *p = GW_OWNER(task, piece, chore.done);
    bool flushed = p->chore.kind == GW_CHORE_FLUSH;
    staging *s =
        take_from_copier(p, flushed ? "flush the NIC's writes" : "copy values to the device");
    gw_msg msg = p->msg;
    p->chore.unit->orphans -= !p->lane && !flushed;
    if (s) {
        s->backlog -= footprint(p);
        throttle(s);
    }
    piece_free(p);
    if (s)
        s->conn.events->message(s->conn.owner, &msg);
}

static piece *placed_for(staging *s, const gw_transfer *values)
{
    GW_LIST_EACH (p, &s->arriving, piece, link)
        if (!p->busy && p->msg.transfer.op == values->op && p->msg.transfer.chunk == values->chunk)
            return p;
    return NULL;
}

/* The lane hears of values only once the device can see them. */
static void on_message(void *owner, const gw_msg *msg)
{
    staging *s = owner;
    piece *p = msg->payload ? placed_for(s, &msg->transfer) : NULL;
    if (!p) {
        s->conn.events->message(s->conn.owner, msg);
        return;
    }
    s->backlog += footprint(p);
    hand_to_copier(p, on_uploaded);
    throttle(s);
}

/* ---- Life ---- */

static void disown(gw_link *pieces)
{
    for (gw_link *link; (link = gw_list_pop(pieces));) {
        piece *p = GW_OWNER(link, piece, link);
        p->lane = NULL;
        if (p->busy)
            p->chore.unit->orphans += p->chore.kind == GW_CHORE_TO_DEVICE;
        else
            piece_free(p);
    }
}

/* Unlike a transport's, this can leave copies running. Their request ends after them. */
static void close_lane(gw_conn *conn)
{
    staging *s = GW_OWNER(conn, staging, conn);
    gw_devices *devices = &s->client->devices;
    gw_conn_close(&s->inner);
    GW_LIST_EACH (p, &s->leaving, piece, link)
        gw_list_remove(&p->starving);
    disown(&s->leaving);
    disown(&s->arriving);
    --*(s->rdma ? &devices->rdma_lanes : &devices->other_lanes);
    gw_list_remove(&s->link);
    free(s);
}

static void on_closed(void *owner, const gw_error *why)
{
    staging *s = owner;
    gw_conn conn = s->conn;
    s->inner = NULL;
    close_lane(&s->conn);
    conn.events->closed(conn.owner, why);
}

static gw_remote expose(gw_conn *conn, gw_span span)
{
    gw_conn *inner = GW_OWNER(conn, staging, conn)->inner;
    return inner->ops->expose(inner, span);
}

/* The silence of a paused lane is this side's doing. */
void gw_staging_tick(gw_client *client)
{
    GW_LIST_EACH (s, &client->devices.lanes, staging, link) {
        s->conn.activity += s->paused || s->inner->activity != s->inner_activity;
        s->inner_activity = s->inner->activity;
    }
}

static bool is_registered(gw_conn *conn, const gw_region *region)
{
    gw_conn *inner = GW_OWNER(conn, staging, conn)->inner;
    return inner->ops->is_registered(inner, region);
}

gw_conn *gw_staging_wrap(gw_client *client, gw_conn *inner)
{
    static const gw_conn_events events = {
        .place = on_place, .message = on_message, .sent = on_sent, .closed = on_closed};
    gw_devices *devices = &client->devices;
    staging *s = malloc(sizeof *s);
    if (!s) {
        gw_conn_close(&inner);
        return NULL;
    }
    *s = (staging){.conn = *inner,
                   .ops = {.name = inner->ops->name,
                           .send = send_message,
                           .expose = expose,
                           .close = close_lane,
                           .is_registered = is_registered,
                           .capabilities = inner->ops->capabilities},
                   .inner = inner,
                   .client = client,
                   .inner_activity = inner->activity,
                   .rdma = gw_conn_can(inner, GW_CAP_REGISTRATION)};
    s->conn.ops = &s->ops;
    gw_list_init(&s->leaving);
    gw_list_init(&s->arriving);
    gw_list_add(&devices->lanes, &s->link);
    if (!s->rdma)
        devices->other_transport = inner->ops->name;
    ++*(s->rdma ? &devices->rdma_lanes : &devices->other_lanes);
    gw_conn_adopt(inner, &events, s);
    return &s->conn;
}
