#include "server/coordinator/snapshot/driver.h"

#include <stdio.h>

#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/commit.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/iterations.h"
#include "server/coordinator/snapshot/timing.h"
#include "server/coordinator/snapshot/unsaved.h"
#include "server/coordinator/tensors/writes.h"

/* ---- Asking ---- */

void gw_saver_ask(gw_saver *saver, gw_save_request request, const char *directory)
{
    /* Writers give way to steps, until a second WRITE tells them that a request is waiting. */
    if (gw_save_queue_add(saver->queue, request, directory) && saver->phase == GW_SAVE_WRITING)
        gw_saver_tell_engines(saver, GW_MSG_WRITE, saver->draft, (gw_bytes){0});
}

void gw_saver_reached(gw_saver *saver, uint64_t step)
{
    if (step < saver->queue->next_periodic || saver->queue->periodic_due ||
        !saver->job->settings->job.checkpoint_every)
        return;
    saver->queue->periodic_due = true;
    gw_saver_ask(saver, (gw_save_request){.reason = GW_SAVE_PERIODIC}, "");
}

/*
 * A trainer has paused for a periodic checkpoint, which another may have asked for already. The
 * step may lie below next_periodic, if the furthest tensor has stopped training.
 */
static void on_periodic_pause(gw_saver *saver, uint64_t step)
{
    uint64_t every = saver->job->settings->job.checkpoint_every;
    if (!every || saver->queue->periodic_due ||
        step / every + 1 == saver->queue->next_periodic / every)
        return;
    saver->queue->next_periodic = step - step % every;
    gw_saver_reached(saver, step);
}

bool gw_saver_snapshot_pending(const gw_saver *saver)
{
    return saver->queue->count > (saver->phase >= GW_SAVE_WRITING);
}

/* ---- Moving on ---- */

void gw_saver_review(gw_saver *saver)
{
    gw_job *job = saver->job;
    while (saver->phase == GW_SAVE_IDLE && !gw_list_empty(&saver->queue->requests) &&
           (!saver->catalog->applying_round || job->phase == GW_ENDED)) {
        saver->error.status = GW_OK;
        if (job->phase == GW_ENDED) {
            gw_save_answer_current(saver->queue, GW_ERR_JOB, job->outcome.failure.text);
        } else if (gw_saver_only_halts(saver)) {
            gw_timing_begin(saver);
        } else {
            gw_saver_enter(saver, GW_SAVE_DRAFTING);
            job->config.host->begin(job->config.host, gw_save_current(saver->queue)->directory);
        }
    }
    if (gw_saver_is_with_engines(saver) && job->phase == GW_ENDED) {
        gw_saver_give_up(saver, GW_ERR_JOB, job->outcome.failure.text);
    } else if (saver->phase == GW_SAVE_FREEZING && !saver->unanswered) {
        gw_timing_review(saver);
    } else if (saver->phase == GW_SAVE_SNAPSHOTTING) {
        gw_commit_review_snapshot(saver);
    } else if (saver->phase == GW_SAVE_WRITING && !saver->unanswered) {
        gw_commit_review_written(saver);
    }
    gw_commit_when_stored(saver);
    bool frozen = saver->phase == GW_SAVE_FREEZING && !saver->unanswered && !saver->seeking;
    gw_writes_hold_rows(saver->catalog, frozen || saver->phase == GW_SAVE_SNAPSHOTTING);
    bool snapshotting = saver->phase == GW_SAVE_DRAFTING || saver->phase == GW_SAVE_FREEZING;
    gw_iterations_release_unneeded(saver->ends, snapshotting, saver->queue->periodic_due);
}

void gw_saver_on_stored(gw_saver *saver, const char *path, const gw_error *outcome)
{
    if (outcome->status && saver->recalling)
        saver->again = true;
    else if (outcome->status)
        gw_saver_note_error(saver, outcome->status, outcome->text);
    if (saver->phase == GW_SAVE_DRAFTING && !outcome->status) {
        snprintf(saver->draft, sizeof saver->draft, "%s", path);
        gw_timing_begin(saver);
    } else if (saver->again) {
        gw_saver_reset(saver);
    } else if (saver->phase == GW_SAVE_COMMITTING && outcome->status) {
        gw_saver_discard(saver);
    } else {
        gw_saver_finish(saver, path);
    }
}

/* ---- Messages ---- */

bool gw_saver_on_engine(gw_saver *saver, gw_member *server, const gw_msg *msg, gw_save_phase phase)
{
    const gw_save *save = &msg->save;
    if (save->id != saver->id || saver->phase != phase) /* that attempt was given up */
        return true;
    if (!saver->unanswered || save->engine >= saver->job->view.engine_count)
        return false;
    saver->unanswered--;
    if (phase != GW_SAVE_WRITING)
        return gw_contents_merge(saver->contents, save->list, phase == GW_SAVE_SNAPSHOTTING);
    gw_commit_add_part(&saver->manifest, (gw_ckpt_part){save->engine, save->bytes, save->checksum});
    if (save->status) {
        gw_error err;
        gw_error_set(&err, (gw_status)save->status, "%s: %s", gw_member_name(server).text,
                     save->text);
        gw_saver_note_error(saver, err.status, err.text);
    }
    return true;
}

static void on_iteration(gw_saver *saver, gw_member *trainer, const gw_iteration_end *end)
{
    uint64_t due = gw_iterations_take(saver->ends, trainer, end);
    if (due)
        on_periodic_pause(saver, due);
}

bool gw_saver_on_trainer(gw_saver *saver, gw_member *m, const gw_msg *msg)
{
    const gw_save *save = &msg->save;
    switch (msg->type) {
    case GW_MSG_ITERATION:
        on_iteration(saver, m, &msg->iteration);
        return true;
    case GW_MSG_SAVE:
        gw_saver_ask(saver,
                     (gw_save_request){.member = m, .incarnation = m->incarnation, .id = save->id},
                     save->text);
        return true;
    case GW_MSG_ATTACH:
        if (save->list.size > GW_MAX_ATTACHED)
            return false;
        gw_on_attach(saver->attachments, m, save);
        return true;
    case GW_MSG_SETTLED:
        if (save->id == saver->id)
            gw_attachments_settle(saver->attachments, m->index);
        return true;
    case GW_MSG_UNSAVED:
        gw_on_unsaved(saver->unsaved, m, save);
        return true;
    case GW_MSG_FLUSHED:
        return gw_on_flushed(saver->unsaved, m, save->list);
    default:
        return false;
    }
}
