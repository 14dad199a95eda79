#include "server/engine/modes/rounds/round.h"

#include <stdlib.h>

#include "server/engine/core/context.h"

enum { SCRATCH_CHUNKS = 3 };

/* Uploads get three quarters of the quota, and blocks that readers hold get the rest. */
bool gw_rounds_open(gw_engine *engine)
{
    const gw_engine_config *config = &engine->config;
    gw_rounds *rounds = engine->rounds = calloc(1, sizeof *rounds);
    if (!rounds)
        return false;
    engine->store.quota = config->quota / 4;
    rounds->memory_limit = config->quota - engine->store.quota;
    rounds->writes = calloc(config->buffer_count, sizeof *rounds->writes);
    rounds->sites = calloc(engine->trainers, sizeof *rounds->sites);
    rounds->buffers = malloc((GW_READ_AHEAD + SCRATCH_CHUNKS) * config->settings->job.chunk_size);
    return rounds->writes && rounds->sites && rounds->buffers;
}

void gw_rounds_free(gw_engine *engine)
{
    if (!engine->rounds)
        return;
    free(engine->rounds->writes);
    free(engine->rounds->sites);
    free(engine->rounds->buffers);
    free(engine->rounds);
}

static void release(const gw_chunk *chunk, gw_uploaded *kept)
{
    gw_engine *engine = chunk->shard->engine;
    if (kept->memory.data) {
        engine->store.heap->give(engine->store.heap, kept->memory);
        engine->rounds->in_memory -= gw_upload_bytes(chunk);
    }
    *kept = (gw_uploaded){.push = 0};
}

void gw_uploads_release(gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    for (uint32_t rank = 0; shard->uploads && rank < shard->engine->trainers; rank++)
        if (shard->uploads[rank].chunks)
            release(chunk, &shard->uploads[rank].chunks[chunk - shard->chunks]);
}

void gw_uploads_free(gw_shard *shard)
{
    for (uint32_t i = 0; shard->uploads && i < shard->chunk_count; i++)
        gw_uploads_release(&shard->chunks[i]);
    for (uint32_t rank = 0; shard->uploads && rank < shard->engine->trainers; rank++) {
        gw_list_remove(&shard->uploads[rank].entry.link);
        free(shard->uploads[rank].chunks);
    }
    free(shard->uploads);
}

void gw_uploaded_place(gw_engine *engine, gw_uploaded *kept, uint32_t bytes)
{
    gw_rounds *rounds = engine->rounds;
    gw_heap *heap = engine->store.heap;
    gw_error ignored;
    gw_span span;
    if (kept->memory.data || kept->offset)
        return;
    if (rounds->in_memory + bytes <= rounds->memory_limit &&
        !heap->take(heap, bytes, false, &span, &ignored)) {
        kept->memory = span;
        rounds->in_memory += bytes;
        return;
    }
    if (!rounds->has_spilled)
        gw_log(engine->config.log, GW_LOG_INFO,
               "engine %u has %s of uploads in memory, and stages the rest on disk",
               engine->config.index, gw_size_text(rounds->in_memory).text);
    rounds->has_spilled = true;
    kept->offset = rounds->on_disk + 1;
    rounds->on_disk += bytes;
}
