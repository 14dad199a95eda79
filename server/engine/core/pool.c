#include "server/engine/core/pool.h"

#include <stdlib.h>

#include "common/base/poison.h"
#include "server/engine/core/context.h"

/* The last buffer freed is the next one used, while it is still in the cache. */
void gw_buffer_free(gw_engine *engine, gw_recv_buffer *buffer)
{
    gw_list_remove(&buffer->link);
    buffer->lane = NULL;
    if (buffer->zero_copy)
        return;
    GW_POISON(buffer->span.data, engine->config.settings->job.chunk_size);
    gw_list_add(engine->pool.free.next, &buffer->link);
}

gw_recv_buffer *gw_pool_take(gw_engine *engine)
{
    gw_link *link = gw_list_pop(&engine->pool.free);
    if (!link)
        return NULL;
    gw_recv_buffer *buffer = GW_OWNER(link, gw_recv_buffer, link);
    GW_ASSERT(!buffer->lane);
    GW_UNPOISON(buffer->span.data, engine->config.settings->job.chunk_size);
    return buffer;
}

bool gw_pool_open(gw_engine *engine)
{
    const gw_engine_config *config = &engine->config;
    gw_pool *pool = &engine->pool;
    gw_list_init(&pool->free);
    gw_list_init(&pool->reducible);
    pool->window =
        GW_MIN(GW_MAX(config->buffer_count / engine->trainers, 1U), (uint32_t)GW_PUSH_WINDOW);
    pool->buffers = calloc(config->buffer_count, sizeof *pool->buffers);
    if (!pool->buffers)
        return false;
    for (uint32_t i = config->buffer_count; i--;) {
        pool->buffers[i].span =
            (gw_span){(char *)config->inbox.data + i * config->settings->job.chunk_size,
                      config->inbox.region};
        gw_buffer_free(engine, &pool->buffers[i]);
    }
    return true;
}

void gw_pool_close(gw_engine *engine)
{
    GW_UNPOISON(engine->config.inbox.data,
                engine->config.buffer_count * engine->config.settings->job.chunk_size);
    free(engine->pool.buffers);
}
