/*
 * The gw_heap of a real server: two jemalloc arenas fed with huge-page regions. Those of the
 * published arena are shared with local trainers, and registered for RDMA.
 */
#ifndef GW_SERVER_STORE_ARENA_H
#define GW_SERVER_STORE_ARENA_H

#include "common/os/shared.h"
#include "common/transport/rdma/rdma.h"
#include "server/store/blocks.h"

typedef struct gw_arena_config {
    gw_rdma *rdma;    /* NULL: nothing is registered */
    uint32_t sharers; /* heaps that grow side by side in this process */
    /* Is called if a registration fails. Returns whether to go on without registering. */
    bool (*unregistered)(void *owner, const gw_error *why);
    void *owner;
    gw_shared *shared; /* where published memory comes from; may be NULL */
} gw_arena_config;

gw_status gw_arena_open(const gw_arena_config *config, gw_heap **heap, gw_error *err);

/* Takes NULL. */
void gw_arena_close(gw_heap *heap);

/* Gives the kernel what this thread has passed to free(), which jemalloc would keep for a while. */
void gw_release_freed(void);

#endif
