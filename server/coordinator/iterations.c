/*
 * What the trainers have said of the ends of their iterations, by which a checkpoint is cut between
 * two. client/core/iterations.c is the other side.
 */
#include "server/coordinator/saving.h"

typedef struct step_list {
    const gw_iteration_step *first, *end;
} step_list;

/* By rising tensor. */
static step_list steps_of(const gw_member *trainer)
{
    const gw_buf *buf = &trainer->iteration.steps;
    const gw_iteration_step *first = (const gw_iteration_step *)(const void *)buf->data;
    return (step_list){first, first ? first + buf->size / sizeof *first : NULL};
}

static bool is_paused(const gw_member *trainer)
{
    return trainer->presence == GW_LIVE && trainer->iteration.pause;
}

/* Whether the last cut has steps that this trainer had yet to reach. */
static bool is_behind_snapshot(const gw_member *trainer)
{
    step_list list = steps_of(trainer);
    for (const gw_iteration_step *s = list.first; s != list.end; s++) {
        const gw_entry *entry = gw_entry_at(trainer->coordinator, s->tensor);
        if (entry && s->stride && s->step < entry->snapshot.step)
            return true;
    }
    return false;
}

static void take_steps(gw_member *trainer, const gw_iteration_end *end)
{
    gw_coordinator *c = trainer->coordinator;
    gw_buf *steps = &trainer->iteration.steps;
    steps->size = 0;
    gw_buf_add(steps, end->steps.data, end->steps.size);
    if (steps->failed)
        gw_job_out_of_memory(c);
    step_list list = steps_of(trainer);
    for (const gw_iteration_step *s = list.first; s != list.end; s++)
        if (gw_entry_at(c, s->tensor))
            gw_entry_set_training(c, gw_entry_at(c, s->tensor), s->stride > s->slack);
    if (!end->pause) /* training has gone on without the tensors that were dropped */
        gw_catalog_let_go(c);
}

bool gw_on_iteration(gw_member *trainer, const gw_iteration_end *end)
{
    gw_coordinator *c = trainer->coordinator;
    gw_last_iteration *last = &trainer->iteration;
    if (end->certain)
        gw_restore_judge(c, true);
    if (end->steps.size)
        take_steps(trainer, end);
    last->pause = end->pause;
    last->due = end->due;
    last->exhaustive = end->exhaustive;
    trainer->kept.attached = true;
    if (!end->steps.size && !end->repeats)
        return true;
    last->repeats = end->repeats;
    last->in_step = end->in_step;
    if (end->due && !is_behind_snapshot(trainer))
        gw_saver_due(c, end->due);
    return true;
}

/* ---- Whether the engines stand between two iterations ---- */

/*
 * A replacement that is out of step ends its iterations in the middle of the others', and cannot be
 * sure that it is not. So it is believed only when there is no better witness.
 */
static bool is_credible(const gw_member *trainer)
{
    const gw_coordinator *c = trainer->coordinator;
    for (const gw_member *m = c->trainers; !trainer->initial && m < c->servers; m++)
        if (m != trainer && gw_active(m) && (m->initial || !trainer->iteration.in_step))
            return false;
    return trainer->iteration.steps.size;
}

/*
 * No step can close without a paused trainer, unless it waits in a barrier. So the tensors that it
 * has left idle do not matter.
 */
static bool has_paused_here(const gw_member *trainer)
{
    step_list list = steps_of(trainer);
    bool any = false;
    for (const gw_iteration_step *s = list.first; s != list.end; s++) {
        const gw_entry *entry = gw_entry_at(trainer->coordinator, s->tensor);
        if (!entry || !s->stride)
            continue;
        if (gw_entry_places_snapshot(entry) && entry->snapshot.step != s->step)
            return false;
        any = true;
    }
    return any;
}

/*
 * Whether every tensor is where so many more iterations like the listed one would take it, but for
 * steps that change nothing.
 */
static bool repeats_lead_here(const gw_member *trainer, uint64_t repeats)
{
    step_list list = steps_of(trainer);
    GW_EACH_ENTRY (entry, trainer->coordinator) {
        while (list.first != list.end && list.first->tensor < entry->id)
            list.first++;
        bool listed = list.first != list.end && list.first->tensor == entry->id;
        uint64_t step =
            listed ? list.first->step + repeats * list.first->stride : entry->first_step;
        if (gw_entry_places_snapshot(entry) &&
            (entry->snapshot.step > step ||
             step - entry->snapshot.step > (listed ? list.first->slack : 0)))
            return false;
    }
    return true;
}

