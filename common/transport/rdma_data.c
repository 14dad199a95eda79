/*
 * The data path. Frames share SENDs. A large DATA payload is written into its slot ahead of the
 * SEND that describes it, and a large VALUES payload is offered, read by the peer and released.
 */
#include "common/transport/rdma_private.h"

#include "common/faults.h"

enum { REMOTE_BYTES = 12, MAX_COPIED = 64, MAX_FETCHES = 4096, POLL_BATCH = 16 };

/* ---- Sending ---- */

typedef struct batch {
    char *buffer;
    size_t size;
    gw_posted posted;
    struct ibv_sge source; /* of the WRITE */
    gw_remote target;
    void *copied[MAX_COPIED]; /* cookies of payloads inside the message */
    size_t copied_count;
} batch;

static void put(batch *b, const void *data, size_t size)
{
    if (size)
        memcpy(b->buffer + b->size, data, size);
    b->size += size;
}

/* Finds the local key for a transfer, through a bounce buffer if need be. False if none is free. */
static bool stage(gw_rdma_lane *lane, gw_span span, uint32_t bytes, struct ibv_sge *piece,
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

static bool pack_write(gw_rdma_lane *lane, batch *b, const gw_parcel *parcel)
{
    if (lane->queue_free < 2 ||
        !stage(lane, parcel->cargo.span, parcel->bytes, &b->source, &b->posted.bounce))
        return false;
    if (b->posted.bounce)
        memcpy(b->posted.bounce, parcel->cargo.span.data, parcel->bytes);
    b->posted.write = true;
    b->posted.cookie = parcel->cargo.cookie;
    b->target = parcel->cargo.target;
    return true;
}

static void pack_offer(gw_rdma_lane *lane, batch *b, const gw_parcel *parcel)
{
    gw_conn *conn = &lane->carrier.conn;
    gw_remote from = conn->ops->expose(conn, parcel->cargo.span);
    put(b, &from.address, sizeof from.address);
    put(b, &from.key, sizeof from.key);
    gw_buf_add(&lane->offers.buf, &parcel->cargo.cookie, sizeof(void *));
}

/* Moves the first queued frame into the batch. False if the batch should go as it is. */
static bool pack_frame(gw_rdma_lane *lane, batch *b)
{
    gw_carrier *carrier = &lane->carrier;
    const char *data = gw_fifo_at(&carrier->frames, 0);
    gw_frame frame;
    if (!data || b->posted.write || b->copied_count == MAX_COPIED)
        return false;
    memcpy(&frame, data, sizeof frame);
    size_t size = GW_FRAME_BYTES + (size_t)frame.body;
    const gw_parcel *parcel = gw_fifo_at(&carrier->parcels, 0);
    if (parcel && parcel->after != carrier->frames_gone + size)
        parcel = NULL;
    if (parcel && parcel->bytes > GW_INLINE_BYTES)
        frame.carriage = lane->serving ? GW_CARRIED_OFFERED : GW_CARRIED_WRITTEN;
    size_t extra = frame.carriage == GW_CARRIED_INLINE ? frame.payload : REMOTE_BYTES;
    if (b->size + size + extra > GW_RDMA_MESSAGE ||
        (parcel && frame.carriage == GW_CARRIED_WRITTEN && !pack_write(lane, b, parcel)))
        return false;

    put(b, &frame, sizeof frame);
    put(b, data + GW_FRAME_BYTES, frame.body);
    if (parcel && frame.carriage == GW_CARRIED_OFFERED)
        pack_offer(lane, b, parcel);
    if (parcel && frame.carriage == GW_CARRIED_INLINE) {
        put(b, parcel->cargo.span.data, parcel->bytes);
        b->copied[b->copied_count++] = parcel->cargo.cookie;
    }
    gw_carrier_drop_frames(carrier, size);
    if (parcel)
        gw_fifo_drop(&carrier->parcels, sizeof *parcel);
    return true;
}

static bool post(gw_rdma_lane *lane, struct ibv_send_wr *first, const gw_posted *posted)
{
    struct ibv_send_wr *bad;
    if (GW_FAULT(qp_error))
        ibv_modify_qp(lane->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    gw_buf_add(&lane->posted.buf, posted, sizeof *posted);
    lane->queue_free -= 1 + posted->write;
    if (lane->posted.buf.failed || lane->offers.buf.failed) {
        gw_carrier_fail(&lane->carrier, "out of memory for outgoing messages");
        return false;
    }
    int code = ibv_post_send(lane->qp, first, &bad);
    if (code)
        gw_carrier_fail(&lane->carrier, "cannot post to the queue pair: %s", gw_errno_text(code));
    return !code;
}

/* The SEND's receive completion is what makes the WRITE before it visible to the peer. */
static bool post_batch(gw_rdma_lane *lane, batch *b)
{
    struct ibv_sge piece = {(uintptr_t)b->buffer, (uint32_t)b->size,
                            gw_key_of(lane->rail, &lane->buffers)->lkey};
    struct ibv_send_wr send = {.sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_SEND,
                               .send_flags = IBV_SEND_SIGNALED |
                                             (b->size <= lane->max_inline ? IBV_SEND_INLINE : 0)};
    struct ibv_send_wr write = {.next = &send,
                                .sg_list = &b->source,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .wr.rdma = {b->target.address, b->target.key}};
    memcpy(b->buffer, &lane->owed, sizeof lane->owed);
    lane->owed = (gw_envelope){0};
    lane->credits--;
    lane->sends++;
    return post(lane, b->posted.write ? &write : &send, &b->posted);
}

/* The last credit is kept for returning credits, so that the two sides cannot both run dry. */
static bool send_one(gw_rdma_lane *lane)
{
    if (!lane->credits || !lane->queue_free || lane->sends - lane->sends_done == GW_RDMA_DEPTH)
        return false;
    batch b;
    b.buffer = (char *)lane->buffers.base + (size_t)(lane->sends % GW_RDMA_DEPTH) * GW_RDMA_MESSAGE;
    b.size = sizeof(gw_envelope);
    b.posted = (gw_posted){0};
    b.target = (gw_remote){0};
    b.copied_count = 0;
    bool spare = lane->credits > 1;
    while (spare && pack_frame(lane, &b))
        continue;
    bool worth_it = b.size > sizeof(gw_envelope) || (spare && lane->owed.releases) ||
                    lane->owed.credits >= lane->depth / 2;
    if (!worth_it || !post_batch(lane, &b))
        return false;
    for (size_t i = 0; i < b.copied_count; i++)
        if (!gw_carrier_sent(&lane->carrier, b.copied[i]))
            return false;
    return true;
}

/* Two slots stay free for a WRITE and its SEND, so that reads cannot hold back a push. */
static bool fetch_one(gw_rdma_lane *lane)
{
    const gw_fetch *fetch = gw_fifo_at(&lane->fetches, lane->fetches_posted * sizeof *fetch);
    gw_posted posted = {.read = true};
    struct ibv_sge piece;
    if (!fetch || lane->queue_free <= 2 ||
        !stage(lane, fetch->place, fetch->msg.payload, &piece, &posted.bounce))
        return false;
    struct ibv_send_wr read = {.sg_list = &piece,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .send_flags = IBV_SEND_SIGNALED,
                               .wr.rdma = {fetch->from.address, fetch->from.key}};
    lane->fetches_posted++;
    return post(lane, &read, &posted);
}

void gw_rdma_flush(gw_carrier *carrier)
{
    gw_rdma_lane *lane = GW_OWNER(carrier, gw_rdma_lane, carrier);
    for (bool moved = !gw_rdma_lane_is_cut_off(lane); moved && !carrier->closed;) {
        moved = send_one(lane);
        moved |= !carrier->closed && fetch_one(lane);
    }
}

/* ---- Completions ---- */

/* The release goes out only now: a SEND posted earlier could overtake the READ. */
static void finish_fetch(gw_rdma_lane *lane, void *bounce)
{
    gw_fetch fetch = *(const gw_fetch *)gw_fifo_at(&lane->fetches, 0);
    gw_fifo_drop(&lane->fetches, sizeof fetch);
    lane->fetches_posted--;
    lane->owed.releases++;
    if (bounce)
        memcpy(fetch.place.data, bounce, fetch.msg.payload);
    gw_carrier_heard(&lane->carrier);
    gw_carrier_deliver(&lane->carrier, &fetch.msg);
}

static void on_posted_done(gw_rdma_lane *lane)
{
    gw_posted posted = *(const gw_posted *)gw_fifo_at(&lane->posted, 0);
    gw_fifo_drop(&lane->posted, sizeof posted);
    lane->queue_free += 1 + posted.write;
    lane->sends_done += !posted.read;
    if (posted.read)
        finish_fetch(lane, posted.bounce);
    else if (posted.write)
        gw_carrier_sent(&lane->carrier, posted.cookie);
    gw_rail_return_bounce(lane->rail, posted.bounce);
}

static bool malformed(gw_rdma_lane *lane, const char *what)
{
    gw_carrier_fail(&lane->carrier, "malformed frame: %s", what);
    return false;
}

static bool take_frame(gw_rdma_lane *lane, gw_codec *input)
{
    gw_carrier *carrier = &lane->carrier;
    gw_frame frame;
    gw_fetch fetch;
    if (input->left < GW_FRAME_BYTES)
        return malformed(lane, "its header is cut short");
    if (!gw_carrier_header(carrier, input->at, &frame))
        return false;
    if (frame.carriage == (lane->serving ? GW_CARRIED_OFFERED : GW_CARRIED_WRITTEN))
        return malformed(lane, "servers never touch a trainer's memory");
    size_t head = GW_FRAME_BYTES + (size_t)frame.body;
    size_t extra = frame.carriage == GW_CARRIED_INLINE    ? frame.payload
                   : frame.carriage == GW_CARRIED_OFFERED ? REMOTE_BYTES
                                                          : 0;
    if (head + extra > input->left)
        return malformed(lane, "it is longer than its message");
    if (!gw_carrier_body(carrier, &frame, input->at + GW_FRAME_BYTES, &fetch.msg, &fetch.place))
        return false;
    input->at += head;
    input->left -= head;
    if (frame.carriage != GW_CARRIED_OFFERED) {
        if (extra)
            gw_code_raw(input, fetch.place.data, extra);
        return gw_carrier_deliver(carrier, &fetch.msg);
    }
    GW_CODE(input, fetch.from.address);
    GW_CODE(input, fetch.from.key);
    gw_buf_add(&lane->fetches.buf, &fetch, sizeof fetch);
    if (lane->fetches.buf.failed || gw_fifo_size(&lane->fetches) > MAX_FETCHES * sizeof fetch)
        return malformed(lane, "too many payloads are on offer");
    return true;
}

static void on_received(gw_rdma_lane *lane, const void *buffer, uint32_t size)
{
    gw_codec input = gw_reader((gw_bytes){buffer, size});
    gw_envelope envelope;
    GW_CODE(&input, envelope);
    if (input.failed || envelope.credits > GW_RDMA_DEPTH - lane->credits ||
        envelope.releases > gw_fifo_size(&lane->offers) / sizeof(void *)) {
        malformed(lane, "it returns what was never given");
        return;
    }
    gw_carrier_heard(&lane->carrier);
    lane->credits += envelope.credits;
    bool open = true;
    for (uint32_t i = 0; i < envelope.releases && open; i++) {
        void *cookie = *(void **)gw_fifo_at(&lane->offers, 0);
        gw_fifo_drop(&lane->offers, sizeof cookie);
        open = gw_carrier_sent(&lane->carrier, cookie);
    }
    while (open && input.left)
        open = take_frame(lane, &input);
}

/* A failed completion has no valid opcode, so only its id says what it was. */
static void complete(gw_rdma_lane *lane, const struct ibv_wc *completion)
{
    gw_carrier *carrier = &lane->carrier;
    void *buffer = gw_receive_buffer(completion);
    if (completion->status != IBV_WC_SUCCESS)
        gw_carrier_fail(carrier, "the queue pair on %s failed: %s", lane->rail->device->name,
                        ibv_wc_status_str(completion->status));
    if (!carrier->closed && buffer)
        on_received(lane, buffer, completion->byte_len);
    else if (!carrier->closed)
        on_posted_done(lane);
    if (!buffer || (carrier->closed && !lane->rail->srq))
        return;
    int code = gw_rail_post_receive(lane->rail, lane, buffer);
    if (code)
        gw_carrier_fail(carrier, "cannot post a receive: %s", gw_errno_text(code));
    lane->owed.credits++;
}

/*
 * Arming comes first, so a completion after the last poll raises a new event. The loop ends
 * because nothing is posted, and no credit returned, until the flush.
 */
void gw_rdma_poll(gw_rdma_lane *lane)
{
    gw_carrier *carrier = &lane->carrier;
    struct ibv_wc completions[POLL_BATCH];
    int count = ibv_req_notify_cq(lane->cq, 0) ? -1 : POLL_BATCH;
    while (count == POLL_BATCH && !carrier->closed) {
        count = ibv_poll_cq(lane->cq, POLL_BATCH, completions);
        for (int i = 0; i < count; i++)
            complete(lane, &completions[i]);
    }
    if (count < 0)
        gw_carrier_fail(carrier, "the completion queue on %s failed", lane->rail->device->name);
    gw_carrier_wake(carrier);
}
