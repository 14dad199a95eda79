/* Checkpoints, one at a time: stage, freeze, cut, write, commit. engine/cut.c is the other side. */
#include "server/coordinator/saving.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "server/coordinator/grace.h"

static void enter(gw_coordinator *c, gw_save_phase phase)
{
    c->saver.phase = phase;
    c->saver.seeking = false;
    c->saver.since = gw_now(c);
    c->saver.unanswered = gw_view_engines_present(&c->view);
}

/* Once the job is ending, engines treat any checkpoint as its last. */
static void tell_engines(gw_coordinator *c, gw_msg_type type, const char *text, gw_bytes list)
{
    gw_save_reason reason = gw_job_is_ending(c) ? GW_SAVE_FINAL : gw_save_current(c)->reason;
    gw_tell_servers(c, &(gw_msg){.type = type,
                                 .save = {.id = c->saver.id,
                                          .step = c->saver.gate,
                                          .reason = reason,
                                          .text = text,
                                          .list = list}});
}

/* The writers give way to steps until WRITE is repeated. */
void gw_saver_hasten(gw_coordinator *c)
{
    if (c->saver.phase == GW_SAVE_WRITING)
        tell_engines(c, GW_MSG_WRITE, c->saver.staging, (gw_bytes){0});
}

uint64_t gw_saver_checkpoint_id(const gw_coordinator *c)
{
    return gw_mix(gw_mix(c->config.job) + c->saver.id) | 1;
}

/* ---- Ending a save ---- */

static void forget_attempt(gw_saver *saver)
{
    saver->phase = GW_SAVE_IDLE;
    saver->again = saver->recalling = saver->needless = false;
    free(saver->manifest.tensors);
    free(saver->manifest.parts);
    free(saver->manifest.attached);
    free(saver->manifest.aliases);
    saver->manifest = (gw_manifest){0};
}

void gw_saver_free(gw_coordinator *c)
{
    gw_save_requests_free(&c->saver);
    forget_attempt(&c->saver);
    gw_replace_text(&c->saver.stop_cause, NULL);
}

static bool in_checkpoint_dir(const gw_coordinator *c)
{
    return strcmp(gw_save_current(c)->directory, c->settings->checkpoint_dir) == 0;
}

static void note_checkpoint(gw_coordinator *c, const char *path, gw_error *outcome)
{
    gw_saver *saver = &c->saver;
    gw_error_set(outcome, saver->lacking ? GW_ERR_JOB : GW_OK, "saved step %" PRIu64 " as %s",
                 saver->step, path);
    if (saver->lacking)
        gw_append(outcome->text, sizeof outcome->text,
                  ", without %s, which only the trainers had, so --resume passes over it",
                  saver->unsaved);
    else if (saver->mid_iteration)
        gw_append(outcome->text, sizeof outcome->text,
                  ", with an iteration half applied, so --resume passes over it");
    snprintf(saver->last, sizeof saver->last, "%s", path);
    if (!in_checkpoint_dir(c) || saver->mid_iteration)
        return;
    snprintf(c->outcome.checkpoint, sizeof c->outcome.checkpoint, "%s", path);
    saver->parent = gw_saver_checkpoint_id(c);
    gw_contents_saved(c);
}

static void finish(gw_coordinator *c, const char *path)
{
    gw_saver *saver = &c->saver;
    gw_save_request *request = gw_save_current(c);
    gw_status status = saver->trouble.status;
    gw_error outcome = {GW_OK, ""};
    if (status)
        gw_error_set(&outcome, status, "the checkpoint in %s failed: %s", request->directory,
                     saver->trouble.text);
    else if (!saver->needless)
        note_checkpoint(c, path, &outcome);
    if (request->reason == GW_SAVE_TRIAL && status)
        gw_coordinator_fail(c, status,
                            "cannot use checkpoint_dir: %s; it must be on a file system that all "
                            "servers share and can write to",
                            saver->trouble.text);
    else if (*outcome.text)
        gw_log(c->config.log, status || saver->mid_iteration ? GW_LOG_WARNING : GW_LOG_INFO, "%s",
               outcome.text);
    if (request->reason == GW_SAVE_FINAL)
        gw_job_stopped(c, &outcome);
    gw_save_answer_current(c, status, status ? outcome.text : path);
    forget_attempt(saver);
    gw_catalog_sweep(c);
}

