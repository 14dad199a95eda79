/* Everything that the job is waiting for, in words: for warnings, for status, and for deadlines. */
#include "server/coordinator/state.h"

#include <inttypes.h>

#include "server/coordinator/ranks.h"
#include "server/coordinator/rounds.h"
#include "server/coordinator/saving.h"

#define SAY(note, ...) gw_append((note)->text, sizeof(note)->text, __VA_ARGS__)

static gw_ranks ranks_that_are(const gw_coordinator *c, gw_presence presence)
{
    gw_ranks ranks = {0};
    for (uint32_t rank = 0; rank < c->trainer_count; rank++)
        if (c->trainers[rank].presence == presence &&
            (presence != GW_ABSENT || !gw_rank_is_extra(&c->trainers[rank])))
            gw_ranks_add(&ranks, rank);
    return ranks;
}

static gw_words who(const gw_coordinator *c, const gw_ranks *ranks)
{
    bool one = ranks->count == 1 && ranks->first[0] < c->trainer_count;
    return one ? gw_member_name(&c->trainers[ranks->first[0]]) : gw_ranks_text(ranks);
}

static bool for_members(const gw_coordinator *c, gw_wait_note *note)
{
    if (c->view.paused) {
        note->age = gw_now(c) - c->paused_since;
        note->ranks = ranks_that_are(c, GW_DEAD);
        SAY(note, "steps wait for a replacement of %s", gw_ranks_text(&note->ranks).text);
    } else if (c->phase == GW_JOINING) {
        uint32_t servers = 0;
        for (uint32_t i = 0; i < c->server_count; i++)
            servers += c->servers[i].presence == GW_ABSENT;
        note->age = gw_now(c) - c->phase_since;
        note->ranks = ranks_that_are(c, GW_ABSENT);
        SAY(note, "waiting for %s%s", gw_ranks_text(&note->ranks).text,
            note->ranks.count && servers ? " and " : "");
        if (servers)
            SAY(note, "%u of %u servers", servers, c->server_count);
        SAY(note, "%s to join",
            note->ranks.count || servers ? "" : "one of two processes with the same rank");
    }
    note->timed = false;
    return *note->text;
}

static bool for_step(const gw_coordinator *c, gw_wait_note *note)
{
    if (gw_in_rounds(c))
        return gw_rounds_wait(c, note);
    const gw_report *worst = NULL;
    for (uint32_t i = 0; c->reports && i < c->view.engine_count; i++)
        if (c->reports[i].stuck_for > (worst ? worst->stuck_for : 0) &&
            gw_entry_at(c, c->reports[i].stuck_tensor))
            worst = &c->reports[i];
    if (!worst)
        return false;
    note->age = worst->stuck_for;
    note->ranks = worst->stuck_on;
    const gw_spec *spec = &gw_entry_at(c, worst->stuck_tensor)->spec;
    if (worst->stuck_reader)
        SAY(note, "rank %u is more than staleness=%" PRIu64 " pushes ahead, and its pull",
            worst->stuck_reader - 1, gw_bound_value(spec->options.staleness));
    else
        SAY(note, "step %" PRIu64, worst->stuck_step);
    SAY(note, " of '%s' waits for %s", spec->name,
        note->ranks.count           ? who(c, &note->ranks).text
        : c->settings->replicas > 1 ? "a backup, or for old versions to be released"
                                    : "readers or a checkpoint to release old versions");
    return true;
}

/* While steps go on, those who are not in the barrier are merely working through more data. */
static bool for_barrier(const gw_coordinator *c, gw_wait_note *note)
{
    bool entered = false;
    for (const gw_member *m = c->trainers; m < c->servers; m++) {
        entered |= m->in_barrier;
        if (gw_barrier_awaits(m))
            gw_ranks_add(&note->ranks, m->index);
    }
    if (!entered || c->view.paused)
        return false;
    note->age = gw_now(c) - GW_MAX(c->barrier_since, c->progressed);
    SAY(note, "a barrier waits for %s", who(c, &note->ranks).text);
    return true;
}

static bool for_tensor(const gw_coordinator *c, gw_wait_note *note)
{
    if (gw_list_empty(&c->waiting))
        return false;
    const gw_entry *entry = GW_OWNER(c->waiting.next, const gw_entry, waiting);
    note->age = gw_now(c) - entry->since;
    if (entry->state == GW_MAKING) {
        SAY(note, "'%s' waits for %u of the servers' engines to %s it", entry->spec.name,
            entry->unanswered, gw_entry_is_restored(entry) ? "load" : "make");
        return true;
    }
    gw_ranks_add(&note->ranks, gw_first_values_await(c, entry));
    SAY(note, "'%s' waits for first values (gw_init) from %s", entry->spec.name,
        who(c, &note->ranks).text);
    return true;
}

