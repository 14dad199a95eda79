#include "server/engine/modes/sync/phases.h"

#include "server/engine/core/chunk.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/rank.h"
#include "server/engine/core/sum.h"
#include "server/engine/core/work.h"
#include "server/engine/data/staged.h"
#include "server/engine/modes/push.h"
#include "server/engine/modes/sync/agreement.h"
#include "server/engine/modes/sync/step.h"
#include "server/engine/replication/proposals.h"

/* ---- Preparing ---- */

/* A push that came too late gets the norm of the step that was decided without it. */
static const gw_squares *squares_for(const gw_rank_state *rs)
{
    static const gw_squares nothing;
    const gw_shard *shard = rs->shard;
    if (rs->push.state == GW_PUSH_ADMITTED)
        return &shard->sync->phases.squares;
    return shard->sync->last_resolved == rs->push.step + 1 ? &shard->sync->last_squares : &nothing;
}

static bool trains_for(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    if (rs->push.state == GW_PUSH_ADMITTED)
        return shard->sync->phases.trains;
    return shard->sync->last_resolved == rs->push.step + 1 && shard->sync->last_trained;
}

void gw_phases_tell_staged(gw_rank_state *rs)
{
    gw_rank_push *push = &rs->push;
    const gw_shard *shard = rs->shard;
    gw_lane *lane = gw_rank_lane(rs, push->serial);
    bool open = push->state == GW_PUSH_ADMITTED;
    if (!lane || !push->staged || push->told || push->state == GW_PUSH_PARKED ||
        (open && shard->sync->phases.prepared_count < shard->chunk_count))
        return;
    push->told = true;
    gw_conn_send(
        lane->conn,
        &(gw_msg){.type = GW_MSG_STAGED,
                  .staged = {.head = {shard->tensor, push->op},
                             .status = push->status == GW_ERR_MISMATCH ? GW_OK : push->status,
                             .no_gradient = !trains_for(rs),
                             .squares = {squares_for(rs), sizeof(gw_squares)}}});
}

void gw_phases_finish_push(gw_rank_state *rs)
{
    gw_rank_push *push = &rs->push;
    push->state = GW_PUSH_FINISHED;
    gw_list_remove(&push->entry.link);
    gw_phases_tell_staged(rs);
    if (!push->staged || push->decided)
        gw_push_finish(rs, rs->shard->sync->conflict);
}

void gw_phases_count_prepared(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_staged_measure(chunk);
    gw_squares_add(&shard->sync->phases.squares, chunk->staging.changes.replaced
                                                     ? chunk->staging.changes.square
                                                     : chunk->staging.square);
    shard->sync->phases.trains |= chunk->trains;
    shard->sync->phases.prepared_count++;
    GW_ASSERT(shard->sync->phases.prepared_count <= shard->chunk_count);
}

void gw_phases_prepare(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    const gw_engine *engine = shard->engine;
    GW_ASSERT(shard->sync->phases.wanted && !chunk->prepared && chunk->step == shard->step);
    if (chunk->waiting_count)
        gw_sum_reduce(chunk);
    gw_replica_commit(chunk);
    gw_phases_count_prepared(chunk);
    chunk->prepared = true;
    if (shard->sync->phases.prepared_count < shard->chunk_count)
        return;
    for (gw_rank_state *rs = shard->ranks; rs < shard->ranks + engine->trainers; rs++)
        gw_phases_tell_staged(rs);
    gw_shard_mark_dirty(shard); /* its pushers may all have died */
}

bool gw_phases_is_staged(const gw_shard *shard, uint64_t step)
{
    const gw_phases *phases = &shard->sync->phases;
    return shard->step == step && phases->wanted && !phases->resolved &&
           !shard->sync->closed_count && phases->prepared_count == shard->chunk_count;
}

bool gw_phases_is_resolved(const gw_shard *shard)
{
    return shard->sync->phases.resolved;
}

/* ---- Deciding ---- */

/*
 * Whether the rank is blocked in a barrier that the trainer who decided has yet to reach. That
 * trainer's count in `peers` goes back to 0 if it dies.
 */
static bool is_away(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    const gw_peer *peers = shard->engine->peers;
    const gw_phases *phases = &shard->sync->phases;
    uint64_t reached = GW_MAX(phases->entered, peers[shard->sync->first_rank].entered);
    return phases->authority == GW_INITIAL_MEMBER && peers[rs->rank].entered > reached;
}

/* Whether an earlier epoch prepared the rank's push, and the rank has yet to repeat it. */
static bool will_announce_again(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    return rs->push.state == GW_PUSH_NONE && rs->sync->from <= shard->step &&
           shard->engine->peers[rs->rank].view.presence == GW_LIVE &&
           shard->chunks->last_pushes[rs->rank].step == gw_step_tag(shard->step);
}

/*
 * A replacement may have staged different steps of different tensors, and cannot decide on this one
 * until the others have gone on. It is heard only if no initial member has pushed.
 */
static gw_authority authority_of(const gw_rank_state *rs)
{
    return rs->shard->engine->peers[rs->rank].view.initial ? GW_INITIAL_MEMBER : GW_REPLACEMENT;
}

/*
 * Unstaged pushes may share the step with unscanned ones. They are applied even if those trainers
 * have died before deciding. They get no norm, so their status says if it was not finite.
 */
