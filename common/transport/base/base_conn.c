#include "common/transport/base/base_conn.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/base/faults.h"

enum { GUARDED_BODY = 1 << 20, GUARDED_BACKLOG = 16 << 20 };

static const gw_carrier_ops *ops_of(const gw_carrier *carrier)
{
    return GW_OWNER(carrier->conn.ops, const gw_carrier_ops, transport);
}

static void work(gw_task *task)
{
    gw_carrier *carrier = GW_OWNER(task, gw_carrier, work);
    if (carrier->closed) {
        gw_fifo_free(&carrier->frames);
        gw_fifo_free(&carrier->parcels);
        ops_of(carrier)->destroy(carrier);
    } else if (carrier->doomed) {
        gw_carrier_fail(carrier, "an injected fault reset the connection");
    } else if (carrier->clogged) {
        gw_carrier_fail(carrier, "the peer left more than %s of answers unread",
                        gw_size_text(GUARDED_BACKLOG).text);
    } else if (carrier->frames.buf.failed || carrier->parcels.buf.failed) {
        gw_carrier_fail(carrier, "out of memory for outgoing messages");
    } else if (!carrier->paused) {
        ops_of(carrier)->flush(carrier);
    }
}

void gw_carrier_init(gw_carrier *carrier, const gw_carrier_ops *ops, gw_loop *loop,
                     gw_conn_stage stage)
{
    *carrier =
        (gw_carrier){.conn.ops = &ops->transport, .loop = loop, .stage = stage, .work.run = work};
}

static bool swallowed_by_fault(gw_carrier *carrier)
{
    if (carrier->muted || carrier->stage == GW_STAGE_HANDSHAKE)
        return carrier->muted;
    if (carrier->stage == GW_STAGE_LANE) {
        carrier->doomed = GW_FAULT(lane_reset);
        carrier->muted = carrier->doomed || GW_FAULT(lane_blackhole);
    } else {
        carrier->muted = carrier->doomed = GW_FAULT(control_reset);
    }
    if (carrier->doomed)
        gw_carrier_wake(carrier);
    return carrier->muted;
}

void gw_carrier_send(gw_conn *conn, const gw_msg *msg, const gw_cargo *cargo)
{
    gw_carrier *carrier = GW_OWNER(conn, gw_carrier, conn);
    if (swallowed_by_fault(carrier))
        return;
    carrier->clogged |= conn->guarded && gw_fifo_size(&carrier->frames) > GUARDED_BACKLOG;
    if (carrier->clogged) {
        gw_carrier_wake(carrier);
        return;
    }
    if (carrier->stage == GW_STAGE_LANE && !carrier->parcels.buf.capacity) {
        gw_buf_reserve(&carrier->frames.buf, GW_USUAL_FRAME_BYTES);
        gw_buf_reserve(&carrier->parcels.buf, GW_USUAL_PARCELS * sizeof(gw_parcel));
    }
    gw_frame_write(&carrier->frames.buf, msg);
    if (cargo) {
        gw_parcel parcel = {carrier->frames_gone + gw_fifo_size(&carrier->frames), msg->payload,
                            *cargo};
        gw_buf_add(&carrier->parcels.buf, &parcel, sizeof parcel);
    }
    gw_carrier_wake(carrier);
}

gw_remote gw_carrier_expose_nothing(gw_conn *conn, gw_span span)
{
    (void)conn;
    (void)span;
    return (gw_remote){0};
}

void gw_carrier_drop_frames(gw_carrier *carrier, size_t bytes)
{
    gw_fifo_drop(&carrier->frames, bytes);
    carrier->frames_gone += bytes;
}

size_t gw_carrier_backlog(const gw_carrier *carrier)
{
    size_t bytes = 0;
    const gw_parcel *parcel;
    for (size_t at = 0; (parcel = gw_fifo_at(&carrier->parcels, at)); at += sizeof *parcel)
        bytes += parcel->bytes;
    return bytes;
}

void gw_carrier_close(gw_conn *conn)
{
    gw_carrier *carrier = GW_OWNER(conn, gw_carrier, conn);
    carrier->closed = true;
    ops_of(carrier)->stop(carrier);
    gw_carrier_wake(carrier);
}

/* With no flush, the peer gets no credits and no releases. */
void gw_carrier_pause(gw_conn *conn, bool paused)
{
    gw_carrier *carrier = GW_OWNER(conn, gw_carrier, conn);
    carrier->paused = paused;
    gw_carrier_wake(carrier);
}

void gw_carrier_end(gw_carrier *carrier, const gw_error *why)
{
    if (carrier->closed)
        return;
    gw_carrier_close(&carrier->conn);
    carrier->conn.events->closed(carrier->conn.owner, why);
}

void gw_carrier_fail(gw_carrier *carrier, const char *format, ...)
{
    gw_error why = {.status = GW_ERR_TRANSPORT};
    va_list args;
    va_start(args, format);
    vsnprintf(why.text, sizeof why.text, format, args);
    va_end(args);
    gw_carrier_end(carrier, &why);
}

bool gw_carrier_header(gw_carrier *carrier, const void *data, gw_frame *frame)
{
    static const uint32_t limits[] = {GW_MAX_HANDSHAKE_BODY, GW_MAX_CONTROL_BODY, GW_MAX_LANE_BODY};
    uint32_t most = carrier->conn.guarded ? GUARDED_BODY : UINT32_MAX;
    gw_error err;
    if (gw_frame_header(data, GW_MIN(limits[carrier->stage], most), frame, &err))
        gw_carrier_fail(carrier, "%s", err.text);
    return !carrier->closed;
}

bool gw_carrier_body(gw_carrier *carrier, const gw_frame *frame, const void *data, gw_msg *msg,
                     gw_span *place)
{
    const gw_conn_events *events = carrier->conn.events;
    gw_error err;
    if (gw_frame_body(frame, data, msg, &err))
        gw_carrier_fail(carrier, "%s", err.text);
    else if (msg->payload && !(events->place && events->place(carrier->conn.owner, msg, place)))
        gw_carrier_fail(carrier, "malformed frame: a payload of %u bytes that nobody asked for",
                        msg->payload);
    return !carrier->closed;
}

bool gw_carrier_deliver(gw_carrier *carrier, const gw_msg *msg)
{
    if (!swallowed_by_fault(carrier))
        carrier->conn.events->message(carrier->conn.owner, msg);
    return !carrier->closed;
}

bool gw_carrier_sent(gw_carrier *carrier, void *cookie)
{
    carrier->conn.events->sent(carrier->conn.owner, cookie);
    return !carrier->closed;
}
