/* The data path's other half: completions, and the messages that have arrived. */
#include "common/transport/rdma/poll.h"

#include "common/config/faults.h"
#include "common/transport/rdma/rail.h"

enum { MAX_FETCHES = 4096, POLL_BATCH = 16 };

/*
 * A READ has completed. Only now is the payload released, since a SEND posted earlier could
 * overtake the READ.
 */
static void finish_fetch(gw_rdma_lane *lane, void *bounce)
{
    gw_fetch fetch = *(const gw_fetch *)gw_fifo_at(&lane->fetches, 0);
    gw_fifo_drop(&lane->fetches, sizeof fetch);
    lane->fetches_posted--;
    lane->owed.releases++;
    if (bounce)
        memcpy(fetch.place.data, bounce, fetch.msg.payload);
    gw_base_conn_heard(&lane->base);
    gw_base_conn_deliver(&lane->base, &fetch.msg);
}

/* A completion also stands for the unsignalled requests before it. */
static void on_posted_done(gw_rdma_lane *lane)
{
    for (gw_posted posted = {0}; !posted.signalled && !lane->base.closed;) {
        posted = *(const gw_posted *)gw_fifo_at(&lane->posted, 0);
        gw_fifo_drop(&lane->posted, sizeof posted);
        lane->queue_free++;
        if (posted.opcode == IBV_WR_RDMA_READ)
            finish_fetch(lane, posted.bounce);
        else if (posted.opcode == IBV_WR_RDMA_WRITE)
            gw_base_conn_sent(&lane->base, posted.cookie);
        else
            lane->sends_done++;
        gw_rail_return_bounce(lane->rail, posted.bounce);
    }
}

static bool malformed(gw_rdma_lane *lane, const char *what)
{
    gw_base_conn_fail(&lane->base, "malformed frame: %s", what);
    return false;
}

static bool take_frame(gw_rdma_lane *lane, gw_codec *input)
{
    gw_base_conn *base = &lane->base;
    gw_frame frame;
    gw_fetch fetch;
    if (input->left < GW_FRAME_BYTES)
        return malformed(lane, "its header is cut short");
    if (!gw_base_conn_header(base, input->at, &frame))
        return false;
    if (frame.carriage == (lane->serving ? GW_CARRIED_OFFERED : GW_CARRIED_WRITTEN))
        return malformed(lane, "servers never touch a trainer's memory");
    size_t head = GW_FRAME_BYTES + (size_t)frame.body;
    size_t extra = frame.carriage == GW_CARRIED_INLINE    ? frame.payload
                   : frame.carriage == GW_CARRIED_OFFERED ? GW_REMOTE_BYTES
                                                          : 0;
    if (head + extra > input->left)
        return malformed(lane, "it is longer than its message");
    if (!gw_base_conn_body(base, &frame, input->at + GW_FRAME_BYTES, &fetch.msg, &fetch.place))
        return false;
    input->at += head;
    input->left -= head;
    if (frame.carriage != GW_CARRIED_OFFERED) {
        if (extra)
            gw_code_raw(input, fetch.place.data, extra);
        return gw_base_conn_deliver(base, &fetch.msg);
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
    gw_rdma_header envelope;
    GW_CODE(&input, envelope);
    if (input.failed || envelope.credits > GW_RDMA_DEPTH - lane->credits ||
        envelope.releases > gw_fifo_size(&lane->offers) / sizeof(void *)) {
        malformed(lane, "it returns what was never given");
        return;
    }
    gw_base_conn_heard(&lane->base);
    lane->credits += envelope.credits;
    bool open = true;
    for (uint32_t i = 0; i < envelope.releases && open; i++) {
        void *cookie = *(void **)gw_fifo_at(&lane->offers, 0);
        gw_fifo_drop(&lane->offers, sizeof cookie);
        open = gw_base_conn_sent(&lane->base, cookie);
    }
    while (open && input.left)
        open = take_frame(lane, &input);
}

/* A failed completion has no valid opcode, so only its id says what it was. */
static void complete(gw_rdma_lane *lane, const struct ibv_wc *completion)
{
    gw_base_conn *base = &lane->base;
    void *buffer = gw_receive_buffer(completion);
    if (GW_FAULT_NTH(device_fatal_after))
        lane->alarm = 1 + IBV_EVENT_DEVICE_FATAL;
    if (completion->status != IBV_WC_SUCCESS)
        gw_base_conn_fail(base, "the queue pair on %s failed: %s", lane->rail->device->name,
                          ibv_wc_status_str(completion->status));
    if (!base->closed && buffer)
        on_received(lane, buffer, completion->byte_len);
    else if (!base->closed)
        on_posted_done(lane);
    if (!buffer || (base->closed && !lane->srq))
        return;
    int code = gw_rail_post_receive(lane->rail, lane, buffer);
    if (code)
        gw_base_conn_fail(base, "cannot post a receive: %s", gw_errno_text(code));
    lane->owed.credits++;
}

int gw_rdma_take_completions(gw_rdma_lane *lane, int room, struct ibv_wc *completions)
{
    int peeked = lane->has_peeked;
    if (peeked)
        *completions = lane->peeked;
    lane->has_peeked = false;
    int count = peeked == room ? 0 : ibv_poll_cq(lane->cq, room - peeked, completions + peeked);
    return count < 0 ? count : peeked + count;
}

/* The loop ends because nothing is posted, and no credit returned, until the flush. */
bool gw_rdma_poll(gw_poller *poller)
{
    gw_rdma_lane *lane = GW_OWNER(poller, gw_rdma_lane, poller);
    gw_base_conn *base = &lane->base;
    struct ibv_wc completions[POLL_BATCH];
    bool any = false;
    int count = POLL_BATCH;
    while (count == POLL_BATCH && !base->closed) {
        count = gw_rdma_take_completions(lane, POLL_BATCH, completions);
        any |= count != 0;
        for (int i = 0; i < count; i++)
            complete(lane, &completions[i]);
    }
    if (count < 0)
        gw_base_conn_fail(base, "the completion queue on %s failed", lane->rail->device->name);
    if (any)
        gw_base_conn_wake(base);
    return any;
}

/* A completion that came just before the arming raises no event, and is kept for the next poll. */
bool gw_rdma_arm(gw_poller *poller)
{
    gw_rdma_lane *lane = GW_OWNER(poller, gw_rdma_lane, poller);
    int count = ibv_req_notify_cq(lane->cq, 0) ? -1 : ibv_poll_cq(lane->cq, 1, &lane->peeked);
    if (count < 0)
        lane->peeked = (struct ibv_wc){.status = IBV_WC_GENERAL_ERR};
    lane->has_peeked = count != 0;
    return !lane->has_peeked;
}
