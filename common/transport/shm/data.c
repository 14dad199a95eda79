/*
 * The data path of a shm lane. Each ring is a stream of frames. A large payload in shared memory is
 * offered, copied by the peer and released; any other follows its frame through the ring.
 *
 * The shared counters use sequentially consistent atomics: one side publishes and then looks
 * whether the other sleeps, while that one says it sleeps and then looks for news.
 */
#include "common/transport/shm/private.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/os/copy.h"
#include "common/os/fds.h"

enum { BYTES_PER_POLL = 512 << 10 };

static gw_shm_side *mine(const gw_shm_lane *lane)
{
    return &lane->pages->sides[lane->serving];
}

static gw_shm_side *theirs(const gw_shm_lane *lane)
{
    return &lane->pages->sides[!lane->serving];
}

/*
 * Wakes the peer if it sleeps for this kind of news. A failed send does no harm: a full socket has
 * woken the peer already, and a broken one is noticed by its reader.
 */
static void ring_if(gw_shm_lane *lane, gw_shm_sleep wanted)
{
    if (theirs(lane)->sleep >= wanted && atomic_exchange(&theirs(lane)->sleep, GW_SHM_AWAKE))
        send(lane->watch.fd, "", 1, MSG_NOSIGNAL);
}

/*
 * Reads the wake-up bytes, and ends the lane if the peer has. Returns whether the lane is still
 * open.
 */
static bool take_bells(gw_shm_lane *lane)
{
    unsigned char bells[64];
    ssize_t got;
    do
        got = recv(lane->watch.fd, bells, sizeof bells, 0);
    while (got == sizeof bells && !bells[got - 1]);
    if (got > 0 && bells[got - 1])
        gw_shm_peer_mapping_failed(lane, bells[got - 1]);
    else if (!got || (got < 0 && errno != EAGAIN && errno != EINTR))
        gw_base_conn_fail(&lane->base, "the peer closed the connection");
    return !lane->base.closed;
}

/* ---- Sending ---- */

static size_t room(const gw_shm_lane *lane)
{
    uint64_t used = lane->written - theirs(lane)->consumed;
    return used < GW_SHM_RING ? GW_SHM_RING - used : 0;
}

static void put(gw_shm_lane *lane, const void *data, size_t bytes)
{
    char *ring = lane->pages->rings[lane->serving];
    size_t at = lane->written % GW_SHM_RING, first = GW_MIN(bytes, GW_SHM_RING - at);
    memcpy(ring + at, data, first);
    memcpy(ring, (const char *)data + first, bytes - first);
    lane->written += bytes;
}

/* put_frame() and put_payload() return false if nothing more can be sent for now. */
static bool put_frame(gw_shm_lane *lane)
{
    gw_base_conn *base = &lane->base;
    const char *data = gw_fifo_at(&base->frames, 0);
    gw_frame frame;
    if (!data)
        return false;
    memcpy(&frame, data, sizeof frame);
    size_t size = GW_FRAME_BYTES + (size_t)frame.body;
    lane->blocked = room(lane) < size + sizeof(uint64_t);
    if (lane->blocked)
        return false;
    const gw_pending_send *pending = gw_fifo_at(&base->sends, 0);
    if (pending && pending->after != base->frames_dropped + size)
        pending = NULL;
    bool offers = pending && pending->bytes > GW_INLINE_BYTES && lane->offering &&
                  gw_span_shared(pending->payload.span);
    frame.carriage = offers ? GW_CARRIED_OFFERED : GW_CARRIED_INLINE;
    put(lane, &frame, sizeof frame);
    put(lane, data + sizeof frame, frame.body);
    gw_base_conn_drop_frames(base, size);
    lane->streaming = pending && !offers;
    if (offers) {
        put(lane, &(uint64_t){gw_span_offset(pending->payload.span)}, sizeof(uint64_t));
        gw_buf_add(&lane->offers.buf, &pending->payload.cookie, sizeof(void *));
        gw_fifo_drop(&base->sends, sizeof *pending);
    }
    return true;
}

static bool put_payload(gw_shm_lane *lane)
{
    gw_base_conn *base = &lane->base;
    const gw_pending_send *pending = gw_fifo_at(&base->sends, 0);
    void *cookie = pending->payload.cookie;
    size_t space = room(lane), bytes = GW_MIN(space, (size_t)pending->bytes - lane->payload_sent);
    if (bytes)
        put(lane, (const char *)pending->payload.span.data + lane->payload_sent, bytes);
    if (bytes > GW_INLINE_BYTES) /* the peer can start on it */
        mine(lane)->written = lane->written;
    lane->payload_sent += (uint32_t)bytes;
    lane->blocked = lane->payload_sent < pending->bytes;
    if (lane->blocked)
        return false;
    lane->streaming = false;
    lane->payload_sent = 0;
    gw_fifo_drop(&base->sends, sizeof *pending);
    return gw_base_conn_sent(base, cookie);
}

