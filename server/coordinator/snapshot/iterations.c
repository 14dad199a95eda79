#include "server/coordinator/snapshot/iterations.h"

#include <stdlib.h>

#include "server/coordinator/members/outcome.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/tensors/restore.h"

typedef struct step_list {
    const gw_iteration_step *first, *end;
} step_list;

bool gw_iteration_ends_init(gw_iteration_ends *ends)
{
    ends->ranks = calloc(ends->members->trainer_count, sizeof *ends->ranks);
    return ends->ranks;
}

void gw_iteration_ends_free(gw_iteration_ends *ends)
{
    for (uint32_t rank = 0; ends->ranks && rank < ends->members->trainer_count; rank++)
        gw_buf_free(&ends->ranks[rank].steps);
    free(ends->ranks);
}

/* The steps that the trainer last listed, by rising tensor. */
static step_list steps_of(const gw_iteration_ends *ends, const gw_member *trainer)
{
    const gw_buf *buf = &ends->ranks[trainer->index].steps;
    const gw_iteration_step *first = (const gw_iteration_step *)(const void *)buf->data;
    return (step_list){first, first ? first + buf->size / sizeof *first : NULL};
}

static bool is_paused(const gw_iteration_ends *ends, const gw_member *trainer)
{
    return trainer->presence == GW_LIVE && ends->ranks[trainer->index].pause;
}

/* Whether the last snapshot has steps that this trainer had yet to reach. */
static bool is_behind_snapshot(const gw_iteration_ends *ends, const gw_member *trainer)
{
    step_list list = steps_of(ends, trainer);
    for (const gw_iteration_step *s = list.first; s != list.end; s++) {
        const gw_entry *entry = gw_entry_at(ends->catalog, s->tensor);
        if (entry && s->stride && s->step < entry->snapshot.step)
            return true;
    }
    return false;
}

static void take_steps(gw_iteration_ends *ends, gw_member *trainer, const gw_iteration_end *end)
{
    gw_buf *steps = &ends->ranks[trainer->index].steps;
    steps->size = 0;
    gw_buf_add(steps, end->steps.data, end->steps.size);
    if (steps->failed)
        gw_fail_job_for_memory(ends->members);
    step_list list = steps_of(ends, trainer);
    for (const gw_iteration_step *s = list.first; s != list.end; s++)
        if (gw_entry_at(ends->catalog, s->tensor))
            gw_entry_set_training(ends->catalog, gw_entry_at(ends->catalog, s->tensor),
                                  s->stride > s->slack);
    if (!end->pause) /* training has gone on without the tensors that were dropped */
        gw_catalog_release_dropped(ends->catalog);
}

uint64_t gw_iterations_take(gw_iteration_ends *ends, gw_member *trainer,
                            const gw_iteration_end *end)
{
    gw_last_iteration *last = &ends->ranks[trainer->index];
    if (end->certain)
        gw_restore_check(ends->catalog, true);
    if (end->steps.size)
        take_steps(ends, trainer, end);
    last->pause = end->pause;
    last->due = end->due;
    last->exhaustive = end->exhaustive;
    trainer->logged.progress_changed = true;
    if (!end->steps.size && !end->repeats)
        return 0;
    last->repeats = end->repeats;
    last->in_step = end->in_step;
    return is_behind_snapshot(ends, trainer) ? 0 : end->due;
}

void gw_iterations_note_departure(gw_iteration_ends *ends, const gw_member *trainer)
{
    ends->ranks[trainer->index].pause = 0;
    ends->closed_last = trainer->presence == GW_CLOSED;
}

/* ---- Whether the frozen engines stand between two iterations ---- */

/*
 * A replacement that is out of step ends its iterations in the middle of the others', and cannot be
 * sure that it is in step. So it is believed only when no better trainer is active.
 */
static bool is_credible(const gw_iteration_ends *ends, const gw_member *trainer)
{
    for (const gw_member *m = ends->members->trainers;
         !trainer->initial && m < ends->members->servers; m++)
        if (m != trainer && gw_trainer_is_active(m) &&
            (m->initial || !ends->ranks[trainer->index].in_step))
            return false;
    return ends->ranks[trainer->index].steps.size;
}

/*
 * Whether the trainer has paused at the engines' steps. No step can close without it, unless it
 * waits in a barrier, so the tensors that it has left idle do not matter.
 */
static bool has_paused_here(const gw_iteration_ends *ends, const gw_member *trainer)
{
    step_list list = steps_of(ends, trainer);
    bool any = false;
    for (const gw_iteration_step *s = list.first; s != list.end; s++) {
        const gw_entry *entry = gw_entry_at(ends->catalog, s->tensor);
        if (!entry || !s->stride)
            continue;
        if (gw_entry_places_snapshot(entry) && entry->snapshot.step != s->step)
            return false;
        any = true;
    }
    return any;
}

