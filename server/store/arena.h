/* The real heap: jemalloc arenas fed with huge-page regions, registered if they are published. */
#ifndef GW_SERVER_STORE_ARENA_H
#define GW_SERVER_STORE_ARENA_H

#include "common/os/shared.h"
#include "common/transport/rdma/rdma.h"
#include "server/store/blocks.h"

typedef struct gw_arena_config {
    gw_rdma *rdma;    /* NULL: nothing is registered */
    uint32_t sharers; /* heaps that grow side by side in this process */
    /* Registration failed. Returns whether to go on, from now on without registering. */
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
