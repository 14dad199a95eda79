#include "server/engine/core/sum.h"

#include "server/engine/core/chunk.h"
#include "server/engine/core/context.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/rank.h"
#include "server/engine/core/shard.h"

void gw_sum_add(gw_chunk *chunk, gw_rank_state *rs, gw_recv_buffer *buffer)
{
    gw_engine *engine = chunk->shard->engine;
    double weight = rs->push.weight;
    chunk->weight += weight;
    chunk->trains |= !chunk->bucket && !rs->push.empty && weight > 0;
    chunk->last_pushes[rs->rank] = (gw_last_push){gw_step_tag(rs->push.step), 0};
    if (buffer && weight > 0) {
        GW_ASSERT(chunk->waiting_count < GW_MAX_WAITING && !gw_linked(&buffer->link));
        buffer->weight = (float)weight;
        gw_list_add(&chunk->waiting, &buffer->link);
        gw_list_add(&engine->pool.reducible, &chunk->reducible);
        chunk->waiting_count++;
    } else if (buffer) {
        gw_buffer_free(engine, buffer);
    }
}

/* Describes the partial sum and the waiting buffers for a kernel. */
gw_sum gw_sum_pending(const gw_chunk *chunk, gw_summand summands[GW_MAX_WAITING])
{
    gw_sum sum = {.count = chunk->elements,
                  .dtype = chunk->waiting_count ? gw_wire_dtype(&chunk->shard->spec)
                                                : chunk->shard->spec.dtype,
                  .partial = chunk->partial ? chunk->partial->span.data : NULL,
                  .summands = summands};
    GW_LIST_EACH (buffer, &chunk->waiting, const gw_recv_buffer, link)
        summands[sum.summand_count++] = (gw_summand){buffer->span.data, buffer->weight};
    GW_ASSERT(sum.summand_count == chunk->waiting_count);
    return sum;
}

static void free_waiting(gw_chunk *chunk)
{
    GW_LIST_EACH (buffer, &chunk->waiting, gw_recv_buffer, link)
        gw_buffer_free(chunk->shard->engine, buffer);
    chunk->waiting_count = 0;
    gw_list_remove(&chunk->reducible);
}

void gw_sum_reduce(gw_chunk *chunk)
{
    gw_summand summands[GW_MAX_WAITING];
    gw_sum sum = gw_sum_pending(chunk, summands);
    if (!chunk->partial)
        chunk->partial = gw_chunk_block(chunk, chunk->elements * (uint32_t)sizeof(float),
                                        chunk->replica.followers != NULL);
    if (chunk->partial)
        chunk->shard->engine->config.kernels->accumulate(&sum, chunk->partial->span.data);
    free_waiting(chunk);
}

void gw_sum_clear(gw_chunk *chunk)
{
    free_waiting(chunk);
    gw_block_retire(&chunk->shard->engine->store, chunk->partial);
    chunk->partial = NULL;
    chunk->trains = false;
    chunk->weight = 0;
}
