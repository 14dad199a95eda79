#include "server/coordinator/snapshot/attachments.h"

#include <stdlib.h>
#include <string.h>

#include "server/coordinator/members/outcome.h"

#define SITE_SILENCE (3 * GW_SECOND) /* a few heartbeats */

bool gw_attachments_init(gw_attachments *attachments)
{
    attachments->ranks = calloc(attachments->members->trainer_count, sizeof *attachments->ranks);
    return attachments->ranks;
}

void gw_attachments_free(gw_attachments *attachments)
{
    for (uint32_t rank = 0; attachments->ranks && rank < attachments->members->trainer_count;
         rank++) {
        for (size_t i = 0; i < GW_ATTACHED_HISTORY; i++)
            gw_buf_free(&attachments->ranks[rank].history[i].bytes);
        gw_buf_free(&attachments->ranks[rank].to_save.bytes);
    }
    free(attachments->ranks);
}

static void fill(gw_attachment *attachment, uint32_t tensor, uint64_t step, gw_bytes bytes)
{
    attachment->present = true;
    attachment->tensor = tensor;
    attachment->step = step;
    attachment->bytes.size = 0;
    gw_buf_add(&attachment->bytes, bytes.data, bytes.size);
}

/* A snapshot lies between two iterations, so it has all of a trainer's steps if it has the last. */
static bool in_snapshot(const gw_attachments *attachments, const gw_attachment *attachment)
{
    if (!attachment->tensor)
        return attachment->step <= attachments->contents->step;
    const gw_entry *entry = gw_entry_at(attachments->catalog, attachment->tensor - 1);
    return !entry || attachment->step <= entry->snapshot.step;
}

static void choose(gw_rank_attachments *rank, const gw_attachment *attachment)
{
    fill(&rank->to_save, attachment->tensor, attachment->step, gw_buf_bytes(&attachment->bytes));
    rank->to_save.bytes.failed |= attachment->bytes.failed;
}

void gw_on_attach(gw_attachments *attachments, gw_member *trainer, const gw_save *attach)
{
    gw_rank_attachments *rank = &attachments->ranks[trainer->index];
    gw_attachment *history = rank->history;
    if (history[0].present &&
        (history[0].tensor != (uint32_t)attach->id || history[0].step != attach->step)) {
        gw_attachment oldest = history[GW_ATTACHED_HISTORY - 1];
        memmove(history + 1, history, (GW_ATTACHED_HISTORY - 1) * sizeof *history);
        history[0] = oldest;
    }
    fill(&history[0], (uint32_t)attach->id, attach->step, attach->list);
    trainer->logged.progress_changed = true;
    if (rank->awaited && in_snapshot(attachments, history))
        choose(rank, history);
}

static void choose_newest_in_snapshot(const gw_attachments *attachments, gw_rank_attachments *rank)
{
    rank->to_save.present = false;
    for (size_t i = 0; i < GW_ATTACHED_HISTORY && !rank->to_save.present; i++)
        if (rank->history[i].present && in_snapshot(attachments, &rank->history[i]))
            choose(rank, &rank->history[i]);
}

void gw_attachments_choose(gw_attachments *attachments, uint64_t id)
{
    gw_buf steps = {0};
    bool any_async = false;
    GW_EACH_ENTRY (entry, attachments->catalog) {
        any_async |= entry->in_snapshot && gw_entry_is_async(entry);
        /* A mean takes steps, and may be a trainer's last, before it has values to save. */
        bool iterates = !gw_entry_is_async(entry) && !gw_spec_is_scratch(&entry->spec);
        if (iterates && (entry->in_snapshot || entry->snapshot.step))
            gw_buf_add(&steps, &(gw_tensor_step){entry->id, entry->snapshot.step},
                       sizeof(gw_tensor_step));
    }
    if (steps.failed)
        gw_fail_job_for_memory(attachments->members);
    gw_msg settle = {
        .type = GW_MSG_SETTLE,
        .save = {.id = id, .step = attachments->contents->step, .list = gw_buf_bytes(&steps)}};
    GW_EACH_TRAINER (m, attachments->members) {
        gw_rank_attachments *rank = &attachments->ranks[m->index];
        choose_newest_in_snapshot(attachments, rank);
        rank->awaited = m->presence == GW_LIVE && (steps.size || !any_async);
        if (rank->awaited)
            gw_member_tell(m, &settle);
    }
    gw_buf_free(&steps);
}

/*
 * Under mode=rounds dead_after is long, and the next round must not wait that out for a silent
 * site.
 */
bool gw_attachments_awaited(const gw_attachments *attachments)
{
    GW_EACH_TRAINER (m, attachments->members)
        if (attachments->ranks[m->index].awaited &&
            (!gw_in_rounds(attachments->job) ||
             (m->channel.conn && gw_now(attachments->job) - m->heard < SITE_SILENCE)))
            return true;
    return false;
}

void gw_attachments_settle(gw_attachments *attachments, uint32_t rank)
{
    attachments->ranks[rank].awaited = false;
}

void gw_attachments_settle_all(gw_attachments *attachments)
{
    for (uint32_t rank = 0; rank < attachments->members->trainer_count; rank++)
        gw_attachments_settle(attachments, rank);
}

/* A trainer is taken to attach at even intervals, which its last two states give. */
bool gw_attachments_lost(const gw_attachments *attachments)
{
    GW_EACH_TRAINER (m, attachments->members) {
        const gw_attachment *last = attachments->ranks[m->index].history, *before = last + 1;
        const gw_entry *entry =
            last->tensor ? gw_entry_at(attachments->catalog, last->tensor - 1) : NULL;
        bool owes = m->presence == GW_DEAD ? attachments->job->view.paused
                                           : gw_trainer_is_active(m) &&
                                                 !gw_contents_have_quorum(attachments->contents);
        if (owes && entry && before->present && before->tensor == last->tensor &&
            before->step < last->step && entry->snapshot.step == 2 * last->step - before->step)
            return true;
    }
    return false;
}
