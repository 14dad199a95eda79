/* TLS 1.3 over a non-blocking socket, keyed by the token or by certificates. */
#ifndef GW_COMMON_TRANSPORT_TLS_TLS_H
#define GW_COMMON_TRANSPORT_TLS_TLS_H

#include <sys/uio.h>

#include "common/config/settings.h"

enum { GW_TLS_BINDING_BYTES = 32 };

/* ---- The keys of one side. ---- */

typedef struct gw_tls gw_tls;

typedef enum { GW_TLS_CALLER, GW_TLS_LISTENER } gw_tls_side;

/* Reads the files that the settings name. Borrows the token. */
gw_status gw_tls_open(const gw_settings *settings, gw_tls_side side, gw_tls **out, gw_error *err);

/* Whether a process with the same keys would accept this one, at either end of a connection. */
gw_status gw_tls_check_own(const gw_tls *tls, gw_error *err);

/* Takes NULL. Its streams may outlive it. */
void gw_tls_close(gw_tls *tls);

/* ---- One connection, used by one thread at a time. It does not own the socket. ---- */

typedef struct gw_tls_stream gw_tls_stream;

/* NULL if memory ran out. */
gw_tls_stream *gw_tls_stream_new(const gw_tls *tls, int fd);

/* Takes NULL. */
void gw_tls_stream_free(gw_tls_stream *stream);

/*
 * As sendmsg(), but what it takes may still be waiting for the socket, and it takes nothing until
 * the handshake has ended.
 */
ssize_t gw_tls_send(gw_tls_stream *stream, const struct iovec *pieces, size_t count);

/* As recvmsg(), and moves the handshake on. After EPROTO, gw_tls_explain() says why. */
ssize_t gw_tls_receive(gw_tls_stream *stream, const struct iovec *pieces, size_t count);

/* The status is GW_ERR_REFUSED if the two sides' keys do not go together. */
void gw_tls_explain(const gw_tls_stream *stream, gw_error *why);

bool gw_tls_established(const gw_tls_stream *stream);

/* Whether gw_tls_send() is due once the socket has room. */
bool gw_tls_has_output(const gw_tls_stream *stream);

/* Whether gw_tls_receive() is due even though the socket may have nothing. */
bool gw_tls_has_input(const gw_tls_stream *stream);

/* A value that only the two ends of this connection share (RFC 9266). */
bool gw_tls_binding(const gw_tls_stream *stream, uint8_t out[GW_TLS_BINDING_BYTES]);

/* Whether a connection that starts with these two bytes starts with a TLS record. */
static inline bool gw_looks_like_tls(const uint8_t first[2])
{
    return (first[0] == 21 || first[0] == 22) && first[1] == 3;
}

#endif
