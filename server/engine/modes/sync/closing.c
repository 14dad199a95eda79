#include "server/engine/modes/sync/closing.h"

#include "server/engine/core/chunk.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/sum.h"
#include "server/engine/core/work.h"
#include "server/engine/data/batch.h"
#include "server/engine/data/dense.h"
#include "server/engine/data/update.h"
#include "server/engine/modes/sync/admission.h"
#include "server/engine/modes/sync/counting.h"
#include "server/engine/modes/sync/phases.h"
#include "server/engine/modes/sync/recovery.h"
#include "server/engine/modes/sync/step.h"
#include "server/engine/replication/changes.h"
#include "server/engine/replication/proposals.h"

/* Ends the step that every chunk has closed, answers its pushes, and opens the next. */
static void advance(gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    GW_ASSERT(shard->step < shard->snapshot.limit);
    GW_ASSERT(shard->chunks[0].step > shard->step &&
              shard->chunks[shard->chunk_count - 1].step > shard->step);
    shard->step++;
    gw_shard_report_step(shard);
    if (shard->sync->admitted_count && !shard->sync->conflicted) {
        shard->applied = shard->options.hyper;
        if (shard->sync->precedence != GW_PRECEDENCE_NONE) /* a staged step may get no decision */
            shard->applied_at = shard->step;
    }
    for (gw_rank_state *rs = shard->ranks; rs < shard->ranks + engine->trainers; rs++)
        if (rs->push.state == GW_PUSH_ADMITTED)
            gw_admission_finish(rs);
    gw_batches_clear(shard);
    shard->sync->closed_count = shard->sync->admitted_count = 0;
    shard->sync->conflicted = shard->sync->has_zero_copy = false;
    if (shard->sync->phases.wanted)
        shard->sync->phases = (gw_phases){0};
    if (shard->step <= shard->sync->first_free)
        gw_sync_recount(shard);
    gw_list_remove(&shard->sync->begun);
    gw_admission_unpark(shard);
    gw_shard_mark_stepped(shard);
}

/* Whether the chunk waits for no more gradients. */
static bool gathered(const gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    uint64_t quorum = shard->options.quorum;
    return !gw_chunk_takes_gradients(chunk) ||
           (quorum && (chunk->sync->counted_count >= quorum || shard->snapshot.overdue)) ||
           gw_chunk_first_missing(chunk) == UINT32_MAX;
}

/* Records how each push of an aborted step ends, so that a new owner gives the same answer. */
static void record_abort(gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++) {
        gw_last_push *last = &chunk->last_pushes[rank];
        gw_status status = shard->ranks[rank].push.status;
        if (last->step != gw_step_tag(chunk->step))
            continue;
        if (shard->sync->conflicted)
            last->outcome = GW_OUTCOME_MISMATCH;
        else if (status == GW_ERR_LATE)
            last->outcome = GW_OUTCOME_DROPPED;
        else if (status == GW_ERR_NONFINITE)
            last->outcome = GW_OUTCOME_NONFINITE;
    }
}

/*
 * Applies or aborts the open step in the chunk. Each early return waits for something: gradients,
 * a snapshot, the decision, followers or memory. The chunk is then tried again from the top.
 */
static void close_if_gathered(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    gw_sync_shard *sync = shard->sync;
    GW_ASSERT(chunk->step == shard->step && sync->closed_count < shard->chunk_count);
    if (!gathered(chunk))
        return;
    if (sync->phases.wanted && !chunk->prepared && gw_replica_propose(chunk, GW_CHANGE_PREPARE))
        gw_phases_prepare(chunk);
    if (shard->step >= shard->snapshot.limit || (sync->phases.wanted && !sync->phases.resolved))
        return;
    sync->hyper_fixed = true;
    bool is_aborted = sync->conflicted || (sync->phases.wanted && !sync->phases.applies);
    if (is_aborted)
        record_abort(chunk);
    if ((sync->phases.wanted && !chunk->prepared) ||
        !gw_replica_propose(chunk, is_aborted ? GW_CHANGE_ABORT : GW_CHANGE_APPLY))
        return;
    if (!gw_chunk_apply(chunk, is_aborted, sync->phases.wanted ? sync->phases.scale : 1)) {
        gw_list_add(&engine->work.stalled_chunks, &chunk->stalled);
        return;
    }
    gw_replica_commit(chunk);
    gw_chunk_clear(chunk);
    gw_count_reset(chunk);
    chunk->step++;
    chunk->barriers = shard->barriers;
    engine->report.updates++;
    gw_readers_wake(shard);
    if (++sync->closed_count == shard->chunk_count)
        advance(shard);
}

/*
 * In two phases a chunk is prepared even at the step where a snapshot has stopped its shard. The
 * other tensors of its group may still have to close that step, and their decision needs its norm.
 */
void gw_closing_try(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    if (!gw_step_has_begun(shard) || chunk->step > shard->step ||
        (shard->engine->view.paused && !shard->snapshot.is_final) || shard->engine->recovering ||
        (shard->step >= shard->snapshot.limit && !shard->sync->phases.wanted))
        return;
    if (shard->sync->has_zero_copy && !shard->sync->phases.wanted && !gw_chunk_may_copy(chunk)) {
        /* Gradients that were counted now would be reduced, which takes memory too. */
        gw_list_add(&shard->engine->work.stalled_chunks, &chunk->stalled);
        return;
    }
    bool in_place = gw_count_zero_copy(chunk);
    close_if_gathered(chunk);
    if (in_place && chunk->waiting_count)
        gw_sum_reduce(chunk);
}

void gw_closing_sweep(gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    uint64_t step = shard->step;
    gw_phases_review(shard);
    while (shard->sweep < shard->chunk_count && shard->step == step && !engine->work.yielded) {
        gw_chunk *chunk = &shard->chunks[shard->sweep++];
        uint64_t closed = chunk->step, counted = chunk->sync->counted_count;
        gw_closing_try(chunk);
        if (chunk->step != closed || chunk->sync->counted_count != counted)
            gw_sweep_count(shard, chunk->elements);
    }
    if (shard->sweep < shard->chunk_count && shard->step == step)
        gw_queue_add(&engine->work.dirty, &shard->dirty, shard);
    if (engine->work.yielded)
        engine->config.host->resume_soon(engine->config.host);
    for (uint32_t rank = 0; shard->options.deterministic && rank < shard->engine->trainers; rank++)
        gw_push_wake(&shard->ranks[rank]); /* it may now be the lowest missing rank */
}
