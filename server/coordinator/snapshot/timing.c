#include "server/coordinator/snapshot/timing.h"

#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/halt.h"
#include "server/coordinator/snapshot/iterations.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/unsaved.h"
#include "server/coordinator/tensors/restore.h"
#include "server/coordinator/tensors/writes.h"

static void freeze(gw_saver *saver)
{
    saver->id++;
    gw_contents_reset(saver->contents);
    gw_saver_enter(saver, GW_SAVE_FREEZING);
    gw_saver_tell_engines(saver, GW_MSG_FREEZE, "", (gw_bytes){0});
}

void gw_timing_begin(gw_saver *saver)
{
    saver->sought = gw_now(saver->job);
    saver->next_look = 0;
    freeze(saver);
}

static void save_nothing(gw_saver *saver)
{
    saver->needless = true;
    gw_save_reschedule(saver->queue);
    gw_saver_thaw(saver);
    gw_saver_discard(saver);
}

static void take_snapshot(gw_saver *saver, bool mid_iteration)
{
    gw_buf list = {0};
    if (gw_saver_only_halts(saver)) {
        gw_job_halt(saver, !mid_iteration && !gw_contents_torn(saver->contents));
        gw_saver_thaw(saver);
        gw_saver_discard(saver);
        return;
    }
    saver->mid_iteration = mid_iteration;
    gw_contents_choose(saver->contents, &list);
    if (list.failed)
        gw_fail_job_for_memory(saver->members);
    gw_save_reschedule(saver->queue);
    gw_saver_enter(saver, GW_SAVE_SNAPSHOTTING);
    gw_saver_tell_engines(saver, GW_MSG_SNAPSHOT, "", gw_buf_bytes(&list));
    gw_buf_free(&list);
    if (gw_save_current(saver->queue)->reason != GW_SAVE_TRIAL)
        gw_attachments_choose(saver->attachments, saver->id);
}

static gw_time iteration_patience(const gw_saver *saver)
{
    return 2 * saver->job->settings->job.dead_after;
}

/* The trainer that asked for the checkpoint, while it is blocked until the snapshot is taken. */
static const gw_member *blocked_asker(const gw_saver *saver)
{
    const gw_save_request *request = gw_save_current(saver->queue);
    bool blocked = request->member && !request->released &&
                   request->member->incarnation == request->incarnation &&
                   request->member->presence == GW_LIVE;
    return blocked ? request->member : NULL;
}

/* Whether some trainer may still end an iteration, now or once a dead one has been replaced. */
static bool trainers_may_go_on(const gw_saver *saver)
{
    if (gw_job_is_ending(saver->job) && (saver->job->stop.hurried || saver->job->view.paused))
        return false;
    GW_EACH_TRAINER (m, saver->members)
        if (gw_trainer_is_active(m) && m != blocked_asker(saver))
            return true;
    return saver->job->view.paused;
}

/*
 * Not if a trainer has asked for a checkpoint: it may be blocked on that in the middle of its next
 * iteration, which then never ends.
 */
static bool may_wait_long(const gw_saver *saver)
{
    GW_LIST_EACH (request, &saver->queue->requests, const gw_save_request, link)
        if (request->member)
            return false;
    return !gw_job_is_ending(saver->job);
}

/* The engines run on, and are frozen again once a trainer has paused between two iterations. */
static void seek_iteration_end(gw_saver *saver)
{
    bool afresh = gw_now(saver->job) >= saver->next_look;
    if (afresh)
        saver->next_look = gw_now(saver->job) + iteration_patience(saver);
    saver->seeking = true;
    gw_saver_thaw(saver);
    gw_iterations_wish(saver->ends, afresh ? GW_PAUSE_AT_ANY : GW_PAUSE_AT_NEXT, true);
}

/* Whether all other trainers have closed, or wait in a barrier. */
static bool others_have_finished(const gw_saver *saver, const gw_member *trainer)
{
    GW_EACH_TRAINER (m, saver->members)
        if (m != trainer && (gw_trainer_is_active(m) || m->presence == GW_DEAD))
            return false;
    return true;
}

