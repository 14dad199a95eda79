#include "server/engine/modes/sync/sync.h"

#include "server/engine/core/chunk.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/sum.h"
#include "server/engine/core/work.h"
#include "server/engine/modes/push.h"
#include "server/engine/modes/sync/admission.h"
#include "server/engine/modes/sync/closing.h"
#include "server/engine/modes/sync/counting.h"
#include "server/engine/modes/sync/phases.h"
#include "server/engine/modes/sync/reminders.h"
#include "server/engine/modes/sync/step.h"

/* ---- Messages ---- */

/* Names the first step that the rank may push. From now on that cannot close without it. */
static bool on_enter(gw_lane *lane, gw_rank_state *rs, const gw_enter_body *enter)
{
    const gw_shard *shard = rs->shard;

    if (gw_rank_is_pushing(rs))
        return false;
    uint64_t step =
        shard->step + (gw_step_has_begun(shard) && !gw_bit(shard->sync->awaited, rs->rank));
    step = GW_MAX(step, shard->sync->first_free);
    rs->sync->from = rs->sync->from == GW_NO_STEP ? step : GW_MAX(rs->sync->from, step);
    gw_conn_send(lane->conn, &(gw_msg){.type = GW_MSG_ENTERED,
                                       .entered = {.head = {shard->tensor, enter->head.op},
                                                   .step = rs->sync->from,
                                                   .shard_step = shard->step,
                                                   .hyper = *gw_rank_first_hyper(rs)}});
    return true;
}

/* No step below the one named waits for the rank any longer. */
static bool on_skip(gw_lane *lane, gw_rank_state *rs, const gw_skip_body *skip)
{
    (void)lane;

    if (skip->step > rs->shard->step + GW_MAX_LEAD)
        return false;
    rs->sync->from = GW_MAX(rs->sync->from, skip->step);
    gw_step_review_rank(rs);
    return true;
}

static void on_resume(gw_rank_state *rs, const gw_push_body *resume)
{
    if (rs->push.state != GW_PUSH_NONE)
        return;
    rs->sync->from = resume->step;
    gw_step_review_rank(rs);
}

/* ---- Gradients ---- */

static bool lacks(const gw_rank_state *rs, const gw_chunk *chunk)
{
    return rs->push.state == GW_PUSH_ADMITTED && gw_chunk_takes_gradients(chunk) &&
           chunk->step == rs->push.step && !gw_bit(chunk->sync->counted, rs->rank);
}

/* Under `deterministic` only the lowest missing rank gets a buffer, so the sum is in rank order. */
static bool may_grant(const gw_rank_state *rs, const gw_chunk *chunk)
{
    return !chunk->shard->options.deterministic || gw_chunk_first_missing(chunk) == rs->rank;
}

static void take(gw_rank_state *rs, gw_chunk *chunk, gw_recv_buffer *buffer)
{
    gw_count_gradient(chunk, rs, buffer);
    gw_closing_try(chunk);
    if (chunk->waiting_count == GW_MAX_WAITING)
        gw_sum_reduce(chunk);
}

/* A bucket may have counted the rank already, for the process that this one replaces. */
static void take_batch(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        if (!lacks(rs, chunk))
            continue;
        chunk->trains |= rs->push.has_rows && rs->push.weight > 0;
        gw_count_gradient(chunk, rs, NULL);
    }
    gw_shard_mark_dirty(shard);
}

/* ---- Questions ---- */

static bool includes(const gw_rank_state *rs, const gw_chunk *chunk)
{
    (void)chunk;
    return rs->push.state == GW_PUSH_ADMITTED;
}

static gw_step_params params(const gw_chunk *chunk, gw_change_kind kind)
{
    const gw_sync_shard *sync = chunk->shard->sync;
    return (gw_step_params){.hyper = chunk->shard->options.hyper,
                            .adopted = kind != GW_CHANGE_PREPARE && sync->admitted_count &&
                                       !sync->conflicted,
                            .scale = sync->phases.wanted ? sync->phases.scale : 1};
}

/* The shard adopts a step's hyperparameters only once its last chunk has closed that step. */
static gw_hyper last_hyper(const gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    bool ahead = chunk->step > shard->step && shard->sync->closed_count > shard->sync->ahead_count;
    return ahead && shard->sync->admitted_count && !shard->sync->conflicted ? shard->options.hyper
                                                                            : shard->applied;
}

const gw_mode_ops gw_sync_ops = {.enter = on_enter,
                                 .skip = on_skip,
                                 .resume = on_resume,
                                 .announce = gw_admission_announce,
                                 .lacks = lacks,
                                 .wants = lacks,
                                 .may_grant = may_grant,
                                 .take = take,
                                 .take_batch = take_batch,
                                 .retry = gw_closing_try,
                                 .sweep = gw_closing_sweep,
                                 .includes = includes,
                                 .params = params,
                                 .last_hyper = last_hyper};

/* ---- All open steps ---- */

void gw_sync_review_rank(gw_engine *engine, uint32_t rank)
{
    GW_LIST_EACH (sync, &engine->sync->begun, gw_sync_shard, begun)
        gw_step_review_rank(&sync->shard->ranks[rank]);
}

void gw_sync_review(gw_engine *engine)
{
    GW_LIST_EACH (sync, &engine->sync->begun, gw_sync_shard, begun)
        gw_shard_mark_dirty(sync->shard);
}

void gw_sync_tick(gw_engine *engine)
{
    GW_LIST_EACH (sync, &engine->sync->begun, gw_sync_shard, begun)
        gw_phases_tick(sync->shard);
}
