/*
 * Flow control for payloads. A push or a write only announces itself. The engine answers with a
 * GRANT of a receive buffer for each chunk or fragment that it wants, and the trainer's DATA
 * arrives in that buffer.
 */
#ifndef GW_SERVER_ENGINE_CORE_GRANTS_H
#define GW_SERVER_ENGINE_CORE_GRANTS_H

#include "server/engine/core/pool.h"

/*
 * Takes a buffer, or returns NULL. If none is free, it reduces the chunk that began waiting last,
 * whose buffers are in the cache and have the longest to wait.
 */
gw_recv_buffer *gw_buffer_obtain(gw_engine *engine);

/* Sends `grant`, a GRANT or CHECK that has its tensor and op, with the buffer filled in. */
void gw_buffer_grant(gw_lane *lane, gw_recv_buffer *buffer, uint32_t position, uint32_t bytes,
                     gw_msg *msg);

/* Ends a grant that has been answered. The caller then frees the buffer or passes it on. */
void gw_buffer_take_back(gw_lane *lane, gw_recv_buffer *buffer);

/*
 * Grants a buffer for the position at a request's `cursor`, and advances that. Returns false if the
 * lane has to wait, for its window or for a buffer.
 */
bool gw_lane_grant_next(gw_lane *lane, const gw_shard *shard, uint64_t op, uint32_t *cursor,
                        uint64_t chunk, uint32_t bytes);

/* The buffer that a DATA message names, or NULL unless it was granted to this lane at this size. */
gw_recv_buffer *gw_granted_buffer(const gw_lane *lane, const gw_msg *msg);

#endif