static void thaw(gw_coordinator *c)
{
    tell_engines(c, GW_MSG_THAW, "", (gw_bytes){0});
}

static void note_trouble(gw_coordinator *c, gw_status status, const char *text)
{
    gw_saver *saver = &c->saver;
    if (saver->trouble.status)
        return;
    gw_error_set(&saver->trouble, status, "%s", text);
    gw_save_pass_gate(c);
    thaw(c);
}

static bool only_halts(const gw_coordinator *c)
{
    return gw_save_current(c)->reason == GW_SAVE_HALT;
}

/* A halt has no files. One that was given up is asked for again, if the job still needs it. */
static void discard(gw_coordinator *c)
{
    if (only_halts(c)) {
        gw_save_answer_current(c, GW_OK, "");
        forget_attempt(&c->saver);
        return;
    }
    for (gw_member *m = c->trainers; m < c->servers; m++)
        m->unsettled = false;
    enter(c, GW_SAVE_DISCARDING);
    c->config.host->discard(c->config.host, c->saver.staging);
}

/* No answer is awaited. An engine that is still writing puts off the next FREEZE by itself. */
void gw_saver_restart(gw_coordinator *c)
{
    if (!gw_save_with_engines(&c->saver))
        return;
    c->saver.again = !c->saver.trouble.status;
    thaw(c);
    discard(c);
}

/* Whatever the last coordinator asked of the file system may or may not have happened. */
void gw_saver_recover(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    gw_coordinator_host *host = c->config.host;
    saver->since = gw_now(c);
    gw_iterations_wish(c, GW_PAUSE_AT_ANY, false); /* who had paused is not stored */
    if (saver->phase == GW_SAVE_STAGING) {
        forget_attempt(saver);
    } else if (saver->phase == GW_SAVE_DISCARDING) {
        discard(c);
    } else if (saver->phase == GW_SAVE_COMMITTING) {
        saver->recalling = true;
        host->recall(host, gw_save_current(c)->directory, saver->staging, saver->digest);
    } else {
        gw_saver_restart(c);
    }
}

/* ---- The phases ---- */

static void freeze(gw_coordinator *c)
{
    c->saver.id++;
    gw_contents_reset(c);
    enter(c, GW_SAVE_FREEZING);
    tell_engines(c, GW_MSG_FREEZE, "", (gw_bytes){0});
}

static void begin_snapshot(gw_coordinator *c)
{
    c->saver.sought = gw_now(c);
    c->saver.next_look = 0;
    freeze(c);
}

static void save_nothing(gw_coordinator *c)
{
    c->saver.needless = true;
    gw_save_pass_gate(c);
    thaw(c);
    discard(c);
}

static void take_snapshot(gw_coordinator *c, bool mid_iteration)
{
    gw_buf list = {0};
    if (only_halts(c)) {
        gw_job_halt(c, !mid_iteration && !gw_contents_torn(c));
        thaw(c);
        discard(c);
        return;
    }
    c->saver.mid_iteration = mid_iteration;
    gw_contents_choose(c, &list);
    if (list.failed)
        gw_job_out_of_memory(c);
    gw_save_pass_gate(c);
    enter(c, GW_SAVE_SNAPSHOTTING);
    tell_engines(c, GW_MSG_SNAPSHOT, "", gw_buf_bytes(&list));
    gw_buf_free(&list);
    if (gw_save_current(c)->reason != GW_SAVE_TRIAL)
        gw_attached_choose(c);
}

static gw_time iteration_patience(const gw_coordinator *c)
{
    return 2 * c->settings->dead_after;
}

/* A trainer that asks for a checkpoint is blocked until it is cut. */
static const gw_member *blocked_asker(const gw_coordinator *c)
{
    const gw_save_request *request = gw_save_current(c);
    bool blocked = request->member && !request->released &&
                   request->member->incarnation == request->incarnation &&
                   request->member->presence == GW_LIVE;
    return blocked ? request->member : NULL;
}

/* Whether some trainer may still end an iteration, now or once a dead one has been replaced. */
static bool trainers_may_go_on(const gw_coordinator *c)
{
    if (gw_job_is_ending(c) && (c->saver.hurried || c->view.paused))
        return false;
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (gw_active(m) && m != blocked_asker(c))
            return true;
    return c->view.paused;
}

