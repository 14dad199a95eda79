/* What tcp, rdma and shm connections share: the outgoing queue, delivery, and the end of life. */
#ifndef GW_COMMON_TRANSPORT_BASE_BASE_CONN_H
#define GW_COMMON_TRANSPORT_BASE_BASE_CONN_H

#include "common/base/fifo.h"
#include "common/os/loop.h"
#include "common/proto/conn.h"

/* What a connection is used for at present, which decides how long a message's body may be. */
typedef enum { GW_CONN_HANDSHAKE, GW_CONN_CONTROL, GW_CONN_LANE } gw_conn_kind;

/* A lane's queues start with room for these, so that they seldom grow in the middle of a job. */
enum { GW_USUAL_SENDS = 32, GW_USUAL_FRAME_BYTES = 4096 };

/* A payload that waits to be sent. */
typedef struct gw_pending_send {
    uint64_t after; /* where its frame ends, as a count of all bytes ever added to `frames` */
    uint32_t bytes;
    gw_payload payload;
} gw_pending_send;

typedef struct gw_base_conn gw_base_conn;

typedef struct gw_base_conn_ops {
    gw_transport_ops transport;
    void (*flush)(gw_base_conn *base);
    void (*stop)(gw_base_conn *base); /* at the close; afterwards no transfer touches any memory */
    void (*destroy)(gw_base_conn *base); /* frees it later, once no handler is running */
} gw_base_conn_ops;

struct gw_base_conn {
    gw_conn conn;
    gw_loop *loop;
    gw_conn_kind kind;
    /* What waits to be sent: encoded frames, and a gw_pending_send for each that has a payload. */
    gw_fifo frames, sends;
    uint64_t frames_dropped;
    gw_task work;
    void (*heard)(void *owner); /* may be NULL; called when `activity` changes */
    bool closed, paused;
    /* A guarded connection has queued too much, and is to break. */
    bool overfull;
    bool muted, reset_due; /* injected faults: traffic is lost, and the connection is to break */
};

void gw_base_conn_init(gw_base_conn *base, const gw_base_conn_ops *ops, gw_loop *loop,
                       gw_conn_kind kind);

/* Implementations of gw_transport_ops that any transport may use. */
void gw_base_conn_send(gw_conn *conn, const gw_msg *msg, const gw_payload *payload);
gw_remote gw_base_conn_expose_nothing(gw_conn *conn, gw_span span);
void gw_base_conn_close(gw_conn *conn);
void gw_base_conn_pause(gw_conn *conn, bool paused);

/* Has the connection flushed before the loop sleeps. */
static inline void gw_base_conn_wake(gw_base_conn *base)
{
    gw_loop_defer(base->loop, &base->work);
}

/* Closes the connection and tells its owner. */
void gw_base_conn_fail(gw_base_conn *base, const char *format, ...) GW_PRINTF(2, 3);
void gw_base_conn_end(gw_base_conn *base, const gw_error *why);

void gw_base_conn_drop_frames(gw_base_conn *base, size_t bytes);

/* The bytes of the payloads that are queued. */
size_t gw_base_conn_backlog(const gw_base_conn *base);

/*
 * The steps of receiving a frame, and the end of a send. Each returns false if the connection has
 * closed, because the input was malformed or in the owner's handler.
 */
bool gw_base_conn_header(gw_base_conn *base, const void *data, gw_frame *frame);
bool gw_base_conn_body(gw_base_conn *base, const gw_frame *frame, const void *data, gw_msg *msg,
                       gw_span *place);
bool gw_base_conn_deliver(gw_base_conn *base, const gw_msg *msg);
bool gw_base_conn_sent(gw_base_conn *base, void *cookie);

static inline void gw_base_conn_heard(gw_base_conn *base)
{
    base->conn.activity += !base->muted;
    if (base->heard && !base->muted)
        base->heard(base->conn.owner);
}

static inline void gw_conn_set_kind(gw_conn *conn, gw_conn_kind kind)
{
    GW_OWNER(conn, gw_base_conn, conn)->kind = kind;
}

#endif
