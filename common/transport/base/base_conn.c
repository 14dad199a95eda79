#include "common/transport/base/base_conn.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/config/faults.h"

enum { GUARDED_BODY = 1 << 20, GUARDED_BACKLOG = 16 << 20 };

static const gw_base_conn_ops *ops_of(const gw_base_conn *base)
{
    return GW_OWNER(base->conn.ops, const gw_base_conn_ops, transport);
}

static void work(gw_task *task)
{
    gw_base_conn *base = GW_OWNER(task, gw_base_conn, work);
    if (base->closed) {
        gw_fifo_free(&base->frames);
        gw_fifo_free(&base->sends);
        ops_of(base)->destroy(base);
    } else if (base->reset_due) {
        gw_base_conn_fail(base, "an injected fault reset the connection");
    } else if (base->overfull) {
        gw_base_conn_fail(base, "the peer left more than %s of answers unread",
                          gw_size_text(GUARDED_BACKLOG).text);
    } else if (base->frames.buf.failed || base->sends.buf.failed) {
        gw_base_conn_fail(base, "out of memory for outgoing messages");
    } else if (!base->paused) {
        ops_of(base)->flush(base);
    }
}

void gw_base_conn_init(gw_base_conn *base, const gw_base_conn_ops *ops, gw_loop *loop,
                       gw_conn_kind kind)
{
    *base =
        (gw_base_conn){.conn.ops = &ops->transport, .loop = loop, .kind = kind, .work.run = work};
}

static bool swallowed_by_fault(gw_base_conn *base)
{
    if (base->muted || base->kind == GW_CONN_HANDSHAKE)
        return base->muted;
    if (base->kind == GW_CONN_LANE) {
        base->reset_due = GW_FAULT(lane_reset);
        base->muted = base->reset_due || GW_FAULT(lane_blackhole);
    } else {
        base->muted = base->reset_due = GW_FAULT(control_reset);
    }
    if (base->reset_due)
        gw_base_conn_wake(base);
    return base->muted;
}

void gw_base_conn_send(gw_conn *conn, const gw_msg *msg, const gw_payload *payload)
{
    gw_base_conn *base = GW_OWNER(conn, gw_base_conn, conn);
    if (swallowed_by_fault(base))
        return;
    base->overfull |= conn->guarded && gw_fifo_size(&base->frames) > GUARDED_BACKLOG;
    if (base->overfull) {
        gw_base_conn_wake(base);
        return;
    }
    if (base->kind == GW_CONN_LANE && !base->sends.buf.capacity) {
        gw_buf_reserve(&base->frames.buf, GW_USUAL_FRAME_BYTES);
        gw_buf_reserve(&base->sends.buf, GW_USUAL_SENDS * sizeof(gw_pending_send));
    }
    gw_frame_write(&base->frames.buf, msg);
    if (payload) {
        gw_pending_send pending = {base->frames_dropped + gw_fifo_size(&base->frames), msg->payload,
                                   *payload};
        gw_buf_add(&base->sends.buf, &pending, sizeof pending);
    }
    gw_base_conn_wake(base);
}

gw_remote gw_base_conn_expose_nothing(gw_conn *conn, gw_span span)
{
    (void)conn;
    (void)span;
    return (gw_remote){0};
}

void gw_base_conn_drop_frames(gw_base_conn *base, size_t bytes)
{
    gw_fifo_drop(&base->frames, bytes);
    base->frames_dropped += bytes;
}

size_t gw_base_conn_backlog(const gw_base_conn *base)
{
    size_t bytes = 0;
    const gw_pending_send *pending;
    for (size_t at = 0; (pending = gw_fifo_at(&base->sends, at)); at += sizeof *pending)
        bytes += pending->bytes;
    return bytes;
}

void gw_base_conn_close(gw_conn *conn)
{
    gw_base_conn *base = GW_OWNER(conn, gw_base_conn, conn);
    base->closed = true;
    ops_of(base)->stop(base);
    gw_base_conn_wake(base);
}

/*
 * A paused connection is not flushed, so the peer gets no credits or releases, and soon stops
 * sending.
 */
void gw_base_conn_pause(gw_conn *conn, bool paused)
{
    gw_base_conn *base = GW_OWNER(conn, gw_base_conn, conn);
    base->paused = paused;
    gw_base_conn_wake(base);
}

void gw_base_conn_end(gw_base_conn *base, const gw_error *why)
{
    if (base->closed)
        return;
    gw_base_conn_close(&base->conn);
    base->conn.events->closed(base->conn.owner, why);
}

void gw_base_conn_fail(gw_base_conn *base, const char *format, ...)
{
    gw_error why = {.status = GW_ERR_TRANSPORT};
    va_list args;
    va_start(args, format);
    vsnprintf(why.text, sizeof why.text, format, args);
    va_end(args);
    gw_base_conn_end(base, &why);
}

bool gw_base_conn_header(gw_base_conn *base, const void *data, gw_frame *frame)
{
    static const uint32_t limits[] = {GW_MAX_HANDSHAKE_BODY, GW_MAX_CONTROL_BODY, GW_MAX_LANE_BODY};
    uint32_t most = base->conn.guarded ? GUARDED_BODY : UINT32_MAX;
    gw_error err;
    if (gw_frame_header(data, GW_MIN(limits[base->kind], most), frame, &err))
        gw_base_conn_fail(base, "%s", err.text);
    return !base->closed;
}

bool gw_base_conn_body(gw_base_conn *base, const gw_frame *frame, const void *data, gw_msg *msg,
                       gw_span *place)
{
    const gw_conn_events *events = base->conn.events;
    gw_error err;
    if (gw_frame_body(frame, data, msg, &err))
        gw_base_conn_fail(base, "%s", err.text);
    else if (msg->payload && !(events->place && events->place(base->conn.owner, msg, place)))
        gw_base_conn_fail(base, "malformed frame: a payload of %u bytes that nobody asked for",
                          msg->payload);
    return !base->closed;
}

bool gw_base_conn_deliver(gw_base_conn *base, const gw_msg *msg)
{
    if (!swallowed_by_fault(base))
        base->conn.events->message(base->conn.owner, msg);
    return !base->closed;
}

bool gw_base_conn_sent(gw_base_conn *base, void *cookie)
{
    base->conn.events->sent(base->conn.owner, cookie);
    return !base->closed;
}
