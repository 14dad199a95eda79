/* The records of one TLS connection. */
#include "common/transport/tls/private.h"

#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/base/list.h"

enum {
    RECORD = SSL3_RT_MAX_PLAIN_LENGTH,
    BATCH = 7 * RECORD, /* for one send(); with their overhead, under 128 KiB */
    BATCHES_PER_CALL = 8,
    /* AES-GCM is good for 2^24.5 records (RFC 8446, 5.5), and OpenSSL does not count them. */
    RECORDS_PER_KEY = 4096
};

/* ---- The socket. OpenSSL's own BIO would raise SIGPIPE, and send each record alone. ---- */

static int queue_records(BIO *bio, const char *data, size_t size, size_t *taken)
{
    gw_tls_stream *stream = BIO_get_data(bio);
    gw_buf_add(&stream->output.buf, data, size);
    *taken = size;
    return !stream->output.buf.failed;
}

static size_t read_socket(gw_tls_stream *stream, char *data, size_t room)
{
    ssize_t got = recv(stream->fd, data, room, 0);
    stream->drained = got < (ssize_t)room;
    if (!got || (got < 0 && errno != EAGAIN && errno != EINTR)) {
        stream->ended = true;
        stream->socket_error = got ? errno : 0;
    }
    for (ssize_t i = 0; i < got && stream->first_count < sizeof stream->first; i++)
        stream->first[stream->first_count++] = (uint8_t)data[i];
    return got > 0 ? (size_t)got : 0;
}

/* To OpenSSL a socket that has ended is merely empty; gw_tls_receive() reports the end. */
static int fetch_records(BIO *bio, char *data, size_t room, size_t *got)
{
    gw_tls_stream *stream = BIO_get_data(bio);
    *got = stream->drained ? 0 : read_socket(stream, data, room);
    BIO_clear_retry_flags(bio);
    if (!*got)
        BIO_set_retry_read(bio);
    return *got > 0;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *socket_method;

static void make_socket_method(void)
{
    socket_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "gradwire");
    if (!socket_method)
        return;
    BIO_meth_set_write_ex(socket_method, queue_records);
    BIO_meth_set_read_ex(socket_method, fetch_records);
    BIO_meth_set_ctrl(socket_method, control);
}

/* False, with errno, unless the socket took it all. */
static bool send_output(gw_tls_stream *stream)
{
    size_t size = gw_fifo_size(&stream->output);
    ssize_t sent = size ? send(stream->fd, gw_fifo_at(&stream->output, 0), size, MSG_NOSIGNAL) : 0;
    if (sent < 0)
        return false;
    gw_fifo_drop(&stream->output, (size_t)sent);
    errno = EAGAIN;
    return (size_t)sent == size;
}

/*
 * Records why an OpenSSL call returned `result`: it wants input, the peer has closed, or it failed.
 */
static void note_setback(gw_tls_stream *stream, int result)
{
    int kind = SSL_get_error(stream->ssl, result);
    stream->starved = kind == SSL_ERROR_WANT_READ;
    stream->ended |= kind == SSL_ERROR_ZERO_RETURN;
    if (stream->starved || kind == SSL_ERROR_ZERO_RETURN)
        return;
    stream->failed = true;
    stream->failure = ERR_peek_last_error();
    ERR_clear_error();
}

/* ---- Sending ---- */

typedef struct cursor {
    const struct iovec *piece, *end;
    size_t offset;
} cursor;

static size_t take(cursor *at, size_t most, const char **data)
{
    size_t size = GW_MIN(most, at->piece->iov_len - at->offset);
    *data = (const char *)at->piece->iov_base + at->offset;
    at->offset += size;
    if (at->offset == at->piece->iov_len)
        *at = (cursor){at->piece + 1, at->end, 0};
    return size;
}

/* Fills a record: from the piece itself if that is long enough, and otherwise by way of `spare`. */
static size_t next_record(cursor *at, char spare[RECORD], const char **data)
{
    size_t size = take(at, RECORD, data);
    if (size == RECORD || at->piece == at->end)
        return size;
    memcpy(spare, *data, size);
    while (size < RECORD && at->piece < at->end) {
        size_t more = take(at, RECORD - size, data);
        memcpy(spare + size, *data, more);
        size += more;
    }
    *data = spare;
    return size;
}