static void flush(gw_base_conn *base)
{
    gw_shm_lane *lane = GW_OWNER(base, gw_shm_lane, base);
    uint64_t before = lane->written;
    if (!lane->poller.poll)
        return;
    while (lane->streaming ? put_payload(lane) : put_frame(lane))
        continue;
    if (lane->offers.buf.failed)
        gw_base_conn_fail(base, "out of memory for outgoing messages");
    if (base->closed)
        return;
    gw_loop_poll(base->loop, &lane->poller);
    if (lane->written != before) {
        mine(lane)->written = lane->written;
        ring_if(lane, GW_SHM_WANTS_INPUT);
    }
}

/* ---- Receiving ---- */

static void peek(const gw_shm_lane *lane, void *to, size_t bytes, gw_copy_fn *copy)
{
    const char *ring = lane->pages->rings[!lane->serving];
    size_t at = lane->consumed % GW_SHM_RING, first = GW_MIN(bytes, GW_SHM_RING - at);
    copy(to, ring + at, first);
    copy((char *)to + first, ring, bytes - first);
}

/* An engine sums what has arrived at once, but a trainer uses its values much later. */
static gw_copy_fn *copier(const gw_shm_lane *lane)
{
    return lane->serving || lane->base.conn.eager ? gw_copy_cached : gw_copy_around_cache;
}

/*
 * Copies an offered payload from the peer's memory. A peer that has closed may have reused that
 * memory during the copy, so `closed`, which its stop() sets, is checked afterwards.
 */
static bool take_offer(gw_shm_lane *lane, const char *body_end, gw_span place)
{
    uint64_t offset;
    memcpy(&offset, body_end, sizeof offset);
    const void *from = gw_window_at(&lane->window, offset, lane->arriving.payload);
    if (!from) {
        if (errno == ERANGE)
            gw_base_conn_fail(&lane->base, "an offered payload is outside the peer's memory");
        else
            gw_shm_mapping_failed(lane, errno);
        return false;
    }
    copier(lane)(place.data, from, lane->arriving.payload);
    atomic_fetch_add(&mine(lane)->released, 1);
    lane->released++;
    if (theirs(lane)->closed && take_bells(lane))
        gw_base_conn_fail(&lane->base, "the peer closed the connection");
    return !lane->base.closed;
}

/* The frame is copied out first, since the peer could change it. Returns the bytes moved. */
static size_t take_frame(gw_shm_lane *lane, size_t available)
{
    gw_base_conn *base = &lane->base;
    gw_frame frame;
    gw_span place = {0};
    if (available < GW_FRAME_BYTES)
        return 0;
    peek(lane, lane->frame, GW_FRAME_BYTES, gw_copy_cached);
    if (!gw_base_conn_header(base, lane->frame, &frame))
        return 0;
    bool offered = frame.carriage == GW_CARRIED_OFFERED;
    size_t head = GW_FRAME_BYTES + (size_t)frame.body, size = head + offered * sizeof(uint64_t);
    if (frame.carriage == GW_CARRIED_WRITTEN || size > available) {
        gw_base_conn_fail(base, "malformed frame: it is cut short, or claims a one-sided write");
        return 0;
    }
    peek(lane, lane->frame, size, gw_copy_cached);
    lane->consumed += size;
    if (!gw_base_conn_body(base, &frame, lane->frame + GW_FRAME_BYTES, &lane->arriving, &place) ||
        (offered && !take_offer(lane, lane->frame + head, place)))
        return 0;
    lane->payload_at = place.data;
    lane->payload_left = offered ? 0 : frame.payload;
    return size + (offered ? frame.payload : 0);
}

static size_t take_payload(gw_shm_lane *lane, size_t available)
{
    size_t bytes = GW_MIN(available, lane->payload_left);
    peek(lane, lane->payload_at, bytes, copier(lane));
    lane->consumed += bytes;
    lane->payload_at += bytes;
    lane->payload_left -= bytes;
    return bytes;
}

static void take_input(gw_shm_lane *lane)
{
    gw_base_conn *base = &lane->base;
    uint64_t end = theirs(lane)->written, released = lane->released;
    if (end - lane->consumed > GW_SHM_RING)
        gw_base_conn_fail(base, "malformed frame: the ring holds more than it can");
    for (size_t total = 0; !base->closed && !base->paused && total < BYTES_PER_POLL;) {
        size_t moved = (lane->payload_left ? take_payload : take_frame)(lane, end - lane->consumed);
        if (!moved)
            break;
        total += moved;
        gw_base_conn_heard(base);
        if (!lane->payload_left)
            gw_base_conn_deliver(base, &lane->arriving);
    }
    if (base->closed)
        return;
    mine(lane)->consumed = lane->consumed;
    ring_if(lane, lane->released != released ? GW_SHM_WANTS_INPUT : GW_SHM_WANTS_ROOM);
}

