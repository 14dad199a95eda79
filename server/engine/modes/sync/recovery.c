#include "server/engine/modes/sync/recovery.h"

#include "server/engine/core/chunk.h"
#include "server/engine/core/context.h"
#include "server/engine/modes/sync/phases.h"
#include "server/engine/modes/sync/step.h"

void gw_sync_recount(gw_shard *shard)
{
    shard->sync->phases = (gw_phases){0};
    shard->sync->ahead_count = 0;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        shard->sync->ahead_count += chunk->step > shard->step;
        if (chunk->step == shard->step && chunk->prepared) {
            shard->sync->phases.wanted = true;
            gw_phases_count_prepared(chunk);
        }
    }
    shard->sync->closed_count = shard->sync->ahead_count;
    shard->sync->phases.prepared_count += shard->sync->ahead_count;
}

/*
 * Forgets the pushes that the chunk had counted but not prepared, which will be sent again. An
 * abort that was only proposed is forgotten too.
 */
static void forget_open_step(gw_chunk *chunk)
{
    for (uint32_t rank = 0; rank < chunk->shard->engine->trainers; rank++) {
        gw_last_push *last = &chunk->last_pushes[rank];
        bool open = last->step == gw_step_tag(chunk->step);
        if (open && !chunk->prepared)
            *last = (gw_last_push){0};
        else if (open && last->outcome >= GW_OUTCOME_DROPPED)
            last->outcome = 0;
    }
}

void gw_sync_recover(gw_shard *shard)
{
    uint64_t lowest = GW_NO_STEP;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        forget_open_step(chunk);
        lowest = GW_MIN(lowest, chunk->step);
        shard->sync->furthest = GW_MAX(shard->sync->furthest, chunk->step);
        shard->barriers = chunk->step == shard->sync->furthest ? chunk->barriers : shard->barriers;
        shard->sync->first_free = GW_MAX(shard->sync->first_free, chunk->step + chunk->prepared);
    }
    shard->step = lowest;

    gw_sync_recount(shard);
}
