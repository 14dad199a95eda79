#include "server/engine/modes/sync/waits.h"

#include "server/engine/core/context.h"
#include "server/engine/core/delays.h"
#include "server/engine/core/rank.h"
#include "server/engine/core/shard.h"
#include "server/engine/modes/sync/step.h"
#include "server/engine/modes/zero_copy.h"

static void charge(const gw_shard *shard, uint32_t rank)
{
    gw_delays_charge(shard->engine, rank, GW_MAX(shard->sync->first_whole_at, shard->sync->since));
}

void gw_waits_note_whole(const gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    if (shard->sync->first_whole == shard->step + 1) {
        charge(shard, rs->rank);
        return;
    }
    shard->sync->first_whole = shard->step + 1;
    shard->sync->first_whole_at = *shard->engine->config.now;
}

void gw_waits_charge_missing(const gw_shard *shard)
{
    if (shard->sync->first_whole != shard->step + 1)
        return;
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++) {
        const gw_rank_push *push = &shard->ranks[rank].push;
        bool whole = push->state == GW_PUSH_ADMITTED &&
                     (push->zero_copy || push->counted == shard->chunk_count);
        if (gw_bit(shard->sync->awaited, rank) && !whole)
            charge(shard, rank);
    }
}

/* The ranks that have not pushed or decided, or else those whose payload is still on its way. */
static gw_ranks missing_ranks(const gw_shard *shard)
{
    gw_ranks silent = {0}, slow = {0};
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++) {
        const gw_rank_push *push = &shard->ranks[rank].push;
        if ((gw_bit(shard->sync->awaited, rank) && push->state != GW_PUSH_ADMITTED) ||
            (push->told && gw_push_is_undecided(&shard->ranks[rank])))
            gw_ranks_add(&silent, rank);
        else if (gw_bit(shard->sync->awaited, rank) && push->counted < shard->chunk_count &&
                 !gw_zero_copy_ready(&shard->ranks[rank]))
            gw_ranks_add(&slow, rank);
    }
    return silent.count ? silent : slow;
}

/* Whether the step is staged by hand, and no request waits for it. */
static bool is_at_rest(const gw_shard *shard)
{
    if (shard->sync->phases.prepared_count < shard->chunk_count)
        return false;
    for (const gw_rank_state *rs = shard->ranks; rs < shard->ranks + shard->engine->trainers;
         rs++) {
        const gw_rank_push *push = &rs->push;
        if (push->state == GW_PUSH_PARKED ||
            (push->state == GW_PUSH_ADMITTED && (push->decided || !push->program_decides)))
            return false;
    }
    return true;
}

const gw_shard *gw_waits_report(gw_engine *engine, gw_report *report)
{
    gw_time now = *engine->config.now;
    const gw_shard *oldest = NULL;
    GW_LIST_EACH (sync, &engine->sync->begun, gw_sync_shard, begun) {
        const gw_shard *shard = sync->shard;
        if (engine->view.paused || shard->step >= shard->snapshot.limit || is_at_rest(shard))
            sync->since = now; /* the coordinator itself holds it back, or nobody waits */
        else if (!oldest || sync->since < oldest->sync->since)
            oldest = shard;
    }
    if (oldest) {
        report->stuck_tensor = oldest->tensor;
        report->stuck_step = oldest->step;
        report->stuck_for = now - oldest->sync->since;
        report->stuck_on = missing_ranks(oldest);
    }
    return oldest;
}