/* A trainer may wait for a checkpoint that it has asked for in the middle of its next iteration. */
static bool may_wait_long(const gw_coordinator *c)
{
    GW_LIST_EACH (request, &c->saver.requests, const gw_save_request, link)
        if (request->member)
            return false;
    return !gw_job_is_ending(c);
}

/* The engines run on, and are frozen again once a trainer has paused between two iterations. */
static void seek_iteration_end(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    bool afresh = gw_now(c) >= saver->next_look;
    if (afresh)
        saver->next_look = gw_now(c) + iteration_patience(c);
    saver->seeking = true;
    thaw(c);
    gw_iterations_wish(c, afresh ? GW_PAUSE_AT_ANY : GW_PAUSE_AT_NEXT, true);
}

/* They have closed, or wait in a barrier. */
static bool others_have_finished(const gw_member *trainer)
{
    const gw_coordinator *c = trainer->coordinator;
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (m != trainer && (gw_active(m) || m->presence == GW_DEAD))
            return false;
    return true;
}

/*
 * A trainer that asks is between its iterations, and the engines with it, unless a quorum runs
 * ahead of it or it is a replacement that is out of step.
 */
static bool asker_vouches(const gw_coordinator *c)
{
    const gw_member *asker = blocked_asker(c);
    return asker && ((asker->initial && !gw_contents_have_quorum(c)) ||
                     others_have_finished(asker) || gw_iterations_predict(c));
}

static bool is_overdue(const gw_coordinator *c)
{
    return gw_now(c) - c->saver.sought >= iteration_patience(c);
}

static void give_up(gw_coordinator *c, gw_status status, const char *why)
{
    note_trouble(c, status, why);
    discard(c);
}

static void give_up_for_unsaved(gw_coordinator *c, gw_status status, const char *when)
{
    gw_error why;
    gw_error_set(&why, status, "the trainers hold %s, and did not send it to the servers %s",
                 c->saver.unsaved, when);
    give_up(c, status, why.text);
}

/* Trainers send their own state when they hear of the wish. Only a last save does without it. */
static void await_unsaved(gw_coordinator *c)
{
    gw_save_reason reason = gw_save_current(c)->reason;
    if (trainers_may_go_on(c) && !asker_vouches(c) && (may_wait_long(c) || !is_overdue(c)))
        seek_iteration_end(c);
    else if (reason == GW_SAVE_FINAL)
        take_snapshot(c, true);
    else if (reason == GW_SAVE_PERIODIC && gw_job_is_ending(c))
        save_nothing(c);
    else
        give_up_for_unsaved(c, GW_ERR_BUSY,
                            gw_save_current(c)->released
                                ? "again after a failure made the save start over"
                                : "for this step");
}

/* When no trainer says in time where an iteration ends, their last reports have to do. */
static void snapshot_or_seek(gw_coordinator *c)
{
    c->saver.lacking = !only_halts(c) && gw_unsaved_lacking(c);
    if (c->saver.lacking) {
        await_unsaved(c);
        return;
    }
    if (asker_vouches(c) || gw_iterations_confirm(c)) {
        take_snapshot(c, false);
        return;
    }
    bool between = gw_iterations_predict(c);
    if (trainers_may_go_on(c) && !(is_overdue(c) && (between || !may_wait_long(c))))
        seek_iteration_end(c);
    else if (!between && gw_save_current(c)->reason == GW_SAVE_PERIODIC)
        save_nothing(c);
    else
        take_snapshot(c, !between && !(blocked_asker(c) && blocked_asker(c)->initial));
}

static void review_frozen(gw_coordinator *c)
{
    gw_save_reason reason = gw_save_current(c)->reason;
    if (only_halts(c)) {
        snapshot_or_seek(c);
        return;
    }
    /* An operator may ask in the middle of the first iteration. */
    gw_restore_judge(c, reason != GW_SAVE_ASKED && gw_contents_changed(c));
    if (c->phase == GW_ENDED)
        return;
    if (reason == GW_SAVE_ASKED || reason == GW_SAVE_TRIAL || gw_contents_changed(c))
        snapshot_or_seek(c);
    else
        save_nothing(c);
}

