#include "server/engine/modes/sync/admission.h"

#include "server/engine/core/lane.h"
#include "server/engine/core/rank.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/work.h"
#include "server/engine/modes/push.h"
#include "server/engine/modes/sync/agreement.h"
#include "server/engine/modes/sync/phases.h"
#include "server/engine/modes/sync/reminders.h"
#include "server/engine/modes/sync/step.h"
#include "server/engine/modes/sync/waits.h"
#include "server/engine/modes/zero_copy.h"

void gw_admission_finish(gw_rank_state *rs)
{
    gw_rank_push *push = &rs->push;
    gw_shard *shard = rs->shard;
    GW_ASSERT(push->counted <= shard->chunk_count && push->step < shard->step);
    uint32_t missed = shard->chunk_count - push->counted;
    shard->engine->report.late_pushes += missed > 0;
    if (push->state == GW_PUSH_ADMITTED && shard->sync->conflicted) {
        push->status = GW_ERR_MISMATCH;
    } else if (missed && !push->status) {
        push->status = GW_ERR_LATE;
        push->missed = missed;
    }
    gw_phases_finish_push(rs);
}

/* No DATA announces a zero-copy gradient, so a shard that has one is swept after every push. */
static void set_going(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    if (gw_zero_copy_ready(rs)) {
        shard->sync->has_zero_copy = true;
        gw_waits_note_whole(rs);
    }
    if (shard->sync->has_zero_copy)
        gw_shard_mark_dirty(shard);
    gw_push_wake(rs);
    gw_phases_tell_staged(rs);
}

/*
 * Admits a push to the open step. A staged push's hyperparameters come later, with its decision. A
 * gradient that its trainer could not scan for NaNs is staged just for its norm, and the step's
 * unstaged pushes then wait with it.
 */
static void admit(gw_rank_state *rs, const gw_hyper *hyper)
{
    static const char *const kinds[] = {"pushed it in one phase", "staged it"};
    gw_shard *shard = rs->shard;
    gw_phases *phases = &shard->sync->phases;
    bool staged = rs->push.staged, asked = staged && !rs->push.unscanned;
    GW_ASSERT(rs->push.step == shard->step && rs->push.state != GW_PUSH_ADMITTED);
    if (!shard->sync->admitted_count++) {
        shard->sync->first_rank = shard->sync->hyper_rank = rs->rank;
        shard->sync->precedence = GW_PRECEDENCE_NONE;
        shard->sync->hyper_fixed = false;
        phases->asked = asked;
    }
    gw_precedence precedence =
        rs->push.out_of_step ? GW_PRECEDENCE_OUT_OF_STEP : GW_PRECEDENCE_IN_STEP;
    if (asked != phases->asked)
        gw_step_conflict(shard, shard->sync->first_rank, kinds[!asked], rs->rank, kinds[asked]);
    else
        gw_step_offer_hyper(shard, rs->rank, asked ? GW_PRECEDENCE_NONE : precedence, hyper);
    phases->wanted |=
        staged && asked == phases->asked && shard->sync->closed_count == shard->sync->ahead_count;
    rs->push.state = GW_PUSH_ADMITTED;
    set_going(rs);
}

/* Takes the same push on a new lane: what was counted stays so, and the rest is asked for again. */
static bool repeat(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push)
{
    if (rs->push.serial == lane->open.serial)
        return false;
    rs->push.serial = lane->open.serial;
    rs->push.cursor = 0;
    rs->push.told = false;
    gw_zero_copy_map(lane, rs, push);
    if (rs->push.state == GW_PUSH_FINISHED)
        gw_phases_finish_push(rs);
    set_going(rs);
    return true;
}

static void park(gw_rank_state *rs, const gw_hyper *hyper)
{
    if (!gw_rank_keep_hyper(rs, hyper))
        return;
    rs->push.state = GW_PUSH_PARKED;
    gw_shard_mark_dirty(rs->shard); /* the open step may wait for nobody */
}

static gw_rank_push record_of(const gw_lane *lane, const gw_push_body *push)
{
    return (gw_rank_push){.serial = lane->open.serial,
                          .op = push->head.op,
                          .told = !push->head.op, /* a RESUME has no op, and has had its STAGED */
                          .step = push->step,
                          .barriers = push->barriers,
                          .weight = push->weight,
                          .rows = push->rows,
                          .empty = push->empty,
                          .has_rows = push->has_rows,
                          .unscanned = push->unscanned,
                          .joining = push->joining,
                          .out_of_step = push->out_of_step,
                          .staged = push->staged,
                          .program_decides = push->program_decides};
}

gw_announced gw_admission_announce(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push)
{
    gw_shard *shard = rs->shard;
    if (gw_push_is_repeat(rs, &push->head))
        return repeat(lane, rs, push) ? GW_ANNOUNCED_DONE : GW_ANNOUNCED_INVALID;
    if (!gw_rank_is_idle(rs) || !gw_step_accepts(shard, push))
        return GW_ANNOUNCED_INVALID;
    bool may_be_repeat = rs->push.state == GW_PUSH_NONE;
    rs->push = record_of(lane, push);
    if (gw_shard_lacks_values(shard)) {
        rs->push.status = GW_ERR_NO_VALUES;
        gw_phases_finish_push(rs);
        return GW_ANNOUNCED_DONE;
    }
    rs->sync->from = push->step;
    rs->push.counted = may_be_repeat ? gw_push_recall(rs) : 0;
    gw_zero_copy_map(lane, rs, push);
    if (push->step < shard->step) {
        gw_admission_finish(rs);
        return GW_ANNOUNCED_DONE;
    }
    if (push->step > shard->step)
        park(rs, &push->hyper);
    else
        admit(rs, &push->hyper);
    gw_step_begin(shard, push->barriers);
    gw_step_review_rank(rs);
    gw_remind_after_push(rs);
    return GW_ANNOUNCED_NEW;
}

void gw_admission_unpark(gw_shard *shard)
{
    gw_rank_state *ranks = shard->ranks, *end = ranks + shard->engine->trainers;
    bool any_parked = false;
    uint64_t barriers = 0;
    for (gw_rank_state *rs = ranks; rs < end; rs++) {
        if (rs->push.state != GW_PUSH_PARKED)
            continue;
        any_parked = true;
        barriers = GW_MAX(barriers, rs->push.barriers);
        if (rs->push.step == shard->step)
            admit(rs, rs->hyper);
    }
    if (!any_parked)
        return;
    gw_step_begin(shard, barriers);
    gw_shard_mark_dirty(shard);
    if (shard->engine->has_replacements)
        gw_remind_step(shard);
}
