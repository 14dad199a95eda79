/* What tcp, rdma and shm connections share: the outgoing queue, delivery, and the end of life. */
#ifndef GW_COMMON_TRANSPORT_BASE_BASE_CONN_H
#define GW_COMMON_TRANSPORT_BASE_BASE_CONN_H

#include "common/base/fifo.h"
#include "common/os/loop.h"
#include "common/proto/conn.h"

/* The stage decides how long a body may be. */
typedef enum { GW_STAGE_HANDSHAKE, GW_STAGE_CONTROL, GW_STAGE_LANE } gw_conn_stage;

/* A lane's queues start with room for these, so that they seldom grow in the middle of a job. */
enum { GW_USUAL_PARCELS = 32, GW_USUAL_FRAME_BYTES = 4096 };

typedef struct gw_parcel {
    uint64_t after; /* where its frame ends, counted in bytes of frames ever queued */
    uint32_t bytes;
    gw_cargo cargo;
} gw_parcel;

typedef struct gw_carrier gw_carrier;

typedef struct gw_carrier_ops {
    gw_transport_ops transport;
    void (*flush)(gw_carrier *carrier);
    void (*stop)(gw_carrier *carrier);    /* ends every transfer */
    void (*destroy)(gw_carrier *carrier); /* later, once no handler is running */
} gw_carrier_ops;

struct gw_carrier {
    gw_conn conn;
    gw_loop *loop;
    gw_conn_stage stage;
    gw_fifo frames, parcels;
    uint64_t frames_gone;
    gw_task work;
    void (*heard)(void *owner); /* may be NULL; called when `activity` changes */
    bool closed, paused;
    bool clogged;
    bool muted, doomed; /* injected faults */
};

void gw_carrier_init(gw_carrier *carrier, const gw_carrier_ops *ops, gw_loop *loop,
                     gw_conn_stage stage);

/* For gw_transport_ops. */
void gw_carrier_send(gw_conn *conn, const gw_msg *msg, const gw_cargo *cargo);
gw_remote gw_carrier_expose_nothing(gw_conn *conn, gw_span span);
void gw_carrier_close(gw_conn *conn);
void gw_carrier_pause(gw_conn *conn, bool paused);

static inline void gw_carrier_wake(gw_carrier *carrier)
{
    gw_loop_defer(carrier->loop, &carrier->work);
}

/* Closes the connection and tells its owner. */
void gw_carrier_fail(gw_carrier *carrier, const char *format, ...) GW_PRINTF(2, 3);
void gw_carrier_end(gw_carrier *carrier, const gw_error *why);

void gw_carrier_drop_frames(gw_carrier *carrier, size_t bytes);

/* The bytes of the payloads that are queued. */
size_t gw_carrier_backlog(const gw_carrier *carrier);

/* These return false if the connection closed, because of the input or in the owner's handler. */
bool gw_carrier_header(gw_carrier *carrier, const void *data, gw_frame *frame);
bool gw_carrier_body(gw_carrier *carrier, const gw_frame *frame, const void *data, gw_msg *msg,
                     gw_span *place);
bool gw_carrier_deliver(gw_carrier *carrier, const gw_msg *msg);
bool gw_carrier_sent(gw_carrier *carrier, void *cookie);

static inline void gw_carrier_heard(gw_carrier *carrier)
{
    carrier->conn.activity += !carrier->muted;
    if (carrier->heard && !carrier->muted)
        carrier->heard(carrier->conn.owner);
}

static inline void gw_conn_enter_stage(gw_conn *conn, gw_conn_stage stage)
{
    GW_OWNER(conn, gw_carrier, conn)->stage = stage;
}

#endif