static void review_seeking(gw_coordinator *c)
{
    gw_time limit = c->settings->step_timeout;
    if (gw_now(c) - c->saver.sought > limit + iteration_patience(c) && may_wait_long(c)) {
        if (c->saver.lacking)
            give_up_for_unsaved(c, GW_ERR_TIMEOUT, "within step_timeout");
        else
            give_up(c, GW_ERR_TIMEOUT, "no trainer ended an iteration within step_timeout");
    } else if (gw_iterations_any_paused(c) || !trainers_may_go_on(c) ||
               gw_now(c) >= c->saver.next_look) {
        freeze(c);
    }
}

static void start_writing(gw_coordinator *c)
{
    gw_manifest *manifest = &c->saver.manifest;
    manifest->parts = calloc(c->view.engine_count, sizeof *manifest->parts);
    if (!manifest->parts)
        gw_job_out_of_memory(c);
    /*
     * What the dead had not sent of a step that was closing is missing from the rest of it. The
     * first cut closes that step, so any later one lacks it too.
     */
    if (gw_job_is_ending(c) && c->view.paused && !gw_in_rounds(c))
        c->saver.mid_iteration |= c->grace.torn || gw_contents_torn(c);
    enter(c, GW_SAVE_WRITING);
    tell_engines(c, GW_MSG_WRITE, c->saver.staging, (gw_bytes){0});
    gw_save_release_asker(c);
}

/*
 * A trainer that has not settled long after the cut is waiting too, perhaps for the one that asked.
 */
static void try_commit(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    bool patient = !saver->trouble.status &&
                   gw_now(c) - saver->since < GW_SECOND + 2 * c->settings->dead_after;
    if (patient && gw_attached_awaited(c))
        return;
    for (gw_member *m = c->trainers; m < c->servers; m++)
        m->unsettled = false;
    gw_save_reason reason = gw_save_current(c)->reason;
    saver->mid_iteration |= gw_job_is_ending(c) && gw_attached_lost(c);
    /* Only the job's end leaves a periodic checkpoint half applied, and the last one follows it. */
    saver->needless =
        reason == GW_SAVE_TRIAL || (reason == GW_SAVE_PERIODIC && saver->mid_iteration);
    if (saver->needless || saver->trouble.status || gw_contents_describe(c, &saver->trouble)) {
        discard(c);
        return;
    }
    enter(c, GW_SAVE_COMMITTING);
    saver->digest = gw_manifest_digest(&saver->manifest);
    saver->commit_mark = gw_journal_mark(c);
}

/* A successor must know to look for this checkpoint, or it would save a second. */
static void commit_when_stored(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    if (!saver->commit_mark || !gw_journal_passed(c, saver->commit_mark))
        return;
    saver->commit_mark = 0;
    c->config.host->commit(c->config.host, gw_save_current(c)->directory, saver->staging,
                           &saver->manifest,
                           in_checkpoint_dir(c) ? c->settings->checkpoint_keep : 0);
}

/* A step that has closed in some chunks closes in the rest, unless a lane is down. */
static void review_snapshot(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    if (!saver->unanswered) {
        start_writing(c);
    } else if (c->view.paused && !gw_job_is_ending(c)) {
        saver->since = gw_now(c);
    } else if (gw_now(c) - saver->since > 2 * c->settings->dead_after + c->settings->lane_timeout) {
        give_up(c, GW_ERR_TIMEOUT,
                "a step that had closed in some chunks did not close in the rest");
    }
}

void gw_saver_review(gw_coordinator *c)
{
    gw_saver *saver = &c->saver;
    while (saver->phase == GW_SAVE_IDLE && !gw_list_empty(&saver->requests) &&
           (!c->round.unapplied || c->phase == GW_ENDED)) {
        saver->trouble.status = GW_OK;
        if (c->phase == GW_ENDED) {
            gw_save_answer_current(c, GW_ERR_JOB, c->outcome.failure.text);
        } else if (only_halts(c)) {
            begin_snapshot(c);
        } else {
            enter(c, GW_SAVE_STAGING);
            c->config.host->begin(c->config.host, gw_save_current(c)->directory);
        }
    }
    if (gw_save_with_engines(saver) && c->phase == GW_ENDED) {
        give_up(c, GW_ERR_JOB, c->outcome.failure.text);
    } else if (saver->phase == GW_SAVE_FREEZING && !saver->unanswered) {
        (saver->seeking ? review_seeking : review_frozen)(c);
    } else if (saver->phase == GW_SAVE_SNAPSHOTTING) {
        review_snapshot(c);
    } else if (saver->phase == GW_SAVE_WRITING && !saver->unanswered) {
        try_commit(c);
    }
    commit_when_stored(c);
    gw_iterations_review(c);
}

