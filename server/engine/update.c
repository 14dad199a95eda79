/* Changing one chunk's blocks. */
#include "server/engine/state.h"

#include <string.h>

#include "common/config/rules.h"
#include "common/math/finite.h"
#include "server/engine/overflow.h"
#include "server/engine/table.h"

static gw_sum pending_sum(const gw_chunk *chunk, gw_summand summands[GW_MAX_WAITING])
{
    gw_sum sum = {.count = chunk->elements,
                  .dtype = chunk->waiting_count ? gw_wire_dtype(&chunk->shard->spec)
                                                : chunk->shard->spec.dtype,
                  .partial = chunk->partial ? chunk->partial->span.data : NULL,
                  .summands = summands};
    GW_LIST_EACH (slot, &chunk->waiting, const gw_slot, link)
        summands[sum.summand_count++] = (gw_summand){slot->span.data, slot->weight};
    GW_ASSERT(sum.summand_count == chunk->waiting_count);
    return sum;
}

static void free_waiting(gw_chunk *chunk)
{
    GW_LIST_EACH (slot, &chunk->waiting, gw_slot, link)
        gw_slot_free(chunk->shard->engine, slot);
    chunk->waiting_count = 0;
    gw_list_remove(&chunk->foldable);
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

void gw_chunk_fold(gw_chunk *chunk)
{
    gw_summand summands[GW_MAX_WAITING];
    gw_sum sum = pending_sum(chunk, summands);
    if (!chunk->partial)
        chunk->partial =
            gw_chunk_block(chunk, chunk->elements * (uint32_t)sizeof(float), chunk->copies != NULL);
    if (chunk->partial)
        chunk->shard->engine->config.kernels->accumulate(&sum, chunk->partial->span.data);
    free_waiting(chunk);
}

static uint32_t ranks_counted(const gw_chunk *chunk)
{
    uint32_t count = 0;
    for (uint32_t word = 0; word < chunk->shard->engine->words; word++)
        count += (uint32_t)__builtin_popcountll(chunk->counted[word]);
    return count;
}

void gw_chunk_clear(gw_chunk *chunk)
{
    gw_engine *engine = chunk->shard->engine;
    GW_ASSERT(chunk->counted_count == ranks_counted(chunk));
    free_waiting(chunk);
    gw_list_remove(&chunk->stalled);
    gw_block_retire(&engine->store, chunk->partial);
    chunk->partial = NULL;
    gw_staged_clear(chunk);
    chunk->sealed = chunk->trains = false;
    chunk->weight = 0;
    chunk->counted_count = 0;
    memset(chunk->counted, 0, engine->words * sizeof *chunk->counted);
}

void gw_chunk_mark_valued(gw_chunk *chunk)
{
    chunk->shard->valued_count += !chunk->has_values;
    chunk->has_values = true;
    GW_ASSERT(chunk->shard->valued_count <= chunk->shard->chunk_count);
}

/* Memory to write a plane's next version to. If that is new, the holds keep the old one alive. */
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

/* What closing a step would leave to its holders alone. */
static uint64_t held_bytes(const gw_chunk *chunk)
{
    uint64_t bytes = 0;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        bytes += bytes_if_held(chunk->planes[plane]) + bytes_if_held(chunk->former[plane]);
    return bytes;
}

/* Limits on locked memory and address space show only in trying. The heap keeps what it got. */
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
    uint64_t bytes = engine->snapshot ? held_bytes(chunk) : 0;
    return !bytes || (gw_engine_may_copy(engine, bytes) && heap_has_versions(chunk));
}

bool gw_chunk_has_room(const gw_chunk *chunk)
{
    gw_engine *engine = chunk->shard->engine;
    uint64_t bytes = held_bytes(chunk);
    return gw_store_has_room(&engine->store, bytes) &&
           (!bytes || !engine->snapshot || heap_has_versions(chunk));
}

bool gw_chunk_apply(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    const gw_phases *phases = &shard->phases;
    if (chunk->bucket)
        return gw_chunk_apply_rows(chunk);
    if (!chunk->elements)
        gw_chunk_mark_valued(chunk);
    if (shard->conflicted || (phases->wanted && !phases->applies) ||
        (!chunk->partial && !chunk->waiting_count))
        return !engine->broken && (!chunk->staged.written || gw_chunk_has_room(chunk));
    if (engine->broken || !gw_chunk_has_room(chunk))
        return false;
    if (shard->spec.options.wire && chunk->waiting_count) /* a kernel has one type for both ends */
        gw_chunk_fold(chunk);
    if (engine->broken)
        return false;

    gw_summand summands[GW_MAX_WAITING];
    gw_sum sum = pending_sum(chunk, summands);
    GW_ASSERT(chunk->weight > 0 || !chunk->waiting_count);
    gw_update update = {.options = &shard->options,
                        .step = chunk->step,
                        .updates = chunk->updates,
                        .overflowed = chunk->overflow,
                        .weight = (float)(chunk->weight / (phases->wanted ? phases->scale : 1))};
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

/* Of 16-bit values: the master copy is kept where they have the bits that they had. */
static void merge_master(const gw_chunk *chunk, const uint16_t *fresh, const uint16_t *old,
                         const float *old_master, float *master)
{
    gw_dtype dtype = chunk->shard->spec.dtype;
    for (uint32_t i = 0; i < chunk->elements; i++)
        master[i] = fresh[i] == old[i] ? old_master[i] : gw_element_get(dtype, fresh, i);
}

/* Of fp32 values that trainers pull in 16 bits: one that is written back as pulled is kept. */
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

/* The values and their master copy always change together. */
void gw_chunk_store(gw_chunk *chunk, gw_plane plane, const void *data, bool keeps_master)
{
    const gw_shard *shard = chunk->shard;
    const gw_kernels *kernels = shard->engine->config.kernels;
    bool has_twin = plane <= GW_PLANE_MASTER && chunk->planes[GW_PLANE_MASTER];
    bool merges = keeps_master && plane == GW_PLANE_VALUES && chunk->has_values;
    const void *old = chunk->planes[plane]->span.data; /* is replaced only if it is held */
    const float *old_master = has_twin ? chunk->planes[GW_PLANE_MASTER]->span.data : NULL;
    void *to = writable(chunk, plane);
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
    /* Writing back what was read mends nothing. */
    if (overflow & written &&
        gw_find_nonfinite(dtype, dtype, to, chunk->elements) == chunk->elements)
        overflow &= ~written;
    if (plane == GW_PLANE_MASTER && kernels->narrow(shard->spec.dtype, to, twin, chunk->elements))
        overflow |= 1U << GW_PLANE_VALUES;
    gw_chunk_set_overflow(chunk, overflow);
    if (plane <= GW_PLANE_MASTER)
        gw_chunk_mark_valued(chunk);
    else if (gw_rules[shard->spec.options.rule].first_update_sets_state) /* and would undo this */
        chunk->updates = GW_MAX(chunk->updates, UINT64_C(1));
}