/*
 * Whether every tensor is where `repeats` more iterations like the listed one would take it, apart
 * from steps that change nothing.
 */
static bool repeats_lead_here(const gw_iteration_ends *ends, const gw_member *trainer,
                              uint64_t repeats)
{
    step_list list = steps_of(ends, trainer);
    GW_EACH_ENTRY (entry, ends->catalog) {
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

static uint64_t repeats_so_far(const gw_iteration_ends *ends, const gw_member *trainer)
{
    step_list list = steps_of(ends, trainer);
    for (const gw_iteration_step *s = list.first; s != list.end; s++) {
        const gw_entry *entry = gw_entry_at(ends->catalog, s->tensor);
        if (entry && gw_entry_places_snapshot(entry) && s->slack < s->stride &&
            entry->snapshot.step + s->slack >= s->step)
            return (entry->snapshot.step + s->slack - s->step) / s->stride;
    }
    return 0;
}

static bool any_step_since_save(const gw_iteration_ends *ends)
{
    GW_EACH_ENTRY (entry, ends->catalog)
        if (gw_entry_places_snapshot(entry) && entry->snapshot.step != entry->saved_step)
            return true;
    return false;
}

bool gw_iterations_confirm(const gw_iteration_ends *ends)
{
    if (gw_in_rounds(ends->job) || !any_step_since_save(ends) ||
        (ends->closed_last && !gw_count_trainers(ends->members, GW_LIVE)))
        return true;
    GW_EACH_TRAINER (m, ends->members)
        if (is_credible(ends, m) &&
            (is_paused(ends, m) && gw_trainer_is_active(m)
                 ? has_paused_here(ends, m)
                 : repeats_lead_here(ends, m, ends->ranks[m->index].repeats)))
            return true;
    return false;
}

/* The best guess at an iteration's end, before any trainer has reported one. */
static bool all_have_advanced_alike(const gw_iteration_ends *ends)
{
    uint64_t common = GW_NO_STEP;
    GW_EACH_ENTRY (entry, ends->catalog) {
        uint64_t advance = entry->snapshot.step - entry->first_step;
        if (!gw_entry_places_snapshot(entry) || entry->from_checkpoint || entry->spec.stored ||
            (!advance && gw_spec_is_bookkeeping(&entry->spec)))
            continue;
        if (common != GW_NO_STEP && advance != common)
            return false;
        common = advance;
    }
    return true;
}

bool gw_iterations_predict(const gw_iteration_ends *ends)
{
    bool any_listed = false;
    GW_EACH_TRAINER (m, ends->members) {
        any_listed |= ends->ranks[m->index].steps.size || ends->ranks[m->index].exhaustive;
        if (is_credible(ends, m) &&
            (ends->ranks[m->index].in_step || ends->members->trainer_count == 1) &&
            !ends->ranks[m->index].exhaustive &&
            repeats_lead_here(ends, m, repeats_so_far(ends, m)))
            return true;
    }
    return !any_listed && all_have_advanced_alike(ends);
}

/* ---- Paused trainers ---- */

bool gw_iterations_any_paused(const gw_iteration_ends *ends)
{
    GW_EACH_TRAINER (m, ends->members)
        if (is_paused(ends, m) && is_credible(ends, m))
            return true;
    return false;
}

static void tell_to_proceed(gw_iteration_ends *ends, gw_member *trainer, gw_pause_wish wish,
                            bool release)
{
    gw_member_tell(trainer,
                   &(gw_msg){.type = GW_MSG_PROCEED,
                             .iteration = {.pause = release ? ends->ranks[trainer->index].pause : 0,
                                           .wish = wish}});
    ends->ranks[trainer->index].pause = release ? 0 : ends->ranks[trainer->index].pause;
}

void gw_iterations_wish(gw_iteration_ends *ends, gw_pause_wish wish, bool release)
{
    for (gw_member *m = ends->members->trainers;
         m < ends->members->servers && !gw_in_rounds(ends->job); m++)
        if (wish != GW_PAUSE_AT_NEXT || is_paused(ends, m))
            tell_to_proceed(ends, m, is_paused(ends, m) && release ? GW_PAUSE_AT_NEXT : wish,
                            release);
}

void gw_iterations_release_unneeded(gw_iteration_ends *ends, bool snapshotting, bool periodic_due)
{
    GW_EACH_TRAINER (m, ends->members) {
        if (!is_paused(ends, m))
            continue;
        bool needed = snapshotting ||
                      (periodic_due && ends->ranks[m->index].due && !is_behind_snapshot(ends, m));
        if (!needed || !is_credible(ends, m))
            tell_to_proceed(ends, m, snapshotting ? GW_PAUSE_AT_NEXT : GW_PAUSE_NOWHERE, true);
    }
}
