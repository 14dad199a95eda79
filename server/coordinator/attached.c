/* The state that trainers attach, and which of it goes into a checkpoint. */
#include "server/coordinator/saving.h"

#define SITE_SILENCE (3 * GW_SECOND) /* a few heartbeats */

static void fill(gw_attachment *attachment, uint32_t tensor, uint64_t step, gw_bytes bytes)
{
    attachment->present = true;
    attachment->tensor = tensor;
    attachment->step = step;
    attachment->bytes.size = 0;
    gw_buf_add(&attachment->bytes, bytes.data, bytes.size);
}

/* The cut lies between two iterations, so it has all of a trainer's steps if it has the last. */
static bool in_snapshot(const gw_coordinator *c, const gw_attachment *attachment)
{
    if (!attachment->tensor)
        return attachment->step <= c->saver.step;
    const gw_entry *entry = gw_entry_at(c, attachment->tensor - 1);
    return !entry || attachment->step <= entry->snapshot.step;
}

static void choose(gw_member *trainer, const gw_attachment *attachment)
{
    fill(&trainer->to_save, attachment->tensor, attachment->step, gw_buf_bytes(&attachment->bytes));
    trainer->to_save.bytes.failed |= attachment->bytes.failed;
}

/* A few are kept, since a trainer may have queued pushes beyond the step that gets saved. */
void gw_on_attach(gw_member *trainer, const gw_save *attach)
{
    gw_attachment *history = trainer->attached;
    if (history[0].present &&
        (history[0].tensor != (uint32_t)attach->id || history[0].step != attach->step)) {
        gw_attachment oldest = history[GW_ATTACHED_HISTORY - 1];
        memmove(history + 1, history, (GW_ATTACHED_HISTORY - 1) * sizeof *history);
        history[0] = oldest;
    }
    fill(&history[0], (uint32_t)attach->id, attach->step, attach->list);
    trainer->kept.attached = true;
    if (trainer->unsettled && in_snapshot(trainer->coordinator, history))
        choose(trainer, history);
}

void gw_coordinator_attach(gw_coordinator *coordinator, uint32_t rank, gw_bytes state)
{
    gw_on_attach(&coordinator->trainers[rank], &(gw_save){.list = state});
}

gw_bytes gw_coordinator_attached(const gw_coordinator *coordinator, uint32_t rank)
{
    return gw_buf_bytes(&coordinator->trainers[rank].attached[0].bytes);
}

/*
 * A trainer attaches after its step has closed, so the state may trail the cut by a moment.
 * Asynchronous steps have no such moment, and the state is taken as it stands.
 */
void gw_attached_choose(gw_coordinator *c)
{
    gw_buf steps = {0};
    bool any_async = false;
    GW_EACH_ENTRY (entry, c) {
        any_async |= entry->in_snapshot && gw_entry_is_async(entry);
        /* A mean takes steps, and may be a trainer's last, before it has values to save. */
        bool iterates = !gw_entry_is_async(entry) && !gw_spec_is_scratch(&entry->spec);
        if (iterates && (entry->in_snapshot || entry->snapshot.step))
            gw_buf_add(&steps, &(gw_tensor_step){entry->id, entry->snapshot.step},
                       sizeof(gw_tensor_step));
    }
    if (steps.failed)
        gw_job_out_of_memory(c);
    gw_msg settle = {
        .type = GW_MSG_SETTLE,
        .save = {.id = c->saver.id, .step = c->saver.step, .list = gw_buf_bytes(&steps)}};
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        m->to_save.present = false;
        for (const gw_attachment *a = m->attached;
             a < m->attached + GW_ATTACHED_HISTORY && !m->to_save.present; a++)
            if (a->present && in_snapshot(c, a))
                choose(m, a);
        m->unsettled = m->presence == GW_LIVE && (steps.size || !any_async);
        if (m->unsettled)
            gw_member_tell(m, &settle);
    }
    gw_buf_free(&steps);
}

/* Under mode=rounds dead_after is long, and the next round must not wait that out. */
bool gw_attached_awaited(const gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (m->unsettled &&
            (!gw_in_rounds(c) || (m->channel.conn && gw_now(c) - m->heard < SITE_SILENCE)))
            return true;
    return false;
}

/* The next state was due as many steps after the last as that came after the one before. */
bool gw_attached_lost(const gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < c->servers; m++) {
        const gw_attachment *last = &m->attached[0], *before = &m->attached[1];
        const gw_entry *entry = last->tensor ? gw_entry_at(c, last->tensor - 1) : NULL;
        bool owes =
            m->presence == GW_DEAD ? c->view.paused : gw_active(m) && !gw_contents_have_quorum(c);
        if (owes && entry && before->present && before->tensor == last->tensor &&
            before->step < last->step && entry->snapshot.step == 2 * last->step - before->step)
            return true;
    }
    return false;
}
