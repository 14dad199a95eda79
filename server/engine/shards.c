#include "server/engine/shards.h"

#include <stdlib.h>
#include <string.h>

#include "server/engine/core/context.h"
#include "server/engine/core/memory.h"
#include "server/engine/core/rank.h"
#include "server/engine/core/shard.h"
#include "server/engine/data/batch.h"
#include "server/engine/data/table.h"
#include "server/engine/data/update.h"
#include "server/engine/modes/async/async.h"
#include "server/engine/modes/async/clocks.h"
#include "server/engine/modes/rounds/round.h"
#include "server/engine/modes/sync/recovery.h"
#include "server/engine/modes/sync/step.h"
#include "server/engine/modes/sync/sync.h"
#include "server/engine/replication/proposals.h"
#include "server/engine/requests/stores.h"

void gw_rank_state_reset(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    const gw_view_trainer *holder = &shard->engine->peers[rs->rank].view;
    if (holder->initial && holder->presence == GW_LIVE)
        shard->initial_hyper = shard->applied;
    gw_clock_reset(rs);
    gw_sync_reset_rank(rs);
    gw_store_cancel(rs);
    gw_list_remove(&rs->push.entry.link);
    gw_list_remove(&rs->pull.entry.link);
    gw_batch_free(shard->engine, &rs->batch);
    free(rs->hyper);
    *rs = (gw_rank_state){.shard = shard, .rank = rs->rank, .sync = rs->sync, .clock = rs->clock};
}

/* The bytes that a shard takes besides its blocks. */
static uint64_t bookkeeping(const gw_engine *engine, uint64_t chunks)
{
    return sizeof(gw_shard) + engine->trainers * sizeof(gw_rank_state) +
           chunks * (sizeof(gw_chunk) + engine->trainers * sizeof(gw_last_push)) +
           gw_sync_bytes(engine, chunks) + gw_async_shard_bytes(engine);
}

static uint32_t rank_count(const gw_shard *shard)
{
    return shard->backup ? 0 : shard->engine->trainers;
}

static void free_contents(gw_chunk *chunk)
{
    gw_replica_detach(chunk);
    gw_chunk_clear(chunk);
    gw_chunk_free_bucket(chunk);
    for (size_t plane = 0; plane < GW_PLANE_COUNT; plane++)
        gw_block_retire(&chunk->shard->engine->store, chunk->planes[plane]);
}

void gw_shard_free(gw_shard *shard)
{
    if (!shard)
        return;
    gw_engine *engine = shard->engine;
    gw_uploads_free(shard);
    for (uint32_t i = 0; i < shard->chunk_count; i++)
        free_contents(&shard->chunks[i]);
    for (uint32_t rank = 0; shard->mode && rank < rank_count(shard); rank++)
        gw_rank_state_reset(&shard->ranks[rank]);
    if (gw_linked(&shard->in_engine))
        engine->memory.bookkeeping -= bookkeeping(engine, shard->chunk_count);
    gw_batches_clear(shard);
    gw_table_close(shard);
    gw_async_detach(shard);
    gw_sync_detach(shard);
    gw_list_remove(&shard->in_engine);
    gw_list_remove(&shard->dirty.link);
    gw_list_remove(&shard->stepped);
    free((char *)shard->spec.name);
    free(shard->chunks);
    free(shard->last_pushes);
    free(shard->ranks);
    free(shard);
}

/* ---- Contents ---- */

static gw_status allocate_planes(gw_chunk *chunk, gw_error *err)
{
    const gw_spec *spec = &chunk->shard->spec;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        if (!gw_plane_name(spec, plane))
            continue;
        gw_block *block = gw_block_new(&chunk->shard->engine->store, gw_plane_bytes(chunk, plane),
                                       plane == GW_PLANE_VALUES, err);
        if (!block)
            return err->status;
        chunk->planes[plane] = block;
        float start = gw_state_start(&spec->options, plane);
        float *state = block->span.data;
        for (uint32_t i = 0; plane >= GW_PLANE_STATE0 && i < chunk->elements; i++)
            state[i] = start;
    }
    return GW_OK;
}

