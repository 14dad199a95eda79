/*
 * The data path. Frames share SENDs. A large DATA payload is written into its slot ahead of the
 * SEND that describes it, and a large VALUES payload is offered, read by the peer and released.
 */
#include "common/transport/rdma/data.h"

#include <errno.h>

#include "common/config/faults.h"
#include "common/transport/rdma/rail.h"

enum {
    CHAIN = 32,
    MAX_COPIED = 64,
    /*
     * Payloads that share a SEND, or a completion. That is half of what an engine lets a lane have
     * under way, so one group moves while the other is answered.
     */
    GROUP = 4,
    GROUP_BYTES = 1 << 20
};

typedef struct group {
    uint32_t count;
    size_t bytes;
} group;

static bool is_full(group g)
{
    return g.count >= GROUP || g.bytes >= GROUP_BYTES;
}

/* ---- Chains of work requests ---- */

typedef struct chain {
    gw_rdma_lane *lane;
    struct ibv_send_wr requests[CHAIN];
    struct ibv_sge pieces[CHAIN];
    size_t length;
    group unreported;         /* payloads after the last signalled request */
    void *copied[MAX_COPIED]; /* cookies of payloads inside the messages */
    size_t copied_count;
} chain;

static void signal_last(chain *c)
{
    gw_fifo *posted = &c->lane->posted;
    c->requests[c->length - 1].send_flags |= IBV_SEND_SIGNALED;
    if (!posted->buf.failed)
        ((gw_posted *)gw_fifo_at(posted, gw_fifo_size(posted) - sizeof(gw_posted)))->signalled =
            true;
    c->unreported = (group){0};
    c->lane->unsignalled = 0;
}

/*
 * Adds a work request to the chain. An unsignalled request keeps its queue slot and send buffer
 * until a later one completes. max_unsignalled is so small that a lane which is short of either
 * always has a completion coming.
 */
