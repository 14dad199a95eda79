/* Making and freeing shards. */
#include "server/engine/state.h"

#include <stdlib.h>
#include <string.h>

#include "common/config/options.h"
#include "common/config/rules.h"
#include "server/engine/rounds.h"
#include "server/engine/table.h"

void gw_seat_reset(gw_seat *seat)
{
    const gw_view_trainer *holder = &seat->shard->engine->peers[seat->rank].view;
    bool initial = holder->initial;
    if (initial && holder->presence == GW_LIVE)
        seat->shard->founding = seat->shard->applied;
    gw_clock_cancel(seat);
    gw_store_cancel(seat);
    gw_list_remove(&seat->push.turn.link);
    gw_list_remove(&seat->pull.turn.link);
    gw_batch_free(seat->shard->engine, &seat->batch);
    free(seat->parked);
    *seat = (gw_seat){.shard = seat->shard, .rank = seat->rank, .from = initial ? 0 : GW_NO_STEP};
}

/* Each chunk's counted ranks and marks. */
static size_t words_for_ranks(const gw_engine *engine)
{
    return engine->words + engine->trainers * sizeof(gw_mark) / sizeof(uint64_t);
}

static uint64_t bookkeeping(const gw_engine *engine, uint64_t chunks)
{
    return sizeof(gw_shard) + engine->trainers * sizeof(gw_seat) +
           chunks * (sizeof(gw_chunk) + words_for_ranks(engine) * sizeof(uint64_t));
}

static uint32_t seat_count(const gw_shard *shard)
{
    return shard->shadow ? 0 : shard->engine->trainers;
}

void gw_shard_free(gw_shard *shard)
{
    if (!shard)
        return;
    gw_engine *engine = shard->engine;
    gw_uploads_free(shard);
    gw_async_unequip(shard);
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        gw_chunk_discharge(chunk);
        gw_chunk_clear(chunk);
        gw_chunk_free_bucket(chunk);
        for (size_t plane = 0; plane < GW_PLANE_COUNT; plane++)
            gw_block_retire(&engine->store, chunk->planes[plane]);
    }
    for (uint32_t rank = 0; rank < seat_count(shard) && shard->chunk_count; rank++)
        gw_seat_reset(&shard->seats[rank]);
    if (gw_linked(&shard->in_engine))
        engine->bookkeeping -= bookkeeping(engine, shard->chunk_count);
    gw_table_close(shard);
    gw_list_remove(&shard->in_engine);
    gw_list_remove(&shard->begun);
    gw_list_remove(&shard->dirty.link);
    free((char *)shard->spec.name);
    free(shard->conflict);
    free(shard->chunks);
    free(shard->seats);
    free(shard->awaited);
    free(shard);
}

static bool owns(const gw_engine *engine, const gw_layout *layout, uint64_t chunk, bool shadow)
{
    uint32_t partition = gw_chunk_partition(layout, chunk);
    return shadow ? gw_view_roles(&engine->view, partition, engine->number) != 0
                  : engine->view.owners[partition] == engine->number;
}

static uint64_t count_owned(const gw_engine *engine, const gw_layout *layout, bool shadow)
{
    uint64_t count = 0;
    for (uint64_t chunk = 0; chunk < GW_MIN(layout->chunks, (uint64_t)GW_PARTITIONS); chunk++)
        count += owns(engine, layout, chunk, shadow) ? gw_chunks_alongside(layout, chunk) : 0;
    return count;
}

static uint64_t bytes_for(const gw_spec *spec, const gw_layout *layout, uint64_t chunks)
{
    uint64_t each = 0;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        each += gw_plane_name(spec, plane) ? gw_dtype_size(gw_plane_dtype(spec, plane)) : 0;
    return each * GW_MIN(chunks * layout->chunk_elements, layout->elements);
}

static gw_status fill_chunk(gw_chunk *chunk, gw_error *err)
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

