#include "server/engine/modes/sync/step.h"

#include <stdlib.h>

#include "server/engine/core/context.h"
#include "server/engine/core/rank.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/work.h"
#include "server/engine/modes/push.h"

uint64_t gw_sync_bytes(const gw_engine *engine, uint64_t chunks)
{
    return sizeof(gw_sync_shard) + engine->trainers * sizeof(gw_sync_rank) +
           chunks * (sizeof(gw_sync_chunk) + engine->words * sizeof(uint64_t));
}

bool gw_sync_attach(gw_shard *shard)
{
    const gw_engine *engine = shard->engine;
    gw_sync_shard *sync = shard->sync = calloc(1, sizeof *sync);
    if (!sync)
        return false;
    sync->shard = shard;
    sync->ranks = calloc(engine->trainers, sizeof *sync->ranks);
    sync->chunks = calloc(shard->chunk_count, sizeof *sync->chunks);
    sync->awaited = calloc((size_t)shard->chunk_count + 1, engine->words * sizeof(uint64_t));
    if (!sync->ranks || !sync->chunks || !sync->awaited)
        return false;
    for (uint32_t rank = 0; !shard->backup && rank < engine->trainers; rank++)
        shard->ranks[rank].sync = &sync->ranks[rank];
    for (size_t i = 0; i < shard->chunk_count; i++) {
        sync->chunks[i].counted = sync->awaited + (i + 1) * engine->words;
        shard->chunks[i].sync = &sync->chunks[i];
    }
    return true;
}

void gw_sync_detach(gw_shard *shard)
{
    gw_sync_shard *sync = shard->sync;
    if (!sync)
        return;
    gw_list_remove(&sync->begun);
    free(sync->conflict);
    free(sync->ranks);
    free(sync->chunks);
    free(sync->awaited);
    free(sync);
}

void gw_sync_reset_rank(gw_rank_state *rs)
{
    bool initial = rs->shard->engine->peers[rs->rank].view.initial;
    *rs->sync = (gw_sync_rank){.from = initial ? 0 : GW_NO_STEP};
}

/*
 * A trainer that has entered a barrier which the pushers have not left behind is blocked in it, so
 * the step cannot wait for that trainer.
 */
static bool awaited(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    const gw_peer *peer = &shard->engine->peers[rs->rank];
    return rs->push.state == GW_PUSH_ADMITTED ||
           (peer->view.presence == GW_LIVE && rs->sync->from <= shard->step &&
            peer->entered <= shard->barriers);
}

void gw_step_begin(gw_shard *shard, uint64_t barriers)
{
    if (gw_step_has_begun(shard))
        return;
    gw_list_add(&shard->engine->sync->begun, &shard->sync->begun);
    shard->sync->since = *shard->engine->config.now;
    shard->barriers = barriers;
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++)
        gw_bit_set(shard->sync->awaited, rank, awaited(&shard->ranks[rank]));
}

void gw_step_review_rank(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    if (!gw_step_has_begun(shard))
        return;
    bool before = gw_bit(shard->sync->awaited, rs->rank), now = awaited(rs);
    gw_bit_set(shard->sync->awaited, rs->rank, now);
    /* A prepared step waits for decisions, and after a new epoch for its pushes to come again. */
    if ((before && !now) || gw_push_is_undecided(rs) ||
        (shard->sync->phases.wanted && shard->sync->phases.prepared_count == shard->chunk_count))
        gw_shard_mark_dirty(shard);
}

uint32_t gw_chunk_first_missing(const gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    for (uint32_t word = 0; word < shard->engine->words; word++) {
        uint64_t missing = shard->sync->awaited[word] & ~chunk->sync->counted[word];
        if (missing)
            return word * 64 + (uint32_t)__builtin_ctzll(missing);
    }
    return UINT32_MAX;
}

bool gw_step_accepts(const gw_shard *shard, const gw_push_body *push)
{
    return push->step <= shard->step + GW_MAX_LEAD && gw_push_plausible(shard, push);
}

uint64_t gw_step_next_whole(const gw_shard *shard)
{
    return GW_MAX(shard->step + (shard->sync->closed_count > 0), shard->sync->furthest);
}