static void resolve_one_phase_pushes(gw_shard *shard)
{
    gw_phases *phases = &shard->sync->phases;
    for (gw_rank_state *rs = shard->ranks; rs < shard->ranks + shard->engine->trainers; rs++) {
        if (rs->push.state != GW_PUSH_ADMITTED || rs->push.staged)
            continue;
        if (phases->authority == GW_NOBODY) {
            phases->applies = true;
            phases->scale = 1;
        }
        if (!phases->applies || phases->squares.nonfinite)
            rs->push.status = GW_ERR_NONFINITE;
    }
}

static void resolve(gw_shard *shard)
{
    shard->sweep = 0;
    shard->sync->phases.resolved = true;
    shard->sync->last_squares = shard->sync->phases.squares;
    shard->sync->last_trained = shard->sync->phases.trains;
    shard->sync->last_resolved = shard->step + 1;
    resolve_one_phase_pushes(shard);
    shard->sync->phases.applies &= gw_staged_may_apply(shard, shard->sync->phases.only_if_replaced);
}

void gw_phases_review(gw_shard *shard)
{
    gw_phases *phases = &shard->sync->phases;
    if (phases->resolved || phases->prepared_count < shard->chunk_count || shard->writes.step_locks)
        return;
    for (gw_rank_state *rs = shard->ranks; rs < shard->ranks + shard->engine->trainers; rs++)
        if ((gw_push_is_undecided(rs) || will_announce_again(rs)) && !is_away(rs) &&
            (authority_of(rs) == GW_INITIAL_MEMBER || phases->authority == GW_NOBODY))
            return;
    resolve(shard);
}

/*
 * Two replacements can each hold up, in one tensor, what the other needs in order to decide. So can
 * initial members that another tensor's quorum has put out of step, and the decisions made so far
 * then stand.
 */
void gw_phases_tick(gw_shard *shard)
{
    gw_rank_state *ranks = shard->ranks, *end = ranks + shard->engine->trainers;
    const gw_engine_config *config = &shard->engine->config;
    bool holds_up = false;
    if (shard->sync->phases.resolved || shard->sync->phases.prepared_count < shard->chunk_count ||
        shard->writes.step_locks ||
        *config->now - shard->sync->since < config->settings->job.dead_after)
        return;
    if (shard->engine->has_quorum && shard->sync->phases.authority != GW_NOBODY) {
        resolve(shard);
        gw_shard_mark_dirty(shard);
        return;
    }
    for (const gw_rank_state *rs = ranks; rs < end; rs++) {
        if (rs->push.state == GW_PUSH_ADMITTED && authority_of(rs) == GW_INITIAL_MEMBER)
            return;
        holds_up |= rs->push.state == GW_PUSH_PARKED;
    }
    for (gw_rank_state *rs = ranks; holds_up && rs < end; rs++) {
        if (rs->push.state == GW_PUSH_ADMITTED) {
            rs->push.status = GW_ERR_LATE;
            rs->push.missed = shard->chunk_count;
        }
    }
    shard->sync->phases.resolved = holds_up;
    gw_shard_mark_dirty(shard);
}

static void describe(char *out, size_t size, bool applies, double scale)
{
    *out = '\0';
    if (applies)
        gw_append(out, size, "a scale of %.17g", scale);
    else
        gw_append(out, size, "discarded it");
}

/* Takes a decision. Initial members must agree with each other, and override replacements. */
static void hear(gw_rank_state *rs, const gw_decide_body *decide)
{
    gw_shard *shard = rs->shard;
    gw_phases *phases = &shard->sync->phases;
    gw_authority authority = authority_of(rs);
    bool applies = decide->decision != GW_DECISION_DISCARD;
    gw_precedence precedence = authority != GW_INITIAL_MEMBER ? GW_PRECEDENCE_UNAWAITED
                               : decide->out_of_step          ? GW_PRECEDENCE_OUT_OF_STEP
                                                              : GW_PRECEDENCE_IN_STEP;
    if (authority > phases->authority) {
        phases->authority = authority;
        phases->entered = shard->engine->peers[rs->rank].entered;
        phases->applies = applies;
        phases->only_if_replaced = decide->decision == GW_DECISION_APPLY_IF_REPLACED;
        phases->scale = decide->scale;
        shard->sync->first_rank = rs->rank;
        gw_step_offer_hyper(shard, rs->rank, precedence, &decide->hyper);
    } else if (authority == GW_INITIAL_MEMBER &&
               (applies != phases->applies || (applies && decide->scale != phases->scale))) {
        char first[64], second[64];
        describe(first, sizeof first, phases->applies, phases->scale);
        describe(second, sizeof second, applies, decide->scale);
        gw_step_conflict(shard, shard->sync->first_rank, first, rs->rank, second);
    } else if (authority == GW_INITIAL_MEMBER && applies) {
        gw_step_offer_hyper(shard, rs->rank, precedence, &decide->hyper);
    }
}

bool gw_on_decide(gw_lane *lane, gw_rank_state *rs, const gw_decide_body *decide)
{
    gw_shard *shard = rs->shard;
    gw_rank_push *push = &rs->push;
    bool repeat = push->decided;
    if (!push->staged || !push->told || push->step != decide->step ||
        (repeat && push->serial == lane->open.serial) || !gw_decide_plausible(shard, decide))
        return false;
    push->serial = lane->open.serial;
    push->op = decide->head.op;
    push->decided = true;
    if (push->state == GW_PUSH_FINISHED)
        gw_phases_finish_push(rs);
    else if (!repeat && !shard->sync->phases.resolved && decide->decision != GW_DECISION_ABSTAIN)
        hear(rs, decide);
    gw_shard_mark_dirty(shard);
    return true;
}
