#include "common/transport/tcp/tcp.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "common/os/fds.h"

enum {
    READ_BYTES = 32 << 10, /* the size of a read, for runs of small messages */
    LOOKAHEAD = 512, /* the same near large payloads, so that little of one has to be copied */
    MAX_PIECES = 64,
    READS_PER_EVENT = 2
};

typedef struct tcp_conn {
    gw_base_conn base;
    gw_watch watch;
    gw_tls_stream *tls; /* may be NULL */
    gw_task reader;     /* for input that TLS holds, of which the socket gives no sign */
    int write_error;
    uint32_t payload_sent; /* bytes of the first pending payload that have gone */

    gw_fifo input;
    size_t wanted;  /* the size of the unfinished frame in `input` */
    bool streaming; /* the last payload was large, and so the next may be */
    gw_msg arriving;
    char *payload_at;
    size_t payload_left;
} tcp_conn;

/* ---- Sending ---- */

/* Lists the queued frames and payloads, in order, for one sendmsg(). */
static size_t gather(const tcp_conn *tcp, struct iovec *pieces)
{
    const gw_base_conn *base = &tcp->base;
    size_t count = 0, taken = 0, skip = tcp->payload_sent;
    for (size_t at = 0; count + 2 <= MAX_PIECES; at += sizeof(gw_pending_send)) {
        const gw_pending_send *pending = gw_fifo_at(&base->sends, at);
        size_t end = pending ? pending->after - base->frames_dropped : gw_fifo_size(&base->frames);
        if (end > taken)
            pieces[count++] = (struct iovec){gw_fifo_at(&base->frames, taken), end - taken};
        if (!pending)
            break;
        if (pending->bytes)
            pieces[count++] =
                (struct iovec){(char *)pending->payload.span.data + skip, pending->bytes - skip};
        taken = end;
        skip = 0;
    }
    return count;
}

/* Accounts for bytes that the kernel took. */
static bool advance(tcp_conn *tcp, size_t bytes)
{
    gw_base_conn *base = &tcp->base;
    for (const gw_pending_send *pending; (pending = gw_fifo_at(&base->sends, 0));) {
        size_t frames = pending->after - base->frames_dropped;
        if (bytes < frames)
            break;
        gw_base_conn_drop_frames(base, frames);
        bytes -= frames;
        if (bytes < pending->bytes - tcp->payload_sent) {
            tcp->payload_sent += (uint32_t)bytes;
            return true;
        }
        void *cookie = pending->payload.cookie;
        bytes -= pending->bytes - tcp->payload_sent;
        tcp->payload_sent = 0;
        gw_fifo_drop(&base->sends, sizeof *pending);
        if (!gw_base_conn_sent(base, cookie))
            return false;
    }
    gw_base_conn_drop_frames(base, bytes);
    return true;
}

static ssize_t transmit(tcp_conn *tcp, struct iovec *pieces, size_t count)
{
    if (tcp->tls)
        return gw_tls_send(tcp->tls, pieces, count);
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    return count ? sendmsg(tcp->watch.fd, &message, MSG_NOSIGNAL) : 0;
}

static bool has_more_to_send(const tcp_conn *tcp)
{
    return (gw_fifo_size(&tcp->base.frames) || gw_fifo_size(&tcp->base.sends)) &&
           (!tcp->tls || gw_tls_established(tcp->tls));
}

static void flush(gw_base_conn *base)
{
    tcp_conn *tcp = GW_OWNER(base, tcp_conn, base);
    struct iovec pieces[MAX_PIECES];
    size_t count = gather(tcp, pieces), offered = 0;
    for (size_t i = 0; i < count; i++)
        offered += pieces[i].iov_len;
    ssize_t taken = tcp->write_error ? 0 : transmit(tcp, pieces, count);
    if (taken < 0 && errno != EAGAIN && errno != EINTR) {
        /* Leave the error to the read path, which first delivers whatever the peer said last. */
        tcp->write_error = errno;
        shutdown(tcp->watch.fd, SHUT_RDWR);
    }
    if (taken > 0 && !advance(tcp, (size_t)taken))
        return;
    bool full =
        !tcp->write_error && (tcp->tls ? gw_tls_has_output(tcp->tls) : taken < (ssize_t)offered);
    if (tcp->tls && gw_tls_has_input(tcp->tls)) /* left unread by a pause */
        gw_loop_defer(base->loop, &tcp->reader);
    if (!gw_loop_watch(base->loop, &tcp->watch, EPOLLIN | (full ? EPOLLOUT : 0)))
        gw_base_conn_fail(base, "cannot watch a socket: %s", gw_errno_text(errno));
    else if (!full && !tcp->write_error && has_more_to_send(tcp))
        gw_base_conn_wake(base);
}

