#include "server/coordinator/snapshot/saver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "server/coordinator/job/config.h"
#include "server/coordinator/members/outcome.h"

void gw_saver_set_phase(gw_saver *saver, gw_save_phase phase)
{
    saver->phase = phase;
    saver->catalog->saving = phase != GW_SAVE_IDLE;
}

void gw_saver_enter(gw_saver *saver, gw_save_phase phase)
{
    gw_saver_set_phase(saver, phase);
    saver->seeking = false;
    saver->since = gw_now(saver->job);
    saver->unanswered = gw_view_engines_present(&saver->job->view);
}

void gw_saver_tell_engines(gw_saver *saver, gw_msg_type type, const char *text, gw_bytes list)
{
    gw_save_reason reason =
        gw_job_is_ending(saver->job) ? GW_SAVE_FINAL : gw_save_current(saver->queue)->reason;
    gw_tell_servers(saver->members, &(gw_msg){.type = type,
                                              .save = {.id = saver->id,
                                                       .step = saver->queue->next_periodic,
                                                       .reason = reason,
                                                       .text = text,
                                                       .list = list}});
}

void gw_saver_thaw(gw_saver *saver)
{
    gw_saver_tell_engines(saver, GW_MSG_THAW, "", (gw_bytes){0});
}

uint64_t gw_saver_checkpoint_id(const gw_saver *saver)
{
    return gw_mix(gw_mix(saver->job->config.job) + saver->id) | 1;
}

bool gw_saver_only_halts(const gw_saver *saver)
{
    return gw_save_current(saver->queue)->reason == GW_SAVE_HALT;
}

bool gw_saver_in_checkpoint_dir(const gw_saver *saver)
{
    return strcmp(gw_save_current(saver->queue)->directory,
                  saver->job->settings->job.checkpoint_dir) == 0;
}

/* ---- Ending an attempt ---- */

void gw_saver_reset(gw_saver *saver)
{
    gw_saver_set_phase(saver, GW_SAVE_IDLE);
    saver->again = saver->recalling = saver->needless = false;
    free(saver->manifest.tensors);
    free(saver->manifest.parts);
    free(saver->manifest.attached);
    free(saver->manifest.aliases);
    saver->manifest = (gw_manifest){0};
}

static void note_checkpoint(gw_saver *saver, const char *path, gw_error *outcome)
{
    const char *half_written = gw_contents_half_written(saver->contents);
    gw_error_set(outcome, saver->lacking || half_written ? GW_ERR_JOB : GW_OK,
                 "saved step %" PRIu64 " as %s", saver->contents->step, path);
    if (saver->lacking)
        gw_append(outcome->text, sizeof outcome->text,
                  ", without %s, which only the trainers had, so --resume passes over it",
                  saver->unsaved->names);
    else if (half_written)
        gw_append(outcome->text, sizeof outcome->text,
                  ", with '%s' half written by a trainer that died, so --resume passes over it",
                  half_written);
    else if (saver->mid_iteration)
        gw_append(outcome->text, sizeof outcome->text,
                  ", with an iteration half applied, so --resume passes over it");
    snprintf(saver->last, sizeof saver->last, "%s", path);
    if (!gw_saver_in_checkpoint_dir(saver) || saver->mid_iteration)
        return;
    snprintf(saver->job->outcome.checkpoint, sizeof saver->job->outcome.checkpoint, "%s", path);
    saver->job->last_checkpoint_id = gw_saver_checkpoint_id(saver);
    gw_contents_saved(saver->contents);
}

void gw_saver_finish(gw_saver *saver, const char *path)
{
    gw_save_request *request = gw_save_current(saver->queue);
    gw_status status = saver->error.status;
    gw_error outcome = {.status = GW_OK, .text = ""};
    if (status)
        gw_error_set(&outcome, status, "the checkpoint in %s failed: %s", request->directory,
                     saver->error.text);
    else if (!saver->needless)
        note_checkpoint(saver, path, &outcome);
    if (request->reason == GW_SAVE_TRIAL && status)
        gw_fail_job(saver->members, status,
                    "cannot use checkpoint_dir: %s; it must be on a file system that all "
                    "servers share and can write to",
                    saver->error.text);
    else if (*outcome.text)
        gw_log(saver->job->log, status || saver->mid_iteration ? GW_LOG_WARNING : GW_LOG_INFO, "%s",
               outcome.text);
    if (request->reason == GW_SAVE_FINAL)
        gw_decide_after_last_save(saver->members, &outcome);
    gw_save_answer_current(saver->queue, status, status ? outcome.text : path);
    gw_saver_reset(saver);
    gw_catalog_sweep(saver->catalog);
}

void gw_saver_note_error(gw_saver *saver, gw_status status, const char *text)
{
    if (saver->error.status)
        return;
    gw_error_set(&saver->error, status, "%s", text);
    gw_save_reschedule(saver->queue);
    gw_saver_thaw(saver);
}

void gw_saver_discard(gw_saver *saver)
{
    if (gw_saver_only_halts(saver)) {
        gw_save_answer_current(saver->queue, GW_OK, "");
        gw_saver_reset(saver);
        return;
    }
    gw_attachments_settle_all(saver->attachments);
    gw_saver_enter(saver, GW_SAVE_DISCARDING);
    saver->job->config.host->discard(saver->job->config.host, saver->draft);
}

void gw_saver_give_up(gw_saver *saver, gw_status status, const char *why)
{
    gw_saver_note_error(saver, status, why);
    gw_saver_discard(saver);
}

/* No answer is awaited: an engine that is still writing puts off the next FREEZE by itself. */
void gw_saver_restart(gw_saver *saver)
{
    if (!gw_saver_is_with_engines(saver))
        return;
    saver->again = !saver->error.status;
    gw_saver_thaw(saver);
    gw_saver_discard(saver);
}

void gw_saver_recover(gw_saver *saver)
{
    gw_coordinator_host *host = saver->job->config.host;
    saver->since = gw_now(saver->job);
    gw_iterations_wish(saver->ends, GW_PAUSE_AT_ANY, false); /* pauses are not stored */
    if (saver->phase == GW_SAVE_DRAFTING) {
        gw_saver_reset(saver);
    } else if (saver->phase == GW_SAVE_DISCARDING) {
        gw_saver_discard(saver);
    } else if (saver->phase == GW_SAVE_COMMITTING) {
        saver->recalling = true;
        host->recall(host, gw_save_current(saver->queue)->directory, saver->draft, saver->digest);
    } else {
        gw_saver_restart(saver);
    }
}