/*
 * A trainer that asks is between its iterations, and so are the engines, unless a quorum runs ahead
 * of it or it is a replacement that is out of step.
 */
static bool asker_vouches(const gw_saver *saver)
{
    const gw_member *asker = blocked_asker(saver);
    return asker && ((asker->initial && !gw_contents_have_quorum(saver->contents)) ||
                     others_have_finished(saver, asker) || gw_iterations_predict(saver->ends));
}

static bool is_overdue(const gw_saver *saver)
{
    return gw_now(saver->job) - saver->sought >= iteration_patience(saver);
}

static void give_up_for_unsaved(gw_saver *saver, gw_status status, const char *when)
{
    gw_error why;
    gw_error_set(&why, status, "the trainers hold %s, and did not send it to the servers %s",
                 saver->unsaved->names, when);
    gw_saver_give_up(saver, status, why.text);
}

/* Trainers send their own state when they are asked to pause. Only a last save does without it. */
static void await_unsaved(gw_saver *saver)
{
    gw_save_reason reason = gw_save_current(saver->queue)->reason;
    if (trainers_may_go_on(saver) && !asker_vouches(saver) &&
        (may_wait_long(saver) || !is_overdue(saver)))
        seek_iteration_end(saver);
    else if (reason == GW_SAVE_FINAL)
        take_snapshot(saver, true);
    else if (reason == GW_SAVE_PERIODIC && gw_job_is_ending(saver->job))
        save_nothing(saver);
    else
        give_up_for_unsaved(saver, GW_ERR_BUSY,
                            gw_save_current(saver->queue)->released
                                ? "again after a failure made the save start over"
                                : "for this step");
}

/* When no trainer confirms an iteration's end in time, one is predicted from their last reports. */
static void snapshot_or_seek(gw_saver *saver)
{
    saver->lacking = !gw_saver_only_halts(saver) && gw_unsaved_lacking(saver->unsaved);
    if (saver->lacking) {
        await_unsaved(saver);
        return;
    }
    if (asker_vouches(saver) || gw_iterations_confirm(saver->ends)) {
        take_snapshot(saver, false);
        return;
    }
    bool between = gw_iterations_predict(saver->ends);
    if (trainers_may_go_on(saver) && !(is_overdue(saver) && (between || !may_wait_long(saver))))
        seek_iteration_end(saver);
    else if (!between && gw_save_current(saver->queue)->reason == GW_SAVE_PERIODIC)
        save_nothing(saver);
    else
        take_snapshot(saver, !between && !(blocked_asker(saver) && blocked_asker(saver)->initial));
}

static void review_frozen(gw_saver *saver)
{
    gw_save_reason reason = gw_save_current(saver->queue)->reason;
    if (gw_saver_only_halts(saver)) {
        snapshot_or_seek(saver);
        return;
    }
    if (gw_writes_rows_under_way(saver->catalog))
        return;
    /* An operator may ask in the middle of the first iteration. */
    gw_restore_check(saver->catalog,
                     reason != GW_SAVE_ASKED && gw_contents_changed(saver->contents));
    if (saver->job->phase == GW_ENDED)
        return;
    if (reason == GW_SAVE_ASKED || reason == GW_SAVE_TRIAL || gw_contents_changed(saver->contents))
        snapshot_or_seek(saver);
    else
        save_nothing(saver);
}

static void review_seeking(gw_saver *saver)
{
    gw_time limit = saver->job->settings->job.step_timeout;
    if (gw_now(saver->job) - saver->sought > limit + iteration_patience(saver) &&
        may_wait_long(saver)) {
        if (saver->lacking)
            give_up_for_unsaved(saver, GW_ERR_TIMEOUT, "within step_timeout");
        else
            gw_saver_give_up(saver, GW_ERR_TIMEOUT,
                             "no trainer ended an iteration within step_timeout");
    } else if (gw_iterations_any_paused(saver->ends) || !trainers_may_go_on(saver) ||
               gw_now(saver->job) >= saver->next_look) {
        freeze(saver);
    }
}

void gw_timing_review(gw_saver *saver)
{
    if (saver->seeking)
        review_seeking(saver);
    else
        review_frozen(saver);
}
