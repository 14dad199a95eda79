#include "common/transport/tcp/multistream.h"

#include <stdlib.h>

typedef struct multistream multistream;

typedef struct substream {
    multistream *multistream;
    gw_conn *conn;
} substream;

struct multistream {
    gw_conn conn;
    substream streams[GW_MAX_STREAMS];
    uint32_t count, last_used;
    uint32_t heard; /* a bit for each stream, since `activity` last changed */
    gw_link link;
    uint8_t name[GW_NONCE_BYTES];
};

static gw_base_conn *base_of(const substream *stream)
{
    return GW_OWNER(stream->conn, gw_base_conn, conn);
}

/* ---- Sending ---- */

/* Streams with equal backlogs take turns. */
static gw_conn *least_busy(multistream *multi)
{
    size_t least = SIZE_MAX;
    uint32_t first = multi->last_used + 1;
    for (uint32_t i = first; i < first + multi->count && least; i++) {
        size_t backlog = gw_base_conn_backlog(base_of(&multi->streams[i % multi->count]));
        if (backlog < least) {
            least = backlog;
            multi->last_used = i % multi->count;
        }
    }
    return multi->streams[multi->last_used].conn;
}

static void send_message(gw_conn *conn, const gw_msg *msg, const gw_payload *payload)
{
    multistream *multi = GW_OWNER(conn, multistream, conn);
    gw_conn *stream = msg->payload > GW_INLINE_BYTES ? least_busy(multi) : multi->streams[0].conn;
    stream->guarded = conn->guarded;
    stream->ops->send(stream, msg, payload);
    for (uint32_t i = 1; msg->type == GW_MSG_PING && i < multi->count; i++)
        gw_conn_send(multi->streams[i].conn, msg);
}

static gw_remote expose(gw_conn *conn, gw_span span)
{
    gw_conn *first = GW_OWNER(conn, multistream, conn)->streams[0].conn;
    return first->ops->expose(first, span);
}

static void pause_all(gw_conn *conn, bool paused)
{
    multistream *multi = GW_OWNER(conn, multistream, conn);
    for (uint32_t i = 0; i < multi->count; i++)
        gw_base_conn_pause(multi->streams[i].conn, paused);
}

static void close_all(gw_conn *conn)
{
    multistream *multi = GW_OWNER(conn, multistream, conn);
    for (uint32_t i = 0; i < multi->count; i++)
        gw_conn_close(&multi->streams[i].conn);
    gw_list_remove(&multi->link);
    free(multi);
}

/* ---- The streams' events. The owner's handler may free the multi-stream connection. ---- */

static void fail(multistream *multi, const gw_error *why)
{
    const gw_conn_events *events = multi->conn.events;
    void *owner = multi->conn.owner;
    close_all(&multi->conn);
    events->closed(owner, why);
}

static bool on_place(void *owner, const gw_msg *msg, gw_span *span)
{
    const gw_conn *whole = &((substream *)owner)->multistream->conn;
    return whole->events->place && whole->events->place(whole->owner, msg, span);
}

static void on_message(void *owner, const gw_msg *msg)
{
    substream *stream = owner;
    multistream *multi = stream->multistream;
    stream->conn->guarded = multi->conn.guarded;
    if (stream == multi->streams || msg->payload)
        multi->conn.events->message(multi->conn.owner, msg);
    else if (msg->type == GW_MSG_PING)
        gw_conn_send(stream->conn, &(gw_msg){.type = GW_MSG_PONG});
    else if (msg->type != GW_MSG_PONG)
        fail(multi, &(gw_error){.status = GW_ERR_TRANSPORT,
                                .text = "a message came on a stream that is for payloads"});
}

static void on_sent(void *owner, void *cookie)
{
    const gw_conn *whole = &((substream *)owner)->multistream->conn;
    whole->events->sent(whole->owner, cookie);
}

static void on_closed(void *owner, const gw_error *why)
{
    substream *stream = owner;
    stream->conn = NULL;
    fail(stream->multistream, why);
}

/*
 * `activity` changes only once every stream has been heard, so that the others cannot hide a dead
 * one.
 */
static void on_heard(void *owner)
{
    substream *stream = owner;
    multistream *multi = stream->multistream;
    multi->heard |= 1U << (stream - multi->streams);
    if (multi->heard == (1U << multi->count) - 1) {
        multi->heard = 0;
        multi->conn.activity++;
    }
}

/* ---- Building ---- */

uint32_t gw_multistream_add(gw_conn *conn, gw_conn *stream)
{
    static const gw_conn_events events = {
        .place = on_place, .message = on_message, .sent = on_sent, .closed = on_closed};
    multistream *multi = GW_OWNER(conn, multistream, conn);
    substream *added = &multi->streams[multi->count];
    *added = (substream){multi, stream};
    gw_conn_adopt(stream, &events, added);
    gw_conn_set_kind(stream, GW_CONN_LANE);
    base_of(added)->heard = on_heard;
    return ++multi->count;
}

gw_conn *gw_multistream_new(gw_conn *first)
{
    static const gw_transport_ops ops = {.name = "tcp",
                                         .send = send_message,
                                         .expose = expose,
                                         .close = close_all,
                                         .pause = pause_all};
    multistream *multi = calloc(1, sizeof *multi);
    if (!multi) {
        gw_conn_close(&first);
        return NULL;
    }
    multi->conn = *first;
    multi->conn.ops = &ops;
    gw_multistream_add(&multi->conn, first);
    return &multi->conn;
}

void gw_multistream_register(gw_conn *conn, gw_link *list, const uint8_t name[GW_NONCE_BYTES])
{
    multistream *multi = GW_OWNER(conn, multistream, conn);
    memcpy(multi->name, name, sizeof multi->name);
    gw_list_add(list, &multi->link);
}

gw_conn *gw_multistream_find(gw_link *list, const uint8_t name[GW_NONCE_BYTES], uint32_t most)
{
    GW_LIST_EACH (multi, list, multistream, link)
        if (multi->count < most && memcmp(multi->name, name, sizeof multi->name) == 0)
            return &multi->conn;
    return NULL;
}
