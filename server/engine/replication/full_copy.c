#include "server/engine/replication/full_copy.h"

#include <string.h>

#include "server/engine/core/context.h"
#include "server/engine/core/mode.h"
#include "server/engine/core/overflow.h"
#include "server/engine/core/shard.h"
#include "server/engine/data/update.h"
#include "server/engine/replication/bucket_copy.h"

typedef struct contents {
    uint64_t step, updates, barriers;
    bool has_values, prepared, trains;
    uint32_t overflow;
    double weight;
    gw_staged_changes staged;
    gw_hyper applied, initial_hyper;
} contents;

/* ---- Shared with changes ---- */

void gw_code_last_pushes(gw_codec *c, gw_chunk *chunk)
{
    uint32_t trainers = chunk->shard->engine->trainers;
    gw_code_raw(c, chunk->last_pushes, trainers * sizeof *chunk->last_pushes);
}

void gw_code_staged_changes(gw_codec *c, gw_staged_changes *staged)
{
    GW_CODE(c, staged->replaced);
    GW_CODE(c, staged->square);
    gw_code_bool(c, &staged->spoiled);
    gw_code_bool(c, &staged->written);
    for (size_t i = 0; i < GW_LENGTH(staged->writers); i++)
        GW_CODE(c, staged->writers[i]);
    GW_CODE(c, staged->updates);
    GW_CODE(c, staged->overflow);
}

bool gw_backup_keep_sum(gw_chunk *chunk, gw_block **block)
{
    if (chunk->partial || (!chunk->bucket && (*block)->bytes != chunk->elements * sizeof(float)))
        return false;
    chunk->partial = *block;
    *block = NULL;
    return true;
}

void gw_backup_note_step(const gw_chunk *chunk, const gw_hyper *applied)
{
    gw_shard *backup = chunk->shard;
    if (chunk->step < backup->step)
        return;
    backup->step = chunk->step;
    if (applied) {
        backup->applied = *applied;
        backup->applied_at = backup->step;
    }
}

/* ---- Full copies ---- */

static contents contents_of(const gw_chunk *chunk)
{
    return (contents){.step = chunk->step,
                      .updates = chunk->updates,
                      .barriers = chunk->barriers,
                      .has_values = chunk->has_values,
                      .prepared = chunk->prepared,
                      .trains = chunk->prepared && chunk->trains,
                      .staged = chunk->prepared ? chunk->staging.changes : (gw_staged_changes){0},
                      .overflow = chunk->overflow,
                      .weight = chunk->prepared ? chunk->weight : 0,
                      .applied = chunk->shard->mode->last_hyper(chunk),
                      .initial_hyper = chunk->shard->initial_hyper};
}

static void code_contents(gw_codec *c, contents *of)
{
    GW_CODE(c, of->step);
    GW_CODE(c, of->updates);
    GW_CODE(c, of->barriers);
    gw_code_bool(c, &of->has_values);
    gw_code_bool(c, &of->prepared);
    gw_code_bool(c, &of->trains);
    gw_code_staged_changes(c, &of->staged);
    GW_CODE(c, of->overflow);
    GW_CODE(c, of->weight);
    gw_code_hyper(c, &of->applied);
    gw_code_hyper(c, &of->initial_hyper);
}

/*
 * Codes the last-push records, and under mode=async the `applied` counts. A restored tensor's first
 * declaration may change its mode, and the owner and the follower hear of that at different times.
 * Nobody has pushed by then, so counts that only one of them keeps are zeros.
 */
static void code_ranks(gw_codec *c, gw_chunk *chunk)
{
    bool async = chunk->applied;
    uint64_t unused = 0;
    gw_code_last_pushes(c, chunk);
    gw_code_bool(c, &async);
    for (uint32_t rank = 0; async && rank < chunk->shard->engine->trainers; rank++)
        gw_code_raw(c, chunk->applied ? &chunk->applied[rank] : &unused, sizeof unused);
}