static size_t seal_batch(gw_tls_stream *stream, cursor *at)
{
    char spare[RECORD];
    size_t sealed = 0;
    while (sealed < BATCH && at->piece < at->end && !stream->failed) {
        const char *data;
        size_t size = next_record(at, spare, &data), written;
        bool keyed = ++stream->records % RECORDS_PER_KEY ||
                     SSL_key_update(stream->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
        if (keyed && SSL_write_ex(stream->ssl, data, size, &written)) {
            sealed += size;
        } else {
            note_setback(stream, 0);
            stream->failed = true;
        }
    }
    return sealed;
}

ssize_t gw_tls_send(gw_tls_stream *stream, const struct iovec *pieces, size_t count)
{
    cursor at = {pieces, pieces + count, 0};
    size_t taken = 0;
    bool room = send_output(stream);
    for (int i = 0; i < BATCHES_PER_CALL && room && at.piece < at.end && gw_tls_established(stream);
         i++) {
        taken += seal_batch(stream, &at);
        room = send_output(stream);
    }
    if (stream->failed)
        errno = EPROTO;
    return stream->failed || (!room && errno != EAGAIN && errno != EINTR) ? -1 : (ssize_t)taken;
}

/* ---- Receiving ---- */

static size_t fill(gw_tls_stream *stream, const struct iovec *piece)
{
    size_t filled = 0;
    while (filled < piece->iov_len && !stream->starved && !stream->failed && !stream->ended) {
        size_t got;
        if (SSL_read_ex(stream->ssl, (char *)piece->iov_base + filled, piece->iov_len - filled,
                        &got))
            filled += got;
        else
            note_setback(stream, 0);
    }
    return filled;
}

ssize_t gw_tls_receive(gw_tls_stream *stream, const struct iovec *pieces, size_t count)
{
    size_t got = 0;
    stream->drained = stream->starved = false;
    for (size_t i = 0; i < count; i++)
        got += fill(stream, &pieces[i]);
    if (got)
        return (ssize_t)got;
    errno = stream->failed ? EPROTO : stream->ended ? stream->socket_error : EAGAIN;
    return errno ? -1 : 0;
}

/* ---- State ---- */

/* A pending change of key puts OpenSSL back in its handshake state, but never between calls. */
bool gw_tls_established(const gw_tls_stream *stream)
{
    return !stream->failed && SSL_is_init_finished(stream->ssl);
}

bool gw_tls_has_output(const gw_tls_stream *stream)
{
    return gw_fifo_size(&stream->output);
}

bool gw_tls_has_input(const gw_tls_stream *stream)
{
    return !stream->starved || stream->failed || stream->ended;
}

bool gw_tls_binding(const gw_tls_stream *stream, uint8_t out[GW_TLS_BINDING_BYTES])
{
    static const char label[] = "EXPORTER-Channel-Binding";
    return SSL_export_keying_material(stream->ssl, out, GW_TLS_BINDING_BYTES, label,
                                      sizeof label - 1, NULL, 0, 0) == 1;
}

/* ---- Life ---- */

static bool attach(gw_tls_stream *stream, SSL_CTX *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_socket_method);
    stream->ssl = socket_method ? SSL_new(context) : NULL;
    BIO *bio = stream->ssl && SSL_set_app_data(stream->ssl, stream) ? BIO_new(socket_method) : NULL;
    if (!bio)
        return false;
    BIO_set_data(bio, stream);
    BIO_set_init(bio, 1);
    SSL_set_bio(stream->ssl, bio, bio);
    return true;
}

gw_tls_stream *gw_tls_stream_new(const gw_tls *tls, int fd)
{
    gw_tls_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (gw_tls_stream){.side = tls->side, .by_token = tls->token, .fd = fd, .drained = true};
    if ((tls->token && !gw_tls_take_token(stream, tls->token)) || !attach(stream, tls->context)) {
        ERR_clear_error();
        gw_tls_stream_free(stream);
        return NULL;
    }
    note_setback(stream, (tls->side == GW_TLS_LISTENER ? SSL_accept : SSL_connect)(stream->ssl));
    return stream;
}

void gw_tls_stream_free(gw_tls_stream *stream)
{
    if (!stream)
        return;
    SSL_free(stream->ssl);
    gw_fifo_free(&stream->output);
    free(stream);
}
