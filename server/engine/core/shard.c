#include "server/engine/core/shard.h"

#include <stdlib.h>

#include "server/engine/core/context.h"

static int by_index(const void *index, const void *chunk)
{
    uint64_t a = *(const uint64_t *)index, b = ((const gw_chunk *)chunk)->index;
    return (a > b) - (a < b);
}

gw_chunk *gw_shard_chunk(const gw_shard *shard, uint64_t index)
{
    return shard ? bsearch(&index, shard->chunks, shard->chunk_count, sizeof(gw_chunk), by_index)
                 : NULL;
}

gw_block *gw_chunk_block(gw_chunk *chunk, uint32_t bytes, bool published)
{
    gw_engine *engine = chunk->shard->engine;
    gw_error err;
    gw_block *block = gw_block_new(&engine->store, bytes, published, &err);
    if (!block)
        gw_engine_break(engine, chunk->shard, &err);
    return block;
}

void gw_chunk_mark_valued(gw_chunk *chunk)
{
    chunk->shard->valued_count += !chunk->has_values;
    chunk->has_values = true;
    GW_ASSERT(chunk->shard->valued_count <= chunk->shard->chunk_count);
}

void gw_shard_report_step(const gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    if (shard->step > engine->report.top_step &&
        !(engine->has_model && gw_spec_is_scratch(&shard->spec)))
        engine->report.top_step = shard->step;
}

bool gw_shard_is_frozen(const gw_shard *shard)
{
    return shard->snapshot.limit != GW_NO_STEP ||
           (shard->engine->saves.freeze_id && !shard->engine->saves.snapshot);
}
