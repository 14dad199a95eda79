#include "server/coordinator/snapshot/commit.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/tensors/catalog.h"

/* ---- The manifest ---- */

uint64_t gw_manifest_digest(const gw_manifest *manifest)
{
    uint64_t digest = gw_mix(manifest->step);
    for (size_t i = 0; i < manifest->part_count; i++)
        digest += gw_mix(manifest->parts[i].checksum);
    return digest;
}

void gw_commit_add_part(gw_manifest *manifest, gw_ckpt_part part)
{
    size_t at = manifest->part_count++;
    for (; at && manifest->parts[at - 1].engine > part.engine; at--)
        manifest->parts[at] = manifest->parts[at - 1];
    manifest->parts[at] = part;
}

/* Names may have changed hands since the snapshot, so only its own entries are searched. */
static const gw_entry *saved_as(const gw_saver *saver, const char *name)
{
    GW_EACH_ENTRY (entry, saver->catalog)
        if (entry->in_snapshot && strcmp(entry->spec.name, name) == 0)
            return entry;
    return NULL;
}

/* An alias whose target has no values is left out. */
static void describe_alias(gw_saver *saver, const gw_entry *alias)
{
    gw_manifest *manifest = &saver->manifest;
    const gw_entry *values = alias;
    for (size_t hops = gw_entry_count(saver->catalog); values && values->target; hops--)
        values = hops ? saved_as(saver, values->target) : NULL;
    if (values && !values->spec.sparse)
        manifest->aliases[manifest->alias_count++] =
            (gw_ckpt_alias){alias->spec.name, values->spec.name};
}

/* Fills in everything but the parts, which the engines' answers have added. */
static gw_status complete_manifest(gw_saver *saver, gw_error *err)
{
    gw_manifest *manifest = &saver->manifest;
    manifest->step = saver->contents->step;
    manifest->id = gw_saver_checkpoint_id(saver);
    manifest->parent = saver->job->last_checkpoint_id;
    manifest->mid_iteration = saver->mid_iteration;
    manifest->lacks_local_state = saver->mid_iteration && saver->lacking;
    manifest->chunk_elements = gw_chunk_elements(saver->job->settings);
    manifest->trainers = saver->members->trainer_count;
    manifest->tensors = calloc(gw_entry_count(saver->catalog) + 1, sizeof *manifest->tensors);
    manifest->attached = calloc(saver->members->trainer_count, sizeof *manifest->attached);
    manifest->aliases = calloc(gw_entry_count(saver->catalog) + 1, sizeof *manifest->aliases);
    if (!manifest->tensors || !manifest->attached || !manifest->aliases)
        return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory");
    GW_EACH_ENTRY (entry, saver->catalog)
        if (entry->in_snapshot && entry->target)
            describe_alias(saver, entry);
        else if (entry->in_snapshot)
            manifest->tensors[manifest->tensor_count++] =
                (gw_ckpt_tensor){entry->spec, entry->snapshot.hyper, entry->snapshot.step};
    GW_EACH_TRAINER (m, saver->members) {
        const gw_buf *state = &saver->attachments->ranks[m->index].to_save.bytes;
        if (state->failed)
            return gw_fail(err, GW_ERR_LIMIT, "the coordinator ran out of memory");
        if (saver->attachments->ranks[m->index].to_save.present && state->size)
            manifest->attached[manifest->attached_count++] =
                (gw_ckpt_attached){m->index, (uint32_t)state->size, state->data};
    }
    return GW_OK;
}

/* ---- The phases ---- */

static void start_writing(gw_saver *saver)
{
    gw_manifest *manifest = &saver->manifest;
    manifest->parts = calloc(saver->job->view.engine_count, sizeof *manifest->parts);
    if (!manifest->parts)
        gw_fail_job_for_memory(saver->members);
    /*
     * A step that was closing lacks what the dead trainers had yet to send. The first snapshot
     * closes that step, so any later one lacks it too.
     */
    if (gw_job_is_ending(saver->job) && saver->job->view.paused && !gw_in_rounds(saver->job))
        saver->mid_iteration |= saver->step_was_torn || gw_contents_torn(saver->contents);
    saver->mid_iteration |= gw_contents_half_written(saver->contents) != NULL;
    gw_saver_enter(saver, GW_SAVE_WRITING);
    gw_saver_tell_engines(saver, GW_MSG_WRITE, saver->draft, (gw_bytes){0});
    gw_save_release_asker(saver->queue);
}

/* A step that has closed in some chunks closes in the rest, unless a lane is down. */
void gw_commit_review_snapshot(gw_saver *saver)
{
    gw_job *job = saver->job;
    if (!saver->unanswered) {
        start_writing(saver);
    } else if (job->view.paused && !gw_job_is_ending(job)) {
        saver->since = gw_now(job);
    } else if (gw_now(job) - saver->since >
               2 * job->settings->job.dead_after + job->settings->job.lane_timeout) {
        gw_saver_give_up(saver, GW_ERR_TIMEOUT,
                         "a step that had closed in some chunks did not close in the rest");
    }
}

/*
 * A trainer that has not settled long after the snapshot is blocked, perhaps on the one that asked.
 */
void gw_commit_review_written(gw_saver *saver)
{
    bool patient = !saver->error.status && gw_now(saver->job) - saver->since <
                                               GW_SECOND + 2 * saver->job->settings->job.dead_after;
    if (patient && gw_attachments_awaited(saver->attachments))
        return;
    gw_attachments_settle_all(saver->attachments);
    gw_save_reason reason = gw_save_current(saver->queue)->reason;
    saver->mid_iteration |= gw_job_is_ending(saver->job) && gw_attachments_lost(saver->attachments);
    /* A periodic checkpoint that would be marked is dropped. The next, or the last, follows it. */
    saver->needless =
        reason == GW_SAVE_TRIAL || (reason == GW_SAVE_PERIODIC && saver->mid_iteration);
    if (saver->needless || saver->error.status || complete_manifest(saver, &saver->error)) {
        gw_saver_discard(saver);
        return;
    }
    gw_saver_enter(saver, GW_SAVE_COMMITTING);
    saver->digest = gw_manifest_digest(&saver->manifest);
    saver->commit_write = gw_job_request_write(saver->job);
}

void gw_commit_when_stored(gw_saver *saver)
{
    if (!saver->commit_write || !gw_job_has_stored(saver->job, saver->commit_write))
        return;
    saver->commit_write = 0;
    saver->job->config.host->commit(
        saver->job->config.host, gw_save_current(saver->queue)->directory, saver->draft,
        &saver->manifest,
        gw_saver_in_checkpoint_dir(saver) ? saver->job->settings->job.checkpoint_keep : 0);
}
