/* A chunk's versions, and the proposals that lead from one to the next. */
#include "server/engine/state.h"

#include <stdlib.h>

enum { CHANGE_BITS = 40 }; /* of a version; the epoch has the rest */

void gw_code_version_head(gw_codec *c, gw_version_head *head)
{
    GW_CODE(c, head->tensor);
    GW_CODE(c, head->serial);
    GW_CODE(c, head->index);
    GW_CODE(c, head->base);
    GW_CODE(c, head->version);
}

bool gw_chunk_enlist(gw_chunk *chunk, uint64_t followers_have)
{
    gw_engine *engine = chunk->shard->engine;
    const gw_view_follower *followers = engine->view.followers[gw_partition_of(chunk)];
    if (!followers->roles)
        return true;
    chunk->copies = calloc(GW_MAX_FOLLOWERS, sizeof *chunk->copies);
    for (size_t i = 0; chunk->copies && i < GW_MAX_FOLLOWERS && followers[i].roles; i++) {
        chunk->copies[i] = (gw_copy){.chunk = chunk,
                                     .feed = engine->feeds[followers[i].engine],
                                     .has = followers_have,
                                     .trusted = followers[i].roles & GW_SYNCED};
        gw_copy_enlist(&chunk->copies[i]);
    }
    return chunk->copies;
}

static gw_copy *copies_end(const gw_chunk *chunk)
{
    return chunk->copies ? chunk->copies + (chunk->copies[1].feed ? 2 : 1) : NULL;
}

void gw_chunk_forget(gw_chunk *chunk, gw_proposal *proposal)
{
    gw_store *store = &chunk->shard->engine->store;
    gw_block_retire(store, proposal->blocks[0]);
    gw_block_retire(store, proposal->kind == GW_CHANGE_WRITE ? proposal->blocks[1] : NULL);
    gw_block_release(store, &proposal->blocks[1]);
    *proposal = (gw_proposal){0};
}

void gw_chunk_discharge(gw_chunk *chunk)
{
    for (gw_copy *copy = chunk->copies; copy != copies_end(chunk); copy++)
        gw_copy_discharge(copy);
    gw_chunk_forget(chunk, &chunk->proposal);
    gw_chunk_forget(chunk, &chunk->news);
    free(chunk->copies);
    chunk->copies = NULL;
}

/* A chunk has one owner in an epoch, so no two of its states get the same version. */
static uint64_t next_version(gw_engine *engine)
{
    return engine->view.epoch << CHANGE_BITS | ++engine->changes % (UINT64_C(1) << CHANGE_BITS);
}

void gw_chunk_review(gw_chunk *chunk)
{
    for (gw_copy *copy = chunk->copies; copy != copies_end(chunk); copy++)
        gw_copy_review(copy);
}

void gw_chunk_renumber(gw_chunk *chunk)
{
    gw_chunk_forget(chunk, &chunk->news);
    chunk->version = next_version(chunk->shard->engine);
}

gw_codec gw_chunk_draft(gw_chunk *chunk, gw_proposal *draft, gw_change_kind kind)
{
    gw_engine *engine = chunk->shard->engine;
    gw_codec codec = gw_writer(&engine->draft);
    gw_chunk_forget(chunk, draft);
    engine->draft.size = 0;
    *draft = (gw_proposal){.base = chunk->version, .version = next_version(engine), .kind = kind};
    gw_version_head about = gw_version_head_of(chunk, draft->base, draft->version);
    gw_code_version_head(&codec, &about);
    return codec;
}

void gw_chunk_issue(gw_chunk *chunk, gw_proposal *draft, gw_block *body)
{
    draft->blocks[0] = gw_engine_take_draft(chunk->shard->engine);
    draft->blocks[1] = gw_block_hold(body);
}

static bool all_have(const gw_chunk *chunk, uint64_t version, uint64_t or_version)
{
    for (const gw_copy *copy = chunk->copies; copy != copies_end(chunk); copy++)
        if (copy->attached && (copy->moving || (copy->has != version && copy->has != or_version)))
            return false;
    return true;
}

bool gw_chunk_agreed(const gw_chunk *chunk)
{
    uint64_t proposed = chunk->proposal.version;
    return !chunk->shard->engine->broken && all_have(chunk, proposed, proposed);
}

bool gw_chunk_safe(const gw_chunk *chunk)
{
    uint64_t proposed = chunk->proposal.version;
    return all_have(chunk, chunk->version, proposed ? proposed : chunk->version);
}

bool gw_shard_safe(const gw_shard *shard, uint32_t *checked)
{
    while (*checked < shard->chunk_count && gw_chunk_safe(&shard->chunks[*checked]))
        ++*checked;
    return *checked == shard->chunk_count;
}

void gw_chunk_commit(gw_chunk *chunk)
{
    if (!chunk->proposal.version)
        return;
    GW_ASSERT(chunk->proposal.base == chunk->version && chunk->proposal.version > chunk->version);
    chunk->version = chunk->proposal.version;
    gw_chunk_forget(chunk, &chunk->proposal);
    gw_chunk_forget(chunk, &chunk->news);
    gw_chunk_review(chunk);
}