static void append(chain *c, gw_posted posted, struct ibv_sge piece, gw_remote remote)
{
    gw_rdma_lane *lane = c->lane;
    bool message = posted.opcode == IBV_WR_SEND;
    if (GW_FAULT(qp_error))
        ibv_modify_qp(lane->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    c->pieces[c->length] = piece;
    c->requests[c->length] = (struct ibv_send_wr){
        .next = &c->requests[c->length + 1],
        .sg_list = &c->pieces[c->length],
        .num_sge = 1,
        .opcode = posted.opcode,
        .send_flags = message && piece.length <= lane->max_inline ? IBV_SEND_INLINE : 0,
        .wr.rdma = {remote.address, remote.key}};
    c->length++;
    gw_buf_add(&lane->posted.buf, &posted, sizeof posted);
    lane->queue_free--;
    lane->unsignalled++;
    if (!message)
        c->unreported = (group){c->unreported.count + 1, c->unreported.bytes + piece.length};
    if (posted.opcode != IBV_WR_RDMA_WRITE &&
        (is_full(c->unreported) || lane->unsignalled > lane->max_unsignalled))
        signal_last(c);
}

/*
 * A chain can be refused halfway. The lane then fails, and its queue pair is destroyed before any
 * buffer goes back, so it does not matter which requests were taken. False if the lane has closed.
 */
static bool post(chain *c)
{
    gw_rdma_lane *lane = c->lane;
    struct ibv_send_wr *bad;
    if (!c->length)
        return true;
    if (c->unreported.count)
        signal_last(c);
    c->requests[c->length - 1].next = NULL;
    if (c->length > 1 && GW_FAULT(partial_post))
        c->requests[c->length - 1].num_sge = INT16_MAX;
    int code = lane->posted.buf.failed || lane->offers.buf.failed
                   ? ENOMEM
                   : ibv_post_send(lane->qp, c->requests, &bad);
    if (code)
        gw_base_conn_fail(&lane->base, "cannot post to the queue pair: %s", gw_errno_text(code));
    for (size_t i = 0; i < c->copied_count && !lane->base.closed; i++)
        gw_base_conn_sent(&lane->base, c->copied[i]);
    c->length = c->copied_count = 0;
    return !lane->base.closed;
}

/* ---- Messages ---- */

typedef struct batch {
    chain *chain;
    char *buffer;
    size_t size;
    group written; /* ahead of this SEND */
    bool bounced;
} batch;

static void put(batch *b, const void *data, size_t size)
{
    if (size)
        memcpy(b->buffer + b->size, data, size);
    b->size += size;
}

/* Finds the local key for a transfer, through a bounce buffer if need be. False if none is free. */
static bool find_local_key(gw_rdma_lane *lane, gw_span span, uint32_t bytes, struct ibv_sge *piece,
                           void **bounce)
{
    const struct ibv_mr *key = gw_key_of(lane->rail, span.region);
    if (!key) {
        span.data = *bounce = gw_rail_take_bounce(lane);
        key = gw_key_of(lane->rail, &lane->rail->bounce_buffers);
    }
    if (span.data)
        *piece = (struct ibv_sge){(uintptr_t)span.data, bytes, key->lkey};
    return span.data;
}

static bool pack_write(gw_rdma_lane *lane, batch *b, const gw_pending_send *pending)
{
    gw_posted posted = {.opcode = IBV_WR_RDMA_WRITE, .cookie = pending->payload.cookie};
    struct ibv_sge piece;
    if (is_full(b->written) || lane->queue_free < 2 ||
        !find_local_key(lane, pending->payload.span, pending->bytes, &piece, &posted.bounce))
        return false;
    if (posted.bounce)
        memcpy(posted.bounce, pending->payload.span.data, pending->bytes);
    b->bounced |= posted.bounce != NULL;
    b->written = (group){b->written.count + 1, b->written.bytes + pending->bytes};
    append(b->chain, posted, piece, pending->payload.target);
    return true;
}

static void pack_offer(gw_rdma_lane *lane, batch *b, const gw_pending_send *pending)
{
    gw_conn *conn = &lane->base.conn;
    gw_remote from = conn->ops->expose(conn, pending->payload.span);
    put(b, &from.address, sizeof from.address);
    put(b, &from.key, sizeof from.key);
    gw_buf_add(&lane->offers.buf, &pending->payload.cookie, sizeof(void *));
}

/* Moves the first queued frame into the batch. False if the batch should go as it is. */
static bool pack_frame(gw_rdma_lane *lane, batch *b)
{
    gw_base_conn *base = &lane->base;
    const char *data = gw_fifo_at(&base->frames, 0);
    gw_frame frame;
    if (!data || b->chain->copied_count == MAX_COPIED)
        return false;
    memcpy(&frame, data, sizeof frame);
    size_t size = GW_FRAME_BYTES + (size_t)frame.body;
    const gw_pending_send *pending = gw_fifo_at(&base->sends, 0);
    if (pending && pending->after != base->frames_dropped + size)
        pending = NULL;
    if (pending && pending->bytes > GW_INLINE_BYTES)
        frame.carriage = lane->serving ? GW_CARRIED_OFFERED : GW_CARRIED_WRITTEN;
    size_t extra = frame.carriage == GW_CARRIED_INLINE ? frame.payload : GW_REMOTE_BYTES;
    if (b->size + size + extra > GW_RDMA_MESSAGE ||
        (pending && frame.carriage == GW_CARRIED_WRITTEN && !pack_write(lane, b, pending)))
        return false;

    put(b, &frame, sizeof frame);
    put(b, data + GW_FRAME_BYTES, frame.body);
    if (pending && frame.carriage == GW_CARRIED_OFFERED)
        pack_offer(lane, b, pending);
    if (pending && frame.carriage == GW_CARRIED_INLINE) {
        put(b, pending->payload.span.data, pending->bytes);
        b->chain->copied[b->chain->copied_count++] = pending->payload.cookie;
    }
    gw_base_conn_drop_frames(base, size);
    if (pending)
        gw_fifo_drop(&base->sends, sizeof *pending);
    return true;
}

/*
 * Ends the batch with its SEND, whose receive completion makes the WRITEs before it visible to the
 * peer.
 */
static void seal(gw_rdma_lane *lane, batch *b)
{
    memcpy(b->buffer, &lane->owed, sizeof lane->owed);
    lane->owed = (gw_rdma_header){0};
    lane->credits--;
    lane->sends++;
    append(b->chain, (gw_posted){.opcode = IBV_WR_SEND},
           (struct ibv_sge){(uintptr_t)b->buffer, (uint32_t)b->size,
                            gw_key_of(lane->rail, &lane->buffers)->lkey},
           (gw_remote){0});
}

/*
 * Sends one batch, and returns whether to try another. The last credit is kept for returning
 * credits, so that the two sides cannot both run out. Payloads in bounce buffers are posted at
 * once, to move while the next group is copied.
 */
static bool send_one(gw_rdma_lane *lane, chain *c)
{
    bool crowded = c->length + GROUP + 1 > CHAIN || c->copied_count == MAX_COPIED;
    if ((crowded && !post(c)) || !lane->credits || !lane->queue_free ||
        lane->sends - lane->sends_done == GW_RDMA_DEPTH)
        return false;
    batch b = {.chain = c,
               .buffer = (char *)lane->buffers.base +
                         (size_t)(lane->sends % GW_RDMA_DEPTH) * GW_RDMA_MESSAGE,
               .size = sizeof(gw_rdma_header)};
    bool spare = lane->credits > 1;
    while (spare && pack_frame(lane, &b))
        continue;
    bool worth_it = b.size > sizeof(gw_rdma_header) || (spare && lane->owed.releases) ||
                    lane->owed.credits >= lane->depth / 2;
    if (worth_it)
        seal(lane, &b);
    return worth_it && (!b.bounced || post(c));
}

/*
 * Adds the READ of the next offered payload. Two queue slots stay free for a WRITE and its SEND, so
 * that reads cannot hold back a push.
 */
static bool fetch_one(gw_rdma_lane *lane, chain *c)
{
    if (lane->base.closed || (c->length == CHAIN && !post(c)))
        return false;
    const gw_fetch *fetch = gw_fifo_at(&lane->fetches, lane->fetches_posted * sizeof *fetch);
    gw_posted posted = {.opcode = IBV_WR_RDMA_READ};
    struct ibv_sge piece;
    if (!fetch || lane->queue_free <= 2 ||
        !find_local_key(lane, fetch->place, fetch->msg.payload, &piece, &posted.bounce))
        return false;
    lane->fetches_posted++;
    append(c, posted, piece, fetch->from);
    return true;
}

void gw_rdma_flush(gw_base_conn *base)
{
    gw_rdma_lane *lane = GW_OWNER(base, gw_rdma_lane, base);
    chain c;
    c.lane = lane;
    c.length = c.copied_count = 0;
    c.unreported = (group){0};
    if (gw_rdma_lane_is_unusable(lane))
        return;
    for (bool sent = true; sent && !base->closed;) {
        sent = send_one(lane, &c);
        while (fetch_one(lane, &c))
            continue;
    }
    if (!base->closed)
        post(&c);
}
