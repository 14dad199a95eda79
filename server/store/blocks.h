/*
 * Versions. A chunk owns one block for each plane; readers and checkpoints hold them. An update
 * writes in place unless the block is held, and a block that its chunk has let go of lives until
 * its last hold ends. One thread uses a store and its blocks.
 */
#ifndef GW_SERVER_STORE_BLOCKS_H
#define GW_SERVER_STORE_BLOCKS_H

#include "common/base/assert.h"
#include "common/proto/conn.h"

/* Where blocks come from. Only `published` memory can be read by trainers. */
typedef struct gw_heap {
    gw_status (*take)(struct gw_heap *heap, size_t bytes, bool published, gw_span *span,
                      gw_error *err);
    void (*give)(struct gw_heap *heap, gw_span span);
    /* Refuses a total that cannot be had, if each of `alongside` servers here wants as much. */
    gw_status (*afford)(struct gw_heap *heap, uint64_t bytes, uint32_t alongside, gw_error *err);
    uint64_t regions; /* of published memory */
} gw_heap;

typedef struct gw_block {
    gw_span span;
    uint32_t bytes, holds;
    bool published, retired;
    struct gw_block *next_spare;
} gw_block;

typedef struct gw_store {
    gw_heap *heap;
    uint64_t owned_bytes;
    uint64_t retired_bytes, quota; /* of blocks that only holds keep alive */
    /* Whether memory allows what the quota does. May be NULL. */
    bool (*may_copy)(struct gw_store *store, uint64_t bytes);
    gw_buf reserve; /* of gw_span */
    uint64_t reserved_bytes;
    gw_block *spares; /* kept, so that a step allocates nothing */
} gw_store;

/* NULL on failure. */
gw_block *gw_block_new(gw_store *store, uint32_t bytes, bool published, gw_error *err);

/* The owner lets go. Takes NULL. */
void gw_block_retire(gw_store *store, gw_block *block);

static inline gw_block *gw_block_hold(gw_block *block)
{
    GW_ASSERT(!block || block->holds || !block->retired); /* or it has been freed */
    if (block)
        block->holds++;
    return block;
}

/* Ends a hold. Takes NULL, and leaves NULL. */
void gw_block_release(gw_store *store, gw_block **block);

/*
 * Sets memory aside for a later version of the block, as far as the quota goes. Faulting in and
 * registering it now spares the step that a first checkpoint falls on. It is only a help, so it
 * does not report failure.
 */
void gw_store_reserve(gw_store *store, const gw_block *block);

/* Hands all that to the heap, which keeps it ready. Call it before the quota is drawn on. */
void gw_store_open_reserve(gw_store *store);

/* Every block must have been retired and released. */
void gw_store_close(gw_store *store);

/*
 * Whether this many more bytes may be retired while held. One update always may, and so may any
 * while the quota is UINT64_MAX.
 */
static inline bool gw_store_has_room(gw_store *store, uint64_t bytes)
{
    if (!bytes || !store->retired_bytes || store->quota == UINT64_MAX)
        return true;
    return store->retired_bytes + bytes <= store->quota &&
           (!store->may_copy || store->may_copy(store, bytes));
}

#endif
