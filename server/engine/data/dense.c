#include "server/engine/data/dense.h"

#include <string.h>

#include "common/math/finite.h"
#include "server/engine/core/context.h"
#include "server/engine/core/memory.h"
#include "server/engine/core/overflow.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/sum.h"

/* Where to write a plane's next version: in place, unless it is held. NULL if the engine broke. */
static void *writable(gw_chunk *chunk, gw_plane plane)
{
    gw_block *old = chunk->planes[plane];
    if (old->holds)
        gw_store_open_reserve(&chunk->shard->engine->store);
    gw_block *block = old->holds ? gw_chunk_block(chunk, old->bytes, old->published) : old;
    if (block && block != old) {
        gw_block_retire(&chunk->shard->engine->store, old);
        chunk->planes[plane] = block;
    }
    return block ? block->span.data : NULL;
}

static uint32_t bytes_if_held(const gw_block *block)
{
    return block && block->holds ? block->bytes : 0;
}

/* The size of the chunk's held blocks, which a change would have to replace with new ones. */
static uint64_t held_bytes(const gw_chunk *chunk)
{
    uint64_t bytes = 0;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        bytes += bytes_if_held(chunk->planes[plane]) + bytes_if_held(chunk->staging.former[plane]);
    return bytes;
}

/*
 * Whether new blocks can be had for the held planes. Limits on locked memory and address space show
 * only in trying, and the heap keeps what it got for the real allocation.
 */
static bool heap_has_versions(const gw_chunk *chunk)
{
    gw_store *store = &chunk->shard->engine->store;
    gw_block *taken[GW_PLANE_COUNT] = {0};
    gw_error ignored;
    bool enough = true;
    gw_store_open_reserve(store);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT && enough; plane++) {
        const gw_block *old = chunk->planes[plane];
        if (!old || !old->holds)
            continue;
        taken[plane] = gw_block_new(store, old->bytes, old->published, &ignored);
        enough = taken[plane];
    }
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        gw_block_retire(store, taken[plane]);
    return enough;
}

bool gw_chunk_may_copy(const gw_chunk *chunk)
{
    gw_engine *engine = chunk->shard->engine;
    uint64_t bytes = engine->saves.snapshot ? held_bytes(chunk) : 0;
    return !bytes || (gw_engine_may_copy(engine, bytes) && heap_has_versions(chunk));
}

bool gw_chunk_has_room(const gw_chunk *chunk)
{
    gw_engine *engine = chunk->shard->engine;
    uint64_t bytes = held_bytes(chunk);
    return gw_store_has_room(&engine->store, bytes) &&
           (!bytes || !engine->saves.snapshot || heap_has_versions(chunk));
}

bool gw_dense_apply(gw_chunk *chunk, bool aborted, double scale)
{
    gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;

    if (!chunk->elements)
        gw_chunk_mark_valued(chunk);
    if (aborted || (!chunk->partial && !chunk->waiting_count))
        return !engine->broken && (!chunk->staging.changes.written || gw_chunk_has_room(chunk));
    if (engine->broken || !gw_chunk_has_room(chunk))
        return false;
    if (shard->spec.options.wire && chunk->waiting_count) /* a kernel reads and writes one dtype */
        gw_sum_reduce(chunk);
    if (engine->broken)
        return false;

    gw_summand summands[GW_MAX_WAITING];
    gw_sum sum = gw_sum_pending(chunk, summands);
    GW_ASSERT(chunk->weight > 0 || !chunk->waiting_count);
    gw_update update = {.options = &shard->options,
                        .step = chunk->step,
                        .updates = chunk->updates,
                        .overflowed = chunk->overflow,
                        .weight = (float)(chunk->weight / scale)};
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        if (!chunk->planes[plane])
            continue;
        update.in[plane] = chunk->planes[plane]->span.data;
        update.out[plane] = writable(chunk, plane);
        if (!update.out[plane])
            return false;
    }
    uint32_t overflow = engine->config.kernels->update(&sum, &update);
    gw_chunk_set_overflow(chunk, shard->options.nonfinite == GW_NONFINITE_PASS ? 0 : overflow);
    chunk->updates++;
    gw_chunk_mark_valued(chunk);
    return true;
}

/* For 16-bit values: an element written back with the same bits keeps its exact master copy. */
static void merge_master(const gw_chunk *chunk, const uint16_t *fresh, const uint16_t *old,
                         const float *old_master, float *master)
{
    gw_dtype dtype = chunk->shard->spec.dtype;
    for (uint32_t i = 0; i < chunk->elements; i++)
        master[i] = fresh[i] == old[i] ? old_master[i] : gw_element_get(dtype, fresh, i);
}

/* For fp32 values that trainers pull in 16 bits: one written back as it was pulled stays exact. */
static void merge_values(const gw_chunk *chunk, const float *fresh, const float *old, float *values)
{
    gw_dtype wire = gw_wire_dtype(&chunk->shard->spec);
    for (uint32_t i = 0; i < chunk->elements; i++) {
        uint32_t pulled;
        gw_element_set(wire, &pulled, 0, old[i]);
        bool same = gw_float_bits(gw_element_get(wire, &pulled, 0)) == gw_float_bits(fresh[i]);
        values[i] = same ? old[i] : fresh[i];
    }
}

void gw_dense_write(gw_chunk *chunk, gw_plane plane, const void *data, bool keeps_master)
{
    const gw_shard *shard = chunk->shard;
    const gw_kernels *kernels = shard->engine->config.kernels;
    bool has_twin = plane <= GW_PLANE_MASTER && chunk->planes[GW_PLANE_MASTER];
    bool merges = keeps_master && plane == GW_PLANE_VALUES && chunk->has_values;
    /* The old block stays valid, since writable() retires it only if it is held. */
    const void *old = chunk->planes[plane]->span.data;
    const float *old_master = has_twin ? chunk->planes[GW_PLANE_MASTER]->span.data : NULL;
    void *to = writable(chunk, plane);
    /* The values and their master copy change together, and `twin` is the one not named. */
    void *twin = has_twin
                     ? writable(chunk, plane == GW_PLANE_VALUES ? GW_PLANE_MASTER : GW_PLANE_VALUES)
                     : NULL;
    if (!to || (has_twin && !twin))
        return;
    if (merges && has_twin)
        merge_master(chunk, data, old, old_master, twin);
    else if (has_twin && plane == GW_PLANE_VALUES)
        kernels->widen(shard->spec.dtype, data, twin, chunk->elements);
    if (merges && shard->spec.options.wire)
        merge_values(chunk, data, old, to);
    else
        memcpy(to, data, chunk->planes[plane]->bytes);
    uint32_t written = has_twin ? 1U << GW_PLANE_VALUES | 1U << GW_PLANE_MASTER : 1U << plane;
    uint32_t overflow = chunk->overflow;
    gw_dtype dtype = gw_plane_dtype(&shard->spec, plane);
    /* An overflow ends only if what was written is finite. */
    if (overflow & written &&
        gw_find_nonfinite(dtype, dtype, to, chunk->elements) == chunk->elements)
        overflow &= ~written;
    if (plane == GW_PLANE_MASTER && kernels->narrow(shard->spec.dtype, to, twin, chunk->elements))
        overflow |= 1U << GW_PLANE_VALUES;
    gw_chunk_set_overflow(chunk, overflow);
    if (plane <= GW_PLANE_MASTER)
        gw_chunk_mark_valued(chunk);
    else if (gw_rules[shard->spec.options.rule].first_update_sets_state)
        chunk->updates = GW_MAX(chunk->updates, UINT64_C(1)); /* or it would undo this write */
}