/* A plain model has only values; the master copy then comes from those. */
static gw_status load_chunk(gw_chunk *chunk, const gw_declaration *create, gw_error *err)
{
    const gw_shard *shard = chunk->shard;
    const gw_engine_config *config = &shard->engine->config;
    gw_spec in_file = shard->spec;
    if (create->restored_as && *create->restored_as)
        in_file.name = create->restored_as;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        if (!chunk->planes[plane])
            continue;
        void *data = chunk->planes[plane]->span.data;
        gw_status status = config->host->read(config->host, create->text, &in_file, plane,
                                              gw_chunk_first(&shard->layout, chunk->index),
                                              chunk->elements, data, &chunk->updates, err);
        if (status == GW_ERR_NO_VALUES && plane == GW_PLANE_MASTER)
            config->kernels->widen(shard->spec.dtype, chunk->planes[GW_PLANE_VALUES]->span.data,
                                   data, chunk->elements);
        else if (status && (status != GW_ERR_NO_VALUES || plane == GW_PLANE_VALUES))
            return status;
    }
    gw_chunk_mark_valued(chunk);
    return GW_OK;
}

/* With no `text` in the declaration, the chunks get their contents later, from another shard. */
static gw_status fill_chunk(gw_chunk *chunk, const gw_declaration *create, gw_error *err)
{
    const char *source = create->text;
    chunk->replica.version = source ? GW_AS_CREATED : 0;
    if (chunk->shard->table)
        return gw_chunk_open_bucket(chunk, source ? source : "", err);
    if (source && (allocate_planes(chunk, err) || (*source && load_chunk(chunk, create, err))))
        return err->status;
    return GW_OK;
}

/* ---- Making a shard ---- */

static bool belongs_here(const gw_engine *engine, const gw_layout *layout, uint64_t chunk,
                         bool backup)
{
    uint32_t partition = gw_chunk_partition(layout, chunk);
    return backup ? gw_view_roles(&engine->view, partition, engine->number) != 0
                  : engine->view.owners[partition] == engine->number;
}

static uint64_t count_chunks(const gw_engine *engine, const gw_layout *layout, bool backup)
{
    uint64_t count = 0;
    for (uint64_t chunk = 0; chunk < GW_MIN(layout->chunks, (uint64_t)GW_PARTITIONS); chunk++)
        count +=
            belongs_here(engine, layout, chunk, backup) ? gw_chunks_alongside(layout, chunk) : 0;
    return count;
}

static uint64_t bytes_for(const gw_spec *spec, const gw_layout *layout, uint64_t chunks)
{
    uint64_t each = 0;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        each += gw_plane_name(spec, plane) ? gw_dtype_size(gw_plane_dtype(spec, plane)) : 0;
    return each * GW_MIN(chunks * layout->chunk_elements, layout->elements);
}

/* Allocates the ranks and `count` empty chunks. Returns false if memory ran out. */
static bool lay_out(gw_shard *shard, uint32_t count)
{
    const gw_engine *engine = shard->engine;
    shard->spec.name = strdup(shard->spec.name);
    shard->chunks = calloc(count, sizeof *shard->chunks);
    shard->last_pushes = calloc(count, engine->trainers * sizeof *shard->last_pushes);
    shard->ranks = calloc(GW_MAX(rank_count(shard), 1U), sizeof *shard->ranks);
    if (!shard->spec.name || !shard->chunks || !shard->last_pushes || !shard->ranks)
        return false;
    for (uint32_t rank = 0; rank < rank_count(shard); rank++)
        shard->ranks[rank] = (gw_rank_state){.shard = shard, .rank = rank};
    for (uint64_t index = 0; shard->chunk_count < count; index++) {
        if (!belongs_here(engine, &shard->layout, index, shard->backup))
            continue;
        size_t position = shard->chunk_count++;
        shard->chunks[position] =
            (gw_chunk){.shard = shard,
                       .index = index,
                       .elements = gw_chunk_length(&shard->layout, index),
                       .step = shard->step,
                       .last_pushes = shard->last_pushes + position * engine->trainers};
        gw_list_init(&shard->chunks[position].waiting);
    }
    return gw_sync_attach(shard) && gw_async_attach(shard);
}