static void empty(gw_chunk *chunk)
{
    gw_chunk_clear(chunk);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        gw_block_retire(&chunk->shard->engine->store, chunk->planes[plane]);
        chunk->planes[plane] = NULL;
    }
    chunk->shard->valued_count -= chunk->has_values;
    chunk->has_values = false;
    chunk->replica.version = 0;
}

static void set_contents(gw_chunk *chunk, const contents *of)
{
    chunk->step = of->step;
    chunk->updates = of->updates;
    chunk->barriers = of->barriers;
    chunk->prepared = of->prepared;
    chunk->trains = of->trains;
    chunk->staging.changes = of->staged;
    chunk->weight = of->weight;
    gw_chunk_set_overflow(chunk, of->overflow);
    if (of->has_values)
        gw_chunk_mark_valued(chunk);
    chunk->shard->initial_hyper = of->initial_hyper;
    gw_backup_note_step(chunk, &of->applied);
}

void gw_full_copy_pack(gw_chunk *chunk, gw_codec *head, gw_buf *blocks)
{
    contents of = contents_of(chunk);
    code_contents(head, &of);
    code_ranks(head, chunk);
    if (chunk->bucket)
        gw_chunk_pack_bucket(chunk, head, blocks);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        bool has_former = chunk->staging.former[plane];
        if (!chunk->planes[plane])
            continue;
        gw_code_bool(head, &has_former);
        gw_buf_add(blocks, &chunk->planes[plane], sizeof(gw_block *));
        if (has_former)
            gw_buf_add(blocks, &chunk->staging.former[plane], sizeof(gw_block *));
    }
    if (chunk->prepared && chunk->partial)
        gw_buf_add(blocks, &chunk->partial, sizeof(gw_block *));
}

static bool unpack_planes(gw_chunk *chunk, gw_codec *head, gw_block **blocks, gw_block **end)
{
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        gw_block **places[] = {&chunk->planes[plane], &chunk->staging.former[plane]};
        bool has_former = false;
        if (!gw_plane_name(&chunk->shard->spec, plane))
            continue;
        gw_code_bool(head, &has_former);
        if (head->failed || (has_former && !chunk->prepared))
            return false;
        for (size_t i = 0; i <= has_former; i++) {
            if (blocks == end || (*blocks)->bytes != gw_plane_bytes(chunk, plane))
                return false;
            *places[i] = *blocks;
            *blocks++ = NULL;
        }
    }
    return blocks == end || (chunk->prepared && gw_backup_keep_sum(chunk, blocks));
}

bool gw_full_copy_unpack(gw_chunk *chunk, gw_codec *head, gw_block **blocks, size_t count)
{
    contents of;
    empty(chunk);
    code_contents(head, &of);
    code_ranks(head, chunk);
    set_contents(chunk, &of);
    return !head->failed && (chunk->bucket ? gw_chunk_unpack_bucket(chunk, head, blocks, count)
                                           : unpack_planes(chunk, head, blocks, blocks + count));
}

void gw_chunk_inherit(gw_chunk *chunk, gw_chunk *from)
{
    uint32_t trainers = chunk->shard->engine->trainers;
    contents of = contents_of(from);
    set_contents(chunk, &of);
    chunk->replica.version = from->replica.version;
    memcpy(chunk->last_pushes, from->last_pushes, trainers * sizeof *chunk->last_pushes);
    if (chunk->applied)
        memcpy(chunk->applied, from->applied, trainers * sizeof(uint64_t));
    if (chunk->bucket)
        gw_chunk_inherit_bucket(chunk, from);
    memcpy(chunk->planes, from->planes, sizeof chunk->planes);
    memset(from->planes, 0, sizeof from->planes);
    memcpy(chunk->staging.former, from->staging.former, sizeof chunk->staging.former);
    memset(from->staging.former, 0, sizeof from->staging.former);
    if (from->prepared) {
        chunk->partial = from->partial;
        from->partial = NULL;
    }
}
