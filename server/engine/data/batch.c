#include "server/engine/data/batch.h"

#include <stdlib.h>
#include <string.h>

#include "server/engine/core/context.h"
#include "server/engine/data/table.h"

bool gw_batch_plausible(const gw_shard *shard, uint32_t rows, gw_bytes data, bool has_floats)
{
    uint32_t width = gw_shard_width(shard);
    return gw_batch_fits(rows, width) &&
           (!data.size || data.size == gw_batch_bytes(rows, has_floats ? width : 0));
}

void gw_batch_free(gw_engine *engine, gw_batch **batch)
{
    engine->memory.batch_bytes -= *batch ? (*batch)->bytes : 0;
    free(*batch);
    *batch = NULL;
}

/*
 * Fills in `starts`. Returns false unless the ids come by rising bucket, and are all this shard's.
 */

bool gw_batch_find_starts(const gw_shard *shard, gw_batch *batch)
{
    uint32_t next = 0, owned = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        uint32_t bucket = gw_hash_bucket(gw_id_hash(batch->ids[i]));
        if (bucket + 1 < next)
            return false;
        while (next <= bucket)
            batch->starts[next++] = i;
    }
    while (next <= GW_BUCKETS)
        batch->starts[next++] = batch->count;
    for (const gw_chunk *c = shard->chunks; c < shard->chunks + shard->chunk_count; c++)
        owned += batch->starts[c->index + 1] - batch->starts[c->index];
    return owned == batch->count;
}

/*
 * Gives a batch to the table's open step. They are kept by rank, which fixes the order of summing.
 */

void gw_batches_add(gw_shard_table *table, gw_batch *batch)
{
    gw_link *before = table->batches.prev;
    while (before != &table->batches && GW_OWNER(before, gw_batch, link)->rank > batch->rank)
        before = before->prev;
    gw_list_add(before->next, &batch->link);
}

void gw_batches_clear(gw_shard *shard)
{
    for (gw_link *link; shard->table && (link = gw_list_pop(&shard->table->batches));)
        gw_batch_free(shard->engine, &(gw_batch *){GW_OWNER(link, gw_batch, link)});
}

gw_block *gw_rows_to_block(gw_shard *shard, const gw_row_list *list)
{
    size_t ids = list->count * sizeof *list->ids;
    size_t floats = list->count * gw_shard_width(shard) * sizeof *list->rows;
    gw_block *block = ids + floats <= UINT32_MAX
                          ? gw_engine_block(shard->engine, (uint32_t)(ids + floats), true)
                          : NULL;
    if (!block) {
        gw_engine_out_of_memory(shard->engine);
    } else if (list->count) {
        memcpy(block->span.data, list->ids, ids);
        memcpy((char *)block->span.data + ids, list->rows, floats);
    }
    return block;
}

gw_row_list gw_rows_in_block(const gw_shard *shard, const gw_block *block)
{
    size_t count = block->bytes / gw_batch_bytes(1, gw_shard_width(shard));
    uint64_t *ids = block->span.data;
    return (gw_row_list){count, ids, (float *)(void *)(ids + count)};
}