static const gw_mode_ops *mode_of(const gw_shard *shard)
{
    return gw_shard_async(shard) ? &gw_async_ops : &gw_sync_ops;
}

static gw_status fill_shard(gw_shard *shard, uint32_t count, const gw_declaration *create,
                            gw_error *err)
{
    if (!lay_out(shard, count))
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    shard->mode = mode_of(shard);
    for (uint32_t rank = 0; rank < rank_count(shard); rank++)
        gw_rank_state_reset(&shard->ranks[rank]);
    if (shard->spec.sparse && gw_table_open(shard, err))
        return err->status;
    for (uint32_t i = 0; i < count; i++)
        if (fill_chunk(&shard->chunks[i], create, err))
            return err->status;
    return gw_async_equip(shard, err);
}

/* Has the store keep memory ready for the first update after a snapshot. */
static void reserve_copies(const gw_shard *shard)
{
    for (uint32_t i = 0; i < shard->chunk_count; i++)
        for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
            if (shard->chunks[i].planes[plane])
                gw_store_reserve(&shard->engine->store, shard->chunks[i].planes[plane]);
}

gw_status gw_shard_create(gw_engine *engine, const gw_declaration *create, bool backup,
                          gw_shard **out, gw_error *err)
{
    gw_layout layout = gw_layout_of(&create->spec, gw_chunk_elements(engine->config.settings));
    uint64_t count = count_chunks(engine, &layout, backup),
             bytes = bytes_for(&create->spec, &layout, count);
    if (!count)
        return GW_OK;
    bytes += count * gw_async_chunk_bytes(engine, &create->spec.options);
    engine->memory.saving = create->saving;
    if (create->text && gw_engine_admit(engine, bytes, bookkeeping(engine, count), err))
        return err->status;
    gw_shard *shard = count <= UINT32_MAX ? malloc(sizeof *shard) : NULL;
    if (!shard)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *shard = (gw_shard){.engine = engine,
                        .tensor = create->tensor,
                        .spec = create->spec,
                        .layout = layout,
                        .backup = backup,
                        .writes.lease = create->lease,
                        .step = engine->rounds && !create->spec.stored ? engine->rounds->open
                                                                       : create->step,
                        .snapshot.limit = GW_NO_STEP,
                        .applied = create->hyper,
                        .initial_hyper = create->hyper,
                        .options = create->spec.options};
    gw_list_init(&shard->readers);

    if (fill_shard(shard, (uint32_t)count, create, err)) {
        gw_shard_free(shard);
        if (err->status == GW_ERR_LIMIT && !create->spec.sparse)
            gw_append(err->text, sizeof err->text, " (this engine's share of the tensor needs %s)",
                      gw_size_text(bytes).text);
        return err->status;
    }
    *out = shard;
    gw_list_add(backup ? &engine->backups : &engine->shards, &shard->in_engine);
    engine->memory.bookkeeping += bookkeeping(engine, count);
    if (create->saving && !backup && !create->spec.stored)
        reserve_copies(shard);
    return GW_OK;
}

gw_status gw_shard_amend(gw_shard *shard, const gw_options *options, gw_error *err)
{
    gw_options_copy(&shard->options, options, gw_options_procedural());
    shard->spec.options.wire = shard->options.wire;
    if (shard->engine->rounds) /* uploads do not bring hyperparameters */
        shard->options.hyper = options->hyper;
    shard->mode = mode_of(shard);
    return gw_async_equip(shard, err);
}

void gw_shard_recover(gw_shard *shard)
{
    if (gw_shard_async(shard))
        gw_async_recover(shard);
    else
        gw_sync_recover(shard);
    gw_shard_report_step(shard);
}
