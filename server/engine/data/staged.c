#include "server/engine/data/staged.h"

#include <math.h>
#include <string.h>

#include "server/engine/core/chunk.h"
#include "server/engine/core/context.h"
#include "server/engine/core/overflow.h"
#include "server/engine/core/shard.h"
#include "server/engine/data/dense.h"

/* ---- The mean ---- */

/* The update kernel divides, so that the bits are those that an update would use. */
void gw_staged_read_mean(const gw_chunk *chunk, gw_block *out)
{
    static const gw_options average = {.rule = GW_RULE_AVERAGE};
    const gw_shard *shard = chunk->shard;
    if (!chunk->partial) {
        memset(out->span.data, 0, out->bytes);
        return;
    }
    shard->engine->config.kernels->update(&(gw_sum){.count = chunk->elements,
                                                    .dtype = shard->spec.dtype,
                                                    .partial = chunk->partial->span.data},
                                          &(gw_update){.options = &average,
                                                       .weight = (float)chunk->weight,
                                                       .out[GW_PLANE_VALUES] = out->span.data});
}

void gw_staged_measure(gw_chunk *chunk)
{
    const gw_kernels *kernels = chunk->shard->engine->config.kernels;
    chunk->staging.square = !chunk->partial
                                ? 0
                                : kernels->squares(chunk->partial->span.data, chunk->elements) /
                                      (chunk->weight * chunk->weight);
    if (chunk->staging.changes.spoiled)
        chunk->staging.square = INFINITY;
}

/* Replaces a prepared chunk's mean. `number` counts the step's replacements. */

void gw_staged_replace_mean(gw_chunk *chunk, uint64_t number, const void *data)
{
    gw_shard *shard = chunk->shard;
    if (chunk->elements && (!chunk->partial || chunk->partial->holds)) {
        gw_block_retire(&shard->engine->store, chunk->partial);
        chunk->partial = gw_chunk_block(chunk, chunk->elements * (uint32_t)sizeof(float),
                                        chunk->replica.followers != NULL);
    }
    if (chunk->partial)
        shard->engine->config.kernels->widen(shard->spec.dtype, data, chunk->partial->span.data,
                                             chunk->elements);
    if (!chunk->staging.changes.replaced)
        chunk->staging.changes.square = chunk->staging.square;
    chunk->weight = 1;
    chunk->staging.changes.replaced = number;
    chunk->staging.changes.spoiled = false;
    gw_staged_measure(chunk);
}

bool gw_staged_may_apply(const gw_shard *shard, bool only_if_replaced)
{
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++)
        if (chunk->step == shard->step && (!isfinite(chunk->staging.square) ||
                                           (only_if_replaced && !chunk->staging.changes.replaced)))
            return false;
    return true;
}

/* ---- Planes ---- */

/* The values and their master copy always change together, and so count as one plane. */
static uint32_t leader_of(uint32_t plane)
{
    return plane == GW_PLANE_MASTER ? GW_PLANE_VALUES : plane;
}

bool gw_staged_wants(const gw_chunk *chunk, const gw_write *write)
{
    if (write->plane == GW_PLANE_MEAN)
        return chunk->staging.changes.replaced < write->number;
    uint32_t last = chunk->staging.changes.writers[leader_of(write->plane)];
    return !last || write->writer <= last;
}

/* Makes the plane a fresh copy of what it was before the step. False if the engine broke. */
static bool start_over(gw_chunk *chunk, gw_plane plane)
{
    gw_staged_changes *staged = &chunk->staging.changes;
    uint32_t bit = 1U << plane;
    const gw_block *former = gw_chunk_former(chunk, plane);
    gw_block *copy = gw_chunk_block(chunk, former->bytes, former->published);
    if (!copy)
        return false;
    memcpy(copy->span.data, former->span.data, copy->bytes);
    if (chunk->staging.former[plane]) {
        gw_block_retire(&chunk->shard->engine->store, chunk->planes[plane]);
        gw_chunk_set_overflow(chunk, (chunk->overflow & ~bit) | (staged->overflow & bit));
    } else {
        chunk->staging.former[plane] = chunk->planes[plane];
        staged->overflow = (staged->overflow & ~bit) | (chunk->overflow & bit);
    }
    chunk->planes[plane] = copy;
    return true;
}

static bool begin_staged_write(gw_chunk *chunk, const gw_write *write)
{
    gw_staged_changes *staged = &chunk->staging.changes;
    uint32_t leader = leader_of(write->plane);
    if (!staged->written)
        staged->updates = chunk->updates;
    staged->written = true;
    if (staged->writers[leader] == write->writer)
        return true;
    staged->writers[leader] = write->writer;
    for (gw_plane plane = 0; chunk->has_values && plane < GW_PLANE_COUNT; plane++)
        if (chunk->planes[plane] && leader_of(plane) == leader && !start_over(chunk, plane))
            return false;
    return true;
}

static void forget_former(gw_chunk *chunk, gw_plane plane)
{
    gw_block_retire(&chunk->shard->engine->store, chunk->staging.former[plane]);
    chunk->staging.former[plane] = NULL;
}

/* A write from outside the step belongs in a checkpoint, whatever the step has written. */
static void begin_plain_write(gw_chunk *chunk, const gw_write *write)
{
    if (write->plane == GW_PLANE_UPDATES)
        chunk->staging.changes.updates = write->number;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (leader_of(plane) == leader_of(write->plane))
            forget_former(chunk, plane);
}

bool gw_chunk_write(gw_chunk *chunk, const gw_write *write, const void *data)
{
    GW_ASSERT(write->plane != GW_PLANE_MEAN);
    if (!write->writer)
        begin_plain_write(chunk, write);
    else if (!begin_staged_write(chunk, write))
        return false;
    if (write->plane == GW_PLANE_UPDATES)
        chunk->updates = write->number;
    else
        gw_dense_write(chunk, write->plane, data, write->keeps_master);
    return true;
}

uint64_t gw_chunk_former_updates(const gw_chunk *chunk)
{
    return chunk->staging.changes.written ? chunk->staging.changes.updates : chunk->updates;
}

uint32_t gw_chunk_former_overflow(const gw_chunk *chunk)
{
    uint32_t kept = 0;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        kept |= chunk->staging.former[plane] ? 1U << plane : 0;
    return (chunk->overflow & ~kept) | (chunk->staging.changes.overflow & kept);
}

void gw_staged_clear(gw_chunk *chunk)
{
    if (!chunk->prepared)
        return;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        forget_former(chunk, plane);
    chunk->staging.changes = (gw_staged_changes){0};
    chunk->prepared = false;
}
