/*
 * The receive pool, whose memory the setting `inbox` sizes. A payload can only arrive in a buffer
 * that the engine has granted (grants.h), so trainers cannot overrun it.
 */
#ifndef GW_SERVER_ENGINE_CORE_POOL_H
#define GW_SERVER_ENGINE_CORE_POOL_H

#include "server/engine/core/types.h"

enum {
    GW_PUSH_WINDOW = 8, /* buffers that one lane may have been granted */
    GW_MAX_WAITING = 16 /* buffers that one chunk keeps before it reduces them */
};

/* A receive buffer. It is free, granted to a lane, or filled and waiting in a chunk. */
typedef struct gw_recv_buffer {
    gw_link link;
    gw_span span;
    gw_lane *lane; /* while it is granted */
    gw_time granted;
    uint32_t tensor, bytes;
    uint32_t position; /* of the chunk in its shard, or of the fragment in its batch */
    uint64_t op;
    float weight;
    bool zero_copy; /* `span` is a trainer's own memory, and not the pool's */
} gw_recv_buffer;

typedef struct gw_pool {
    gw_recv_buffer *buffers;
    gw_recv_buffer zero_copy[GW_MAX_WAITING]; /* for the one chunk that is being summed */
    gw_link free;
    gw_link reducible; /* chunks that have buffers waiting, oldest first */
    uint32_t window;   /* a lane's usual share of the buffers */
} gw_pool;

/* Returns a buffer to the pool, from any state. */
void gw_buffer_free(gw_engine *engine, gw_recv_buffer *buffer);

/* Takes a free buffer, or returns NULL. */
gw_recv_buffer *gw_pool_take(gw_engine *engine);

/* Divides config.inbox into buffers. Returns false if memory ran out. */
bool gw_pool_open(gw_engine *engine);

void gw_pool_close(gw_engine *engine);

#endif