static bool for_checkpoint(const gw_coordinator *c, gw_wait_note *note)
{
    const gw_saver *saver = &c->saver;
    if (saver->phase == GW_SAVE_IDLE)
        return false;
    note->age = gw_now(c) - (saver->seeking ? saver->sought : saver->since);
    if (!gw_save_with_engines(saver))
        SAY(note, "a checkpoint waits for the coordinator's file system");
    else if (saver->seeking)
        SAY(note, "a checkpoint waits for the trainers to end their iteration");
    else if (saver->unanswered)
        SAY(note, "a checkpoint waits for %u of the servers' engines to %s", saver->unanswered,
            saver->phase == GW_SAVE_WRITING ? "write their files" : "reach its step");
    else
        SAY(note, "a checkpoint waits for the trainers' attached state");
    bool stalled = gw_now(c) - saver->progressed >= c->settings->step_timeout;
    note->timed = !gw_save_with_engines(saver) ||
                  (saver->unanswered && saver->phase != GW_SAVE_SNAPSHOTTING && stalled);
    return true;
}

/* Whether a trainer waits for the checkpoint under way, or a step for the memory that it holds. */
static bool checkpoint_holds_up_steps(const gw_coordinator *c)
{
    if (c->saver.phase == GW_SAVE_IDLE || c->saver.seeking)
        return false;
    GW_LIST_EACH (request, &c->saver.requests, const gw_save_request, link)
        if (request->member)
            return true;
    for (uint32_t i = 0; i < c->view.engine_count; i++)
        if (c->reports[i].stuck_for && !c->reports[i].stuck_on.count)
            return true;
    return gw_iterations_any_paused(c);
}

size_t gw_waits_list(const gw_coordinator *c, gw_wait_note notes[GW_MAX_WAITS])
{
    static bool (*const finders[GW_MAX_WAITS])(const gw_coordinator *, gw_wait_note *) = {
        for_members, for_step, for_tensor, for_barrier, for_checkpoint};
    size_t count = 0;
    for (size_t i = 0; i < GW_MAX_WAITS && c->phase != GW_ENDED; i++) {
        if (gw_job_is_ending(c) && finders[i] != for_checkpoint && !c->round.unapplied)
            continue;
        notes[count].timed = /* a checkpoint has a limit of its own */
            !c->saver.held_up || gw_now(c) - c->saver.held_up >= c->settings->step_timeout;
        notes[count].ranks = (gw_ranks){0};
        *notes[count].text = '\0';
        count += finders[i](c, &notes[count]);
    }
    return count;
}

void gw_coordinator_watch_trainers(gw_coordinator *c)
{
    c->launched = true;
}

/* Whether all who have yet to join are trainers that the launcher has started and sees alive. */
static bool awaits_only_the_living(const gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < gw_members_end(c); m++)
        if (m->presence == GW_ABSENT && (m->role == GW_ROLE_SERVER || m->incarnation))
            return false;
    return c->launched;
}

static void tick_joining(gw_coordinator *c, const gw_wait_note *note)
{
    bool overdue = gw_now(c) >= c->join_deadline && !c->view.paused;
    if (overdue && awaits_only_the_living(c) && note->age >= c->settings->step_timeout) {
        gw_coordinator_fail(c, GW_ERR_TIMEOUT,
                            "step_timeout=%gs ran out, still %s; raise it if a trainer needs "
                            "longer to prepare before it connects",
                            gw_seconds(c->settings->step_timeout), note->text);
    } else if (overdue && !awaits_only_the_living(c)) {
        gw_coordinator_fail(c, GW_ERR_TIMEOUT,
                            "the shortest join_timeout of any member ran out after %.1fs, still %s",
                            gw_seconds(note->age), note->text);
    } else if (gw_now(c) >= c->next_notice) {
        gw_msg notice = gw_outcome_msg(GW_MSG_NOTICE, GW_OK, note->text);
        c->next_notice = gw_now(c) + GW_MIN(4 * note->age, 60 * GW_SECOND);
        gw_log(c->config.log, GW_LOG_INFO, "%s", note->text);
        for (gw_member *m = c->trainers; m < gw_members_end(c); m++)
            gw_member_tell(m, &notice);
    }
}

/* When it is trainers that are waited for, the servers can still save. */
static void time_out(gw_coordinator *c, const gw_wait_note *note)
{
    gw_error why;
    gw_error_set(&why, GW_ERR_TIMEOUT, "%s, and has for step_timeout=%gs", note->text,
                 gw_seconds(c->settings->step_timeout));
    c->saver.hurried = true;
    if (note->ranks.count && !gw_job_is_ending(c))
        gw_job_stop(c, why.status, why.text);
    else
        gw_coordinator_fail(c, why.status, "%s", why.text);
}

void gw_waits_tick(gw_coordinator *c)
{
    gw_time limit = c->settings->step_timeout,
            warn_after = GW_MIN(limit / 4, (gw_in_rounds(c) ? 300 : 30) * GW_SECOND);
    gw_wait_note notes[GW_MAX_WAITS];
    if (checkpoint_holds_up_steps(c))
        c->saver.held_up = gw_now(c);
    size_t count = gw_waits_list(c, notes);
    bool may_warn = gw_now(c) >= c->next_warning;
    if (c->phase == GW_JOINING) {
        if (count)
            tick_joining(c, notes);
        return;
    }
    for (const gw_wait_note *note = notes; note < notes + count && c->phase != GW_ENDED; note++) {
        if (note->timed && note->age >= limit) {
            time_out(c, note);
            return;
        }
        if (may_warn && note->age >= warn_after) {
            c->next_warning = gw_now(c) + warn_after;
            gw_log(c->config.log, GW_LOG_WARNING, "%s (%.1fs so far)", note->text,
                   gw_seconds(note->age));
        }
    }
}
