#include "common/transport/tcp/multistream.h"

#include <stdlib.h>

typedef struct multistream multistream;

typedef struct strand {
    multistream *multistream;
    gw_conn *conn;
} strand;

struct multistream {
    gw_conn conn;
    strand streams[GW_MAX_STREAMS];
    uint32_t count, last_used;
    uint32_t heard; /* a bit for each stream, since `activity` last changed */
    gw_link link;
    uint8_t name[GW_NONCE_BYTES];
};

static gw_base_conn *base_of(const strand *stream)
{
    return GW_OWNER(stream->conn, gw_base_conn, conn);
}

/* ---- Sending ---- */

/* Streams with equal backlogs take turns. */
static gw_conn *least_busy(multistream *b)
{
    size_t least = SIZE_MAX;
    uint32_t first = b->last_used + 1;
    for (uint32_t i = first; i < first + b->count && least; i++) {
        size_t backlog = gw_base_conn_backlog(base_of(&b->streams[i % b->count]));
        if (backlog < least) {
            least = backlog;
            b->last_used = i % b->count;
        }
    }
    return b->streams[b->last_used].conn;
}

static void send_message(gw_conn *conn, const gw_msg *msg, const gw_payload *payload)
{
    multistream *b = GW_OWNER(conn, multistream, conn);
    gw_conn *stream = msg->payload > GW_INLINE_BYTES ? least_busy(b) : b->streams[0].conn;
    stream->guarded = conn->guarded;
    stream->ops->send(stream, msg, payload);
    for (uint32_t i = 1; msg->type == GW_MSG_PING && i < b->count; i++)
        gw_conn_send(b->streams[i].conn, msg);
}

static gw_remote expose(gw_conn *conn, gw_span span)
{
    gw_conn *first = GW_OWNER(conn, multistream, conn)->streams[0].conn;
    return first->ops->expose(first, span);
}

static void pause_all(gw_conn *conn, bool paused)
{
    multistream *b = GW_OWNER(conn, multistream, conn);
    for (uint32_t i = 0; i < b->count; i++)
        gw_base_conn_pause(b->streams[i].conn, paused);
}

static void close_all(gw_conn *conn)
{
    multistream *b = GW_OWNER(conn, multistream, conn);
    for (uint32_t i = 0; i < b->count; i++)
        gw_conn_close(&b->streams[i].conn);
    gw_list_remove(&b->link);
    free(b);
}

/* ---- The streams' events. The owner's handler may free the multi-stream connection. ---- */

static void fail(multistream *b, const gw_error *why)
{
    const gw_conn_events *events = b->conn.events;
    void *owner = b->conn.owner;
    close_all(&b->conn);
    events->closed(owner, why);
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    const gw_conn *whole = &((strand *)owner)->multistream->conn;
    return whole->events->place && whole->events->place(whole->owner, msg, span);
}

static void on_message(void *owner, const gw_msg *msg)
{
    strand *stream = owner;
    multistream *b = stream->multistream;
    stream->conn->guarded = b->conn.guarded;
    if (stream == b->streams || msg->payload)
        b->conn.events->message(b->conn.owner, msg);
    else if (msg->type == GW_MSG_PING)
        gw_conn_send(stream->conn, &(gw_msg){.type = GW_MSG_PONG});
    else if (msg->type != GW_MSG_PONG)
        fail(b, &(gw_error){GW_ERR_TRANSPORT, "a message came on a stream that is for payloads"});
}

static void on_sent(void *owner, void *cookie)
{
    const gw_conn *whole = &((strand *)owner)->multistream->conn;
    whole->events->sent(whole->owner, cookie);
}

static void on_closed(void *owner, const gw_error *why)
{
    strand *stream = owner;
    stream->conn = NULL;
    fail(stream->multistream, why);
}

/* One silent stream makes the multi-stream connection silent; the others' answers would otherwise
 * hide it. */
static void on_heard(void *owner)
{
    strand *stream = owner;
    multistream *b = stream->multistream;
    b->heard |= 1U << (stream - b->streams);
    if (b->heard == (1U << b->count) - 1) {
        b->heard = 0;
        b->conn.activity++;
    }
}

/* ---- Building ---- */

uint32_t gw_multistream_add(gw_conn *conn, gw_conn *stream)
{
    static const gw_conn_events events = {
        .place = on_place, .message = on_message, .sent = on_sent, .closed = on_closed};
    multistream *b = GW_OWNER(conn, multistream, conn);
    strand *added = &b->streams[b->count];
    *added = (strand){b, stream};
    gw_conn_adopt(stream, &events, added);
    gw_conn_enter_stage(stream, GW_STAGE_LANE);
    base_of(added)->heard = on_heard;
    return ++b->count;
}

gw_conn *gw_multistream_new(gw_conn *first)
{
    static const gw_transport_ops ops = {.name = "tcp",
                                         .send = send_message,
                                         .expose = expose,
                                         .close = close_all,
                                         .pause = pause_all};
    multistream *b = calloc(1, sizeof *b);
    if (!b) {
        gw_conn_close(&first);
        return NULL;
    }
    b->conn = *first;
    b->conn.ops = &ops;
    gw_multistream_add(&b->conn, first);
    return &b->conn;
}

void gw_multistream_enlist(gw_conn *conn, gw_link *list, const uint8_t name[GW_NONCE_BYTES])
{
    multistream *b = GW_OWNER(conn, multistream, conn);
    memcpy(b->name, name, sizeof b->name);
    gw_list_add(list, &b->link);
}

gw_conn *gw_multistream_find(gw_link *list, const uint8_t name[GW_NONCE_BYTES], uint32_t most)
{
    GW_LIST_EACH (b, list, multistream, link)
        if (b->count < most && memcmp(b->name, name, sizeof b->name) == 0)
            return &b->conn;
    return NULL;
}