static gw_status fill_shard(gw_shard *shard, uint32_t count, const gw_declaration *create,
                            gw_error *err)
{
    const char *source = create->text;
    gw_engine *engine = shard->engine;
    shard->spec.name = strdup(shard->spec.name);
    shard->chunks = calloc(count, sizeof *shard->chunks);
    shard->seats = calloc(GW_MAX(seat_count(shard), 1U), sizeof *shard->seats);
    shard->awaited = calloc(engine->words + words_for_ranks(engine) * count, sizeof(uint64_t));
    if (!shard->spec.name || !shard->chunks || !shard->seats || !shard->awaited)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");

    if (shard->spec.sparse && gw_table_open(shard, err))
        return err->status;
    for (uint32_t rank = 0; rank < seat_count(shard); rank++) {
        shard->seats[rank] = (gw_seat){.shard = shard, .rank = rank};
        gw_seat_reset(&shard->seats[rank]);
    }
    for (uint64_t index = 0; shard->chunk_count < count; index++) {
        if (!owns(engine, &shard->layout, index, shard->shadow))
            continue;
        uint64_t *ranks =
            shard->awaited + engine->words + words_for_ranks(engine) * shard->chunk_count;
        gw_chunk *chunk = &shard->chunks[shard->chunk_count++];
        *chunk = (gw_chunk){.shard = shard,
                            .index = index,
                            .elements = gw_chunk_length(&shard->layout, index),
                            .step = shard->step,
                            .counted = ranks,
                            .version = source ? GW_AS_CREATED : 0,
                            .marks = (gw_mark *)(void *)(ranks + engine->words)};
        gw_list_init(&chunk->waiting);
        if (shard->table
                ? gw_chunk_open_bucket(chunk, source ? source : "", err)
                : source && (fill_chunk(chunk, err) || (*source && load_chunk(chunk, create, err))))
            return err->status;
    }
    return gw_async_equip(shard, err);
}

gw_status gw_shard_amend(gw_shard *shard, const gw_options *options, gw_error *err)
{
    gw_options_copy(&shard->options, options, gw_options_procedural());
    shard->spec.options.wire = shard->options.wire;
    if (shard->engine->rounds) /* whose pushes do not bring them */
        shard->options.hyper = options->hyper;
    return gw_async_equip(shard, err);
}

gw_status gw_shard_create(gw_engine *engine, const gw_declaration *create, bool shadow,
                          gw_shard **out, gw_error *err)
{
    gw_layout layout = gw_layout_of(&create->spec, gw_chunk_elements(engine->config.settings));
    uint64_t count = count_owned(engine, &layout, shadow),
             bytes = bytes_for(&create->spec, &layout, count);
    if (!count)
        return GW_OK;
    bytes += count * gw_async_bytes(engine, &create->spec.options);
    engine->saving = create->saving;
    if (create->text && gw_engine_admit(engine, bytes, bookkeeping(engine, count), err))
        return err->status;
    gw_shard *shard = count <= UINT32_MAX ? malloc(sizeof *shard) : NULL;
    if (!shard)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *shard = (gw_shard){.engine = engine,
                        .tensor = create->tensor,
                        .spec = create->spec,
                        .layout = layout,
                        .shadow = shadow,
                        .lease = create->lease,
                        .step = engine->rounds && !create->spec.stored ? engine->rounds->open
                                                                       : create->step,
                        .limit = GW_NO_STEP,
                        .applied = create->hyper,
                        .founding = create->hyper,
                        .options = create->spec.options};
    gw_list_init(&shard->readers);
    gw_list_init(&shard->held_back);
    if (fill_shard(shard, (uint32_t)count, create, err)) {
        gw_shard_free(shard);
        if (err->status == GW_ERR_LIMIT && !create->spec.sparse)
            gw_append(err->text, sizeof err->text, " (this engine's share of the tensor needs %s)",
                      gw_size_text(bytes).text);
        return err->status;
    }
    *out = shard;
    gw_list_add(shadow ? &engine->shadows : &engine->shards, &shard->in_engine);
    engine->bookkeeping += bookkeeping(engine, count);
    bool reserves = create->saving && !shadow && !create->spec.stored; /* for its steps */
    for (uint32_t i = 0; reserves && i < shard->chunk_count; i++)
        for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
            if (shard->chunks[i].planes[plane])
                gw_store_reserve(&engine->store, shard->chunks[i].planes[plane]);
    return GW_OK;
}