/* ---- Receiving ---- */

/* Handles the first frame in `input`. False if it is not all there, or the connection closed. */
static bool take_frame(tcp_conn *tcp)
{
    gw_base_conn *base = &tcp->base;
    const char *data = gw_fifo_at(&tcp->input, 0);
    size_t size = gw_fifo_size(&tcp->input);
    gw_frame frame;
    gw_span place = {0};
    tcp->wanted = 0;
    if (size < GW_FRAME_BYTES || !gw_base_conn_header(base, data, &frame))
        return false;
    if (frame.carriage != GW_CARRIED_INLINE) {
        gw_base_conn_fail(base, "malformed frame: one-sided transfers do not exist on tcp");
        return false;
    }
    size_t head = GW_FRAME_BYTES + (size_t)frame.body;
    tcp->wanted = head;
    if (size < head ||
        !gw_base_conn_body(base, &frame, data + GW_FRAME_BYTES, &tcp->arriving, &place))
        return false;

    size_t here = GW_MIN(size - head, (size_t)frame.payload);
    if (here)
        memcpy(place.data, data + head, here);
    tcp->wanted = 0;
    tcp->payload_left = frame.payload - here;
    tcp->payload_at = tcp->payload_left ? (char *)place.data + here : NULL;
    if (frame.payload || frame.body > LOOKAHEAD)
        tcp->streaming = frame.payload > GW_INLINE_BYTES;
    bool more = !tcp->payload_left && gw_base_conn_deliver(base, &tcp->arriving);
    gw_fifo_drop(&tcp->input, head + here);
    return more;
}

/* `code` is an errno value, or 0 if the peer closed the connection. */
static void lose(tcp_conn *tcp, int code)
{
    gw_error why;
    if (tcp->tls && code == EPROTO) {
        gw_tls_explain(tcp->tls, &why);
    } else {
        code = tcp->write_error ? tcp->write_error : code;
        gw_error_set(&why, GW_ERR_TRANSPORT, "%s",
                     code ? gw_errno_text(code) : "the peer closed the connection");
    }
    gw_base_conn_end(&tcp->base, &why);
}

/* Reads once. True if there may be more to read. */
static bool receive(tcp_conn *tcp)
{
    gw_base_conn *base = &tcp->base;
    gw_buf *buf = &tcp->input.buf;
    size_t missing = tcp->wanted ? tcp->wanted - gw_fifo_size(&tcp->input) : 0;
    size_t room = missing + (tcp->streaming || base->kind != GW_CONN_LANE ? LOOKAHEAD : READ_BYTES);
    size_t ample = base->kind == GW_CONN_LANE ? 2 * READ_BYTES : 0; /* enough for any lane */
    if (!gw_buf_reserve(buf, buf->capacity < ample ? ample : room)) {
        gw_base_conn_fail(base, "out of memory for an incoming message");
        return false;
    }
    struct iovec pieces[] = {{tcp->payload_at, tcp->payload_left}, {buf->data + buf->size, room}};
    struct msghdr message = {.msg_iov = pieces + !tcp->payload_left,
                             .msg_iovlen = 2 - !tcp->payload_left};
    ssize_t got = tcp->tls ? gw_tls_receive(tcp->tls, message.msg_iov, message.msg_iovlen)
                           : recvmsg(tcp->watch.fd, &message, 0);
    if (got <= 0) {
        if (!got || tcp->write_error || (errno != EAGAIN && errno != EINTR))
            lose(tcp, got ? errno : 0);
        return false;
    }
    gw_base_conn_heard(base);
    size_t placed = GW_MIN((size_t)got, tcp->payload_left);
    buf->size += (size_t)got - placed;
    if (placed) {
        tcp->payload_at += placed;
        tcp->payload_left -= placed;
        if (tcp->payload_left || !gw_base_conn_deliver(base, &tcp->arriving))
            return false;
    }
    while (take_frame(tcp))
        continue;
    return !base->closed && (size_t)got - placed == room;
}

/* After a read with TLS: the handshake may have output to send, or OpenSSL may hold more input. */
static void follow_tls(tcp_conn *tcp)
{
    if (gw_tls_has_input(tcp->tls))
        gw_loop_defer(tcp->base.loop, &tcp->reader);
    if (!(tcp->watch.events & EPOLLOUT) && (gw_tls_has_output(tcp->tls) || has_more_to_send(tcp)))
        gw_base_conn_wake(&tcp->base);
}