void gw_coordinator_stored(gw_coordinator *c, const char *path, const gw_error *outcome)
{
    gw_saver *saver = &c->saver;
    if (outcome->status && saver->recalling)
        saver->again = true;
    else if (outcome->status)
        note_trouble(c, outcome->status, outcome->text);
    if (saver->phase == GW_SAVE_STAGING && !outcome->status) {
        snprintf(saver->staging, sizeof saver->staging, "%s", path);
        begin_snapshot(c);
    } else if (saver->again) {
        forget_attempt(saver);
    } else if (saver->phase == GW_SAVE_COMMITTING && outcome->status) {
        discard(c);
    } else {
        finish(c, path);
    }
    gw_job_review(c);
}

/* ---- Messages ---- */

/* In the order of the engines, some of which may have gone. */
static void add_part(gw_manifest *manifest, gw_ckpt_part part)
{
    size_t at = manifest->part_count++;
    for (; at && manifest->parts[at - 1].engine > part.engine; at--)
        manifest->parts[at] = manifest->parts[at - 1];
    manifest->parts[at] = part;
}

static bool on_engine_answer(gw_member *server, const gw_msg *msg, gw_save_phase phase)
{
    gw_coordinator *c = server->coordinator;
    gw_saver *saver = &c->saver;
    const gw_save *save = &msg->save;
    if (save->id != saver->id || saver->phase != phase) /* to an attempt that was given up */
        return true;
    if (!saver->unanswered || save->engine >= c->view.engine_count)
        return false;
    saver->unanswered--;
    if (phase != GW_SAVE_WRITING)
        return gw_contents_merge(c, save->list, phase == GW_SAVE_SNAPSHOTTING);
    add_part(&saver->manifest, (gw_ckpt_part){save->engine, save->bytes, save->checksum});
    if (save->status) {
        gw_error err;
        gw_error_set(&err, (gw_status)save->status, "%s: %s", gw_member_name(server).text,
                     save->text);
        note_trouble(c, err.status, err.text);
    }
    return true;
}

static void on_server_save(gw_member *server, const gw_save *save)
{
    gw_coordinator *c = server->coordinator;
    gw_words cause = gw_member_name(server);
    gw_append(cause.text, sizeof cause.text, " was stopped by %s", save->text);
    if (save->reason != GW_SAVE_FINAL) {
        gw_saver_reached(c, save->step);
        return;
    }
    unsigned nth = server->stopping ? 2 : 1;
    server->stopping = c->outcome.server_signalled = true;
    gw_coordinator_signal(c, nth, cause.text);
}

static bool from_server(gw_member *server, const gw_msg *msg)
{
    switch (msg->type) {
    case GW_MSG_SAVE:
        on_server_save(server, &msg->save);
        return true;
    case GW_MSG_FROZEN:
        return on_engine_answer(server, msg, GW_SAVE_FREEZING);
    case GW_MSG_HELD:
        return on_engine_answer(server, msg, GW_SAVE_SNAPSHOTTING);
    case GW_MSG_WRITTEN:
        return on_engine_answer(server, msg, GW_SAVE_WRITING);
    default:
        return false;
    }
}

bool gw_saver_message(gw_member *m, const gw_msg *msg)
{
    gw_coordinator *c = m->coordinator;
    const gw_save *save = &msg->save;
    if (m->role == GW_ROLE_SERVER)
        return from_server(m, msg);
    if (msg->type == GW_MSG_SAVE)
        gw_saver_ask(c,
                     (gw_save_request){.member = m, .incarnation = m->incarnation, .id = save->id},
                     save->text);
    else if (msg->type == GW_MSG_ATTACH && save->list.size <= GW_MAX_ATTACHED)
        gw_on_attach(m, save);
    else if (msg->type == GW_MSG_UNSAVED)
        gw_on_unsaved(m, save);
    else if (msg->type == GW_MSG_FLUSHED)
        return gw_on_flushed(m, save->list);
    else if (msg->type == GW_MSG_SETTLED)
        m->unsettled &= save->id != c->saver.id;
    else
        return false;
    return true;
}
