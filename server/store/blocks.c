#include "server/store/blocks.h"

#include <stdlib.h>

#include "common/list.h"

gw_block *gw_block_new(gw_store *store, uint32_t bytes, bool published, gw_error *err)
{
    gw_block *block = malloc(sizeof *block);
    if (!block) {
        gw_error_set(err, GW_ERR_LIMIT, "out of memory");
        return NULL;
    }
    *block = (gw_block){.bytes = bytes, .published = published};
    if (store->heap->take(store->heap, GW_MAX(bytes, 1U), published, &block->span, err)) {
        free(block);
        return NULL;
    }
    store->owned_bytes += bytes;
    return block;
}

static void collect(gw_store *store, gw_block *block)
{
    if (block->holds || !block->retired)
        return;
    store->retired_bytes -= block->bytes;
    store->heap->give(store->heap, block->span);
    free(block);
}

void gw_block_retire(gw_store *store, gw_block *block)
{
    if (!block)
        return;
    block->retired = true;
    store->owned_bytes -= block->bytes;
    store->retired_bytes += block->bytes;
    collect(store, block);
}

void gw_block_release(gw_store *store, gw_block **block)
{
    if (!*block)
        return;
    (*block)->holds--;
    collect(store, *block);
    *block = NULL;
}
