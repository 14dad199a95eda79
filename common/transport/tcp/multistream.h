/*
 * Several tcp connections as one lane. Large payloads are spread over all of these streams, and
 * every other message keeps its order on the first. When one stream breaks, the multi-stream
 * connection does.
 */
#ifndef GW_COMMON_TRANSPORT_TCP_MULTISTREAM_H
#define GW_COMMON_TRANSPORT_TCP_MULTISTREAM_H

#include "common/transport/base/base_conn.h"

/* Makes a connection of its first stream. On failure closes that and returns NULL. */
gw_conn *gw_multistream_new(gw_conn *first);

/* Takes one more stream, and says how many there are now. At most GW_MAX_STREAMS. */
uint32_t gw_multistream_add(gw_conn *conn, gw_conn *stream);

/* For the listening side: keeps the multi-stream connection in `list`, under a name, until it
 * closes. */
void gw_multistream_register(gw_conn *conn, gw_link *list, const uint8_t name[GW_NONCE_BYTES]);

/* The listed multi-stream connection of this name, if it has fewer than `most` streams. */
gw_conn *gw_multistream_find(gw_link *list, const uint8_t name[GW_NONCE_BYTES], uint32_t most);

#endif
