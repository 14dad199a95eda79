#include "server/store/blocks.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/list.h"
#include "common/base/poison.h"

/* Takes a gw_block that an earlier block has left behind. There must be one. */
static gw_block *take_spare(gw_store *store)
{
    gw_block *block = store->spares;
    GW_UNPOISON(block, sizeof *block);
    store->spares = block->next_spare;
    return block;
}

gw_block *gw_block_new(gw_store *store, uint32_t bytes, bool published, gw_error *err)
{
    gw_block *block = store->spares ? take_spare(store) : malloc(sizeof *block);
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

/* Frees a block that has neither an owner nor a hold. */
static void collect(gw_store *store, gw_block *block)
{
    if (block->holds || !block->retired)
        return;
    GW_ASSERT(store->retired_bytes >= block->bytes);
    store->retired_bytes -= block->bytes;
    store->heap->give(store->heap, block->span);
    block->next_spare = store->spares;
    store->spares = block;
    /* The link stays readable, or the leak checker would not follow it. */
    GW_POISON(block, offsetof(gw_block, next_spare));
}

void gw_block_retire(gw_store *store, gw_block *block)
{
    if (!block)
        return;
    GW_ASSERT(!block->retired && store->owned_bytes >= block->bytes);
    block->retired = true;
    store->owned_bytes -= block->bytes;
    store->retired_bytes += block->bytes;
    collect(store, block);
}

void gw_block_release(gw_store *store, gw_block **block)
{
    if (!*block)
        return;
    GW_ASSERT((*block)->holds > 0);
    (*block)->holds--;
    collect(store, *block);
    *block = NULL;
}

void gw_store_reserve(gw_store *store, const gw_block *block)
{
    gw_span span;
    gw_error ignored;
    if (!block->bytes ||
        store->reserved_bytes + store->retired_bytes + block->bytes > store->quota ||
        !gw_buf_reserve(&store->reserve, sizeof span) ||
        store->heap->take(store->heap, block->bytes, block->published, &span, &ignored))
        return;
    memset(span.data, 0, block->bytes);
    gw_buf_add(&store->reserve, &span, sizeof span);
    store->reserved_bytes += block->bytes;
}

void gw_store_open_reserve(gw_store *store)
{
    const gw_span *spans = (const void *)store->reserve.data;
    for (size_t i = 0; i < store->reserve.size / sizeof *spans; i++)
        store->heap->give(store->heap, spans[i]);
    gw_buf_free(&store->reserve);
}

void gw_store_close(gw_store *store)
{
    GW_ASSERT(!store->owned_bytes && !store->retired_bytes);
    gw_store_open_reserve(store);
    while (store->spares)
        free(take_spare(store));
}