static uint64_t repeats_so_far(const gw_member *trainer)
{
    step_list list = steps_of(trainer);
    for (const gw_iteration_step *s = list.first; s != list.end; s++) {
        const gw_entry *entry = gw_entry_at(trainer->coordinator, s->tensor);
        if (entry && gw_entry_places_snapshot(entry) && s->slack < s->stride &&
            entry->snapshot.step + s->slack >= s->step)
            return (entry->snapshot.step + s->slack - s->step) / s->stride;
    }
    return 0;
}

static bool any_step_since_save(const gw_coordinator *c)
{
    GW_EACH_ENTRY (entry, c)
        if (gw_entry_places_snapshot(entry) && entry->snapshot.step != entry->saved_step)
            return true;
    return false;
}

bool gw_iterations_confirm(const gw_coordinator *c)
{
    if (gw_in_rounds(c) || !any_step_since_save(c) ||
        (c->saver.closed_last && !gw_count_trainers(c, GW_LIVE)))
        return true;
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (is_credible(m) &&
            (is_paused(m) && gw_active(m) ? has_paused_here(m)
                                          : repeats_lead_here(m, m->iteration.repeats)))
            return true;
    return false;
}

/* All that can be said before any trainer has ended an iteration. */
static bool all_have_advanced_alike(const gw_coordinator *c)
{
    uint64_t common = GW_NO_STEP;
    GW_EACH_ENTRY (entry, c) {
        uint64_t advance = entry->snapshot.step - entry->first_step;
        if (!gw_entry_places_snapshot(entry) || entry->inherited || entry->spec.stored ||
            (!advance && gw_spec_is_bookkeeping(&entry->spec)))
            continue;
        if (common != GW_NO_STEP && advance != common)
            return false;
        common = advance;
    }
    return true;
}

bool gw_iterations_predict(const gw_coordinator *c)
{
    bool any_listed = false;
    for (const gw_member *m = c->trainers; m < c->servers; m++) {
        any_listed |= m->iteration.steps.size || m->iteration.exhaustive;
        if (is_credible(m) && (m->iteration.in_step || c->trainer_count == 1) &&
            !m->iteration.exhaustive && repeats_lead_here(m, repeats_so_far(m)))
            return true;
    }
    return !any_listed && all_have_advanced_alike(c);
}

/* ---- Paused trainers ---- */

bool gw_iterations_any_paused(const gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (is_paused(m) && is_credible(m))
            return true;
    return false;
}

static void tell_to_proceed(gw_member *trainer, gw_pause_wish wish, bool release)
{
    gw_member_tell(trainer, &(gw_msg){.type = GW_MSG_PROCEED,
                                      .iteration = {.pause = release ? trainer->iteration.pause : 0,
                                                    .wish = wish}});
    trainer->iteration.pause = release ? 0 : trainer->iteration.pause;
}

void gw_iterations_wish(gw_coordinator *c, gw_pause_wish wish, bool release)
{
    for (gw_member *m = c->trainers; m < c->servers && !gw_in_rounds(c); m++)
        if (wish != GW_PAUSE_AT_NEXT || is_paused(m))
            tell_to_proceed(m, is_paused(m) && release ? GW_PAUSE_AT_NEXT : wish, release);
}

/* A periodic checkpoint keeps its trainers waiting while the save before it is being written. */
void gw_iterations_review(gw_coordinator *c)
{
    const gw_saver *saver = &c->saver;
    bool snapshotting = saver->phase == GW_SAVE_STAGING || saver->phase == GW_SAVE_FREEZING;
    for (gw_member *m = c->trainers; m < c->servers; m++) {
        if (!is_paused(m))
            continue;
        bool needed =
            snapshotting || (saver->gate_reached && m->iteration.due && !is_behind_snapshot(m));
        if (!needed || !is_credible(m))
            tell_to_proceed(m, snapshotting ? GW_PAUSE_AT_NEXT : GW_PAUSE_NOWHERE, true);
    }
}
