/*
 * Blocks, the unit in which an engine stores data and shares it without copying. A chunk owns one
 * block for each plane, and readers and snapshots hold them. An update writes in place unless the
 * block is held. A block that its owner has retired lives until its last hold ends. One thread uses
 * a store and its blocks.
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
    /* Fails unless `bytes` in all can be had, if each of `alongside` servers here wants as much. */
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
    uint64_t retired_bytes, quota; /* bytes that only holds keep alive, and their limit */
    /* Whether memory, and not just the quota, allows `bytes` more to be retired. May be NULL. */
    bool (*may_copy)(struct gw_store *store, uint64_t bytes);
    gw_buf reserve; /* of gw_span: see gw_store_reserve() */
    uint64_t reserved_bytes;
    gw_block *spares; /* freed records, kept so that a step need not call malloc() */
} gw_store;

/* Allocates a block, with its contents undefined. Returns NULL on failure. */
gw_block *gw_block_new(gw_store *store, uint32_t bytes, bool published, gw_error *err);

/* Ends the ownership of a block, which is freed once nothing holds it. Takes NULL. */
void gw_block_retire(gw_store *store, gw_block *block);

/* Keeps the block alive and unchanged until gw_block_release(). Takes NULL. */
static inline gw_block *gw_block_hold(gw_block *block)
{
    GW_ASSERT(!block || block->holds || !block->retired); /* if not, it has been freed */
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

/*
 * Gives the reserved memory to the heap, which keeps it ready. Call it before copying a held block.
 */
void gw_store_open_reserve(gw_store *store);

/* Every block must have been retired and released. */
void gw_store_close(gw_store *store);

/*
 * Whether held blocks of this many more bytes may be retired. That is always so while none is
 * retired, so that one update can go ahead under any quota, and also if the quota is UINT64_MAX.
 */
static inline bool gw_store_has_room(gw_store *store, uint64_t bytes)
{
    if (!bytes || !store->retired_bytes || store->quota == UINT64_MAX)
        return true;
    return store->retired_bytes + bytes <= store->quota &&
           (!store->may_copy || store->may_copy(store, bytes));
}

#endif