static void take_releases(gw_shm_lane *lane)
{
    for (uint64_t released = theirs(lane)->released; lane->releases_seen != released;
         lane->releases_seen++) {
        void *const *first = gw_fifo_at(&lane->offers, 0);
        if (!first) {
            gw_base_conn_fail(&lane->base, "malformed frame: it returns what was never given");
            return;
        }
        void *cookie = *first;
        gw_fifo_drop(&lane->offers, sizeof cookie);
        gw_base_conn_heard(&lane->base);
        if (!gw_base_conn_sent(&lane->base, cookie))
            return;
    }
}

/* ---- Being polled ---- */

static bool may_send_again(const gw_shm_lane *lane)
{
    return lane->blocked && room(lane) >= GW_SHM_RING / 4;
}

static bool has_news(const gw_shm_lane *lane)
{
    return !lane->base.paused &&
           (theirs(lane)->written != lane->consumed ||
            theirs(lane)->released != lane->releases_seen || may_send_again(lane));
}

static bool on_poll(gw_poller *poller)
{
    gw_shm_lane *lane = GW_OWNER(poller, gw_shm_lane, poller);
    if (!has_news(lane))
        return false;
    if (may_send_again(lane))
        gw_base_conn_wake(&lane->base);
    take_releases(lane);
    if (!lane->base.closed)
        take_input(lane);
    return true;
}

static bool on_arm(gw_poller *poller)
{
    gw_shm_lane *lane = GW_OWNER(poller, gw_shm_lane, poller);
    mine(lane)->sleep = lane->blocked ? GW_SHM_WANTS_ROOM : GW_SHM_WANTS_INPUT;
    return !has_news(lane);
}

static void on_bell(gw_watch *watch, uint32_t events)
{
    (void)events;
    gw_shm_lane *lane = GW_OWNER(watch, gw_shm_lane, watch);
    if (take_bells(lane))
        gw_loop_poll(lane->base.loop, &lane->poller);
}

/* ---- Life ---- */

static const void *reach(gw_conn *conn, uint64_t offset, uint64_t bytes)
{
    return gw_window_at(&GW_OWNER(conn, gw_shm_lane, base.conn)->window, offset, bytes);
}

static void stop(gw_base_conn *base)
{
    gw_shm_lane *lane = GW_OWNER(base, gw_shm_lane, base);
    if (lane->pages)
        mine(lane)->closed = true;
    gw_list_remove(&lane->poller.link);
    gw_loop_watch(base->loop, &lane->watch, 0);
    gw_fd_close(lane->watch.fd);
}

static void destroy(gw_base_conn *base)
{
    gw_shm_lane *lane = GW_OWNER(base, gw_shm_lane, base);
    if (lane->pages)
        munmap(lane->pages, sizeof *lane->pages);
    gw_window_close(&lane->window);
    gw_fifo_free(&lane->offers);
    free(lane);
}

void gw_shm_lane_start(gw_shm_lane *lane)
{
    lane->base.conn.zero_copy = lane->offering;
    lane->watch.ready = on_bell;
    lane->poller.poll = on_poll;
    lane->poller.arm = on_arm;
    gw_base_conn_wake(&lane->base);
}

gw_shm_lane *gw_shm_lane_new(gw_loop *loop, int fd, void (*greeted)(gw_watch *, uint32_t))
{
    static const gw_base_conn_ops ops = {
        .transport = {.name = "shm",
                      .send = gw_base_conn_send,
                      .expose = gw_base_conn_expose_nothing,
                      .close = gw_base_conn_close,
                      .pause = gw_base_conn_pause,
                      .reach = reach,
                      .capabilities = GW_CAP_KERNEL_BYPASS | GW_CAP_SAME_HOST},
        .flush = flush,
        .stop = stop,
        .destroy = destroy};
    gw_shm_lane *lane = calloc(1, sizeof *lane);
    if (lane) {
        gw_base_conn_init(&lane->base, &ops, loop, GW_CONN_LANE);
        lane->base.conn.local = lane->base.conn.peer = (gw_address){"this host", 0};
        lane->watch = (gw_watch){.fd = fd, .ready = greeted};
        if (gw_loop_watch(loop, &lane->watch, EPOLLIN))
            return lane;
    }
    free(lane);
    gw_fd_close(fd);
    return NULL;
}