static void read_some(gw_task *reader)
{
    tcp_conn *tcp = GW_OWNER(reader, tcp_conn, reader);
    if (tcp->base.paused)
        return;
    for (int i = 0; i < READS_PER_EVENT && receive(tcp); i++)
        continue;
    if (tcp->tls && !tcp->base.closed)
        follow_tls(tcp);
}

static void on_ready(gw_watch *watch, uint32_t events)
{
    tcp_conn *tcp = GW_OWNER(watch, tcp_conn, watch);
    if (tcp->base.paused) { /* the flush that follows the pause watches again */
        gw_loop_watch(tcp->base.loop, watch, 0);
        return;
    }
    if (events & EPOLLOUT)
        gw_base_conn_wake(&tcp->base);
    if (events & ~(uint32_t)EPOLLOUT)
        read_some(&tcp->reader);
}

/* ---- Life ---- */

static void stop(gw_base_conn *base)
{
    tcp_conn *tcp = GW_OWNER(base, tcp_conn, base);
    struct iovec last_words = {gw_fifo_at(&base->frames, 0), gw_fifo_size(&base->frames)};
    if (tcp->watch.fd >= 0)
        transmit(tcp, &last_words, last_words.iov_len && !gw_fifo_size(&base->sends));
    gw_list_remove(&tcp->reader.link);
    gw_loop_watch(base->loop, &tcp->watch, 0);
    gw_fd_close(tcp->watch.fd);
}

static void destroy(gw_base_conn *base)
{
    tcp_conn *tcp = GW_OWNER(base, tcp_conn, base);
    gw_tls_stream_free(tcp->tls);
    gw_fifo_free(&tcp->input);
    free(tcp);
}

static const gw_base_conn_ops ops = {.transport = {.name = "tcp",
                                                   .send = gw_base_conn_send,
                                                   .expose = gw_base_conn_expose_nothing,
                                                   .close = gw_base_conn_close,
                                                   .pause = gw_base_conn_pause},
                                     .flush = flush,
                                     .stop = stop,
                                     .destroy = destroy};

static gw_conn *wrap(gw_loop *loop, int fd)
{
    tcp_conn *tcp = calloc(1, sizeof *tcp);
    if (tcp) {
        gw_base_conn_init(&tcp->base, &ops, loop, GW_CONN_HANDSHAKE);
        tcp->watch = (gw_watch){.fd = fd, .ready = on_ready};
        tcp->reader.run = read_some;
        if (gw_loop_watch(loop, &tcp->watch, EPOLLIN))
            return &tcp->base.conn;
    }
    free(tcp);
    gw_fd_close(fd);
    return NULL;
}

gw_conn *gw_tcp_wrap_stream(gw_loop *loop, int fd, gw_tls_stream *tls)
{
    gw_conn *conn = wrap(loop, fd);
    if (conn && tls) {
        tcp_conn *tcp = GW_OWNER(conn, tcp_conn, base.conn);
        tcp->tls = tls;
        follow_tls(tcp);
    } else {
        gw_tls_stream_free(tls);
    }
    return conn;
}

gw_conn *gw_tcp_start(gw_loop *loop, int fd, const gw_tls *keys)
{
    gw_tls_stream *tls = keys ? gw_tls_stream_new(keys, fd) : NULL;
    if (tls || !keys)
        return gw_tcp_wrap_stream(loop, fd, tls);
    gw_fd_close(fd);
    errno = ENOMEM;
    return NULL;
}

const gw_tls_stream *gw_tcp_tls(const gw_conn *conn)
{
    return GW_OWNER(conn, const tcp_conn, base.conn)->tls;
}

int gw_tcp_socket(const gw_conn *conn)
{
    return GW_OWNER(conn, const tcp_conn, base.conn)->watch.fd;
}

void gw_tcp_learn_addresses(gw_conn *conn)
{
    int fd = gw_tcp_socket(conn);
    gw_endpoint local = gw_socket_local(fd), peer = gw_socket_peer(fd);
    conn->local = gw_endpoint_address(&local);
    conn->peer = gw_endpoint_address(&peer);
    conn->encrypted = gw_tcp_tls(conn);
    conn->loopback = gw_endpoint_is_loopback(&local);
    if (conn->loopback) /* it is never congested, and an algorithm that paces only costs timers */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

int gw_tcp_unwrap(gw_conn *conn, gw_tls_stream **tls)
{
    tcp_conn *tcp = GW_OWNER(conn, tcp_conn, base.conn);
    int fd = tcp->watch.fd;
    gw_loop_watch(tcp->base.loop, &tcp->watch, 0);
    tcp->watch.fd = -1;
    *tls = tcp->tls;
    tcp->tls = NULL;
    gw_base_conn_close(conn);
    return fd;
}
