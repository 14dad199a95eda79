#include "server/engine/replication/proposals.h"

#include <stdlib.h>
#include <string.h>

#include "server/engine/core/context.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/tensors.h"
#include "server/engine/replication/followers.h"

enum { CHANGE_BITS = 40 }; /* of a version; the epoch has the rest */

/* ---- Heads ---- */

void gw_code_version_head(gw_codec *c, gw_version_head *head)
{
    GW_CODE(c, head->tensor);
    GW_CODE(c, head->serial);
    GW_CODE(c, head->index);
    GW_CODE(c, head->base);
    GW_CODE(c, head->version);
}

gw_version_head gw_version_head_of(const gw_chunk *chunk, uint64_t base, uint64_t version)
{
    const gw_shard *shard = chunk->shard;
    uint32_t serial = (uint32_t)gw_tensor_state_find(shard->engine, shard->tensor)->declared->id;
    return (gw_version_head){shard->tensor, serial, chunk->index, base, version};
}

gw_shard *gw_shard_meant(const gw_engine *engine, const gw_version_head *head, bool backup)
{
    const gw_tensor_state *state = gw_tensor_state_find(engine, head->tensor);
    return state && state->declared->id == head->serial ? state->shards[backup] : NULL;
}

gw_codec gw_draft_begin(const gw_chunk *chunk, uint64_t base, uint64_t version)
{
    gw_buf *draft = &chunk->shard->engine->replication->draft;
    gw_codec codec = gw_writer(draft);
    gw_version_head head = gw_version_head_of(chunk, base, version);
    draft->size = 0;
    gw_code_version_head(&codec, &head);
    return codec;
}

gw_block *gw_draft_to_block(gw_engine *engine)
{
    if (engine->replication->draft.failed)
        gw_engine_out_of_memory(engine);
    gw_block *block = gw_engine_block(engine, (uint32_t)engine->replication->draft.size, true);
    if (block)
        memcpy(block->span.data, engine->replication->draft.data, block->bytes);
    return block;
}

/* ---- Followers ---- */

bool gw_replica_attach(gw_chunk *chunk, uint64_t followers_have)
{
    gw_engine *engine = chunk->shard->engine;
    const gw_view_follower *followers = engine->view.followers[gw_partition_of(chunk)];
    if (!followers->roles)
        return true;
    chunk->replica.followers = calloc(GW_MAX_FOLLOWERS, sizeof *chunk->replica.followers);
    for (size_t i = 0; chunk->replica.followers && i < GW_MAX_FOLLOWERS && followers[i].roles;
         i++) {
        chunk->replica.followers[i] =
            (gw_follower){.chunk = chunk,
                          .backlog = engine->replication->backlogs[followers[i].engine],
                          .has = followers_have,
                          .in_sync = followers[i].roles & GW_SYNCED};
        gw_follower_attach(&chunk->replica.followers[i]);
    }
    return chunk->replica.followers;
}

static gw_follower *followers_end(const gw_chunk *chunk)
{
    return chunk->replica.followers
               ? chunk->replica.followers + (chunk->replica.followers[1].backlog ? 2 : 1)
               : NULL;
}

void gw_proposal_forget(gw_chunk *chunk, gw_proposal *proposal)
{
    gw_store *store = &chunk->shard->engine->store;
    gw_block_retire(store, proposal->blocks[0]);
    gw_block_retire(store, proposal->kind == GW_CHANGE_WRITE ? proposal->blocks[1] : NULL);
    gw_block_release(store, &proposal->blocks[1]);
    *proposal = (gw_proposal){0};
}

void gw_replica_detach(gw_chunk *chunk)
{
    for (gw_follower *follower = chunk->replica.followers; follower != followers_end(chunk);
         follower++)
        gw_follower_detach(follower);
    gw_proposal_forget(chunk, &chunk->replica.proposal);
    gw_proposal_forget(chunk, &chunk->replica.direct);
    gw_list_remove(&chunk->answered);
    free(chunk->replica.followers);
    chunk->replica.followers = NULL;
}

void gw_replica_review(gw_chunk *chunk)
{
    for (gw_follower *follower = chunk->replica.followers; follower != followers_end(chunk);
         follower++)
        gw_follower_review(follower);
}

/* ---- Versions ---- */

/* A chunk has one owner in an epoch, so no two of its states get the same version. */
static uint64_t next_version(gw_engine *engine)
{
    return engine->view.epoch << CHANGE_BITS |
           ++engine->replication->changes % (UINT64_C(1) << CHANGE_BITS);
}

void gw_replica_renumber(gw_chunk *chunk)
{
    gw_proposal_forget(chunk, &chunk->replica.direct);
    chunk->replica.version = next_version(chunk->shard->engine);
}

gw_codec gw_proposal_begin(gw_chunk *chunk, gw_proposal *proposal, gw_change_kind kind)
{
    gw_proposal_forget(chunk, proposal);
    *proposal = (gw_proposal){.base = chunk->replica.version,
                              .version = next_version(chunk->shard->engine),
                              .kind = kind};
    return gw_draft_begin(chunk, proposal->base, proposal->version);
}

void gw_proposal_finish(gw_chunk *chunk, gw_proposal *proposal, gw_block *body)
{
    proposal->blocks[0] = gw_draft_to_block(chunk->shard->engine);
    proposal->blocks[1] = gw_block_hold(body);
}

static bool all_have(const gw_chunk *chunk, uint64_t version, uint64_t or_version)
{
    for (const gw_follower *follower = chunk->replica.followers; follower != followers_end(chunk);
         follower++)
        if (follower->attached &&
            (follower->in_flight || (follower->has != version && follower->has != or_version)))
            return false;
    return true;
}

bool gw_replica_agreed(const gw_chunk *chunk)
{
    uint64_t proposed = chunk->replica.proposal.version;
    return !chunk->shard->engine->broken && all_have(chunk, proposed, proposed);
}

bool gw_replica_safe(const gw_chunk *chunk)
{
    uint64_t proposed = chunk->replica.proposal.version;
    return all_have(chunk, chunk->replica.version, proposed ? proposed : chunk->replica.version);
}

bool gw_shard_safe(const gw_shard *shard, uint32_t *checked)
{
    while (*checked < shard->chunk_count && gw_replica_safe(&shard->chunks[*checked]))
        ++*checked;
    return *checked == shard->chunk_count;
}

void gw_replica_commit(gw_chunk *chunk)
{
    if (!chunk->replica.proposal.version)
        return;
    GW_ASSERT(chunk->replica.proposal.base == chunk->replica.version &&
              chunk->replica.proposal.version > chunk->replica.version);
    chunk->replica.version = chunk->replica.proposal.version;
    gw_proposal_forget(chunk, &chunk->replica.proposal);
    gw_proposal_forget(chunk, &chunk->replica.direct);
    gw_replica_review(chunk);
}
