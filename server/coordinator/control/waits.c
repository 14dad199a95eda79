#include "server/coordinator/control/waits.h"

#include <inttypes.h>

#include "common/proto/view.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/ranks.h"
#include "server/coordinator/snapshot/saver.h"
#include "server/coordinator/sync/barriers.h"
#include "server/coordinator/sync/rounds.h"
#include "server/coordinator/tensors/catalog.h"
#include "server/coordinator/tensors/initial_values.h"

#define SAY(note, ...) gw_append((note)->text, sizeof(note)->text, __VA_ARGS__)

static gw_ranks ranks_that_are(const gw_coordinator *c, gw_presence presence)
{
    gw_ranks ranks = {0};
    for (uint32_t rank = 0; rank < c->members.trainer_count; rank++)
        if (c->members.trainers[rank].presence == presence &&
            (presence != GW_ABSENT || !gw_rank_is_extra(&c->members.trainers[rank])))
            gw_ranks_add(&ranks, rank);
    return ranks;
}

static gw_words who(const gw_coordinator *c, const gw_ranks *ranks)
{
    bool one = ranks->count == 1 && ranks->first[0] < c->members.trainer_count;
    return one ? gw_member_name(&c->members.trainers[ranks->first[0]]) : gw_ranks_text(ranks);
}

static bool for_members(const gw_coordinator *c, gw_wait_note *note)
{
    const gw_job *job = &c->job;
    if (job->view.paused) {
        note->age = gw_now(job) - c->pause.since;
        note->ranks = ranks_that_are(c, GW_DEAD);
        SAY(note, "steps wait for a replacement of %s", gw_ranks_text(&note->ranks).text);
    } else if (job->phase == GW_JOINING) {
        uint32_t servers = 0;
        for (uint32_t i = 0; i < c->members.server_count; i++)
            servers += c->members.servers[i].presence == GW_ABSENT;
        note->age = gw_now(job) - job->phase_since;
        note->ranks = ranks_that_are(c, GW_ABSENT);
        SAY(note, "waiting for %s%s", gw_ranks_text(&note->ranks).text,
            note->ranks.count && servers ? " and " : "");
        if (servers)
            SAY(note, "%u of %u servers", servers, c->members.server_count);
        SAY(note, "%s to join",
            note->ranks.count || servers ? "" : "one of two processes with the same rank");
    }
    note->timed = false;
    return *note->text;
}

/* Sites may train for as long as they like, so the wait starts with the first upload. */
static bool for_round(const gw_coordinator *c, gw_wait_note *note)
{
    gw_round_census sites = gw_rounds_census(&c->rounds);
    note->age = gw_now(&c->job) - c->rounds.since;
    if (c->rounds.unapplied) {
        gw_append(note->text, sizeof note->text,
                  "round %" PRIu64 " waits for %u of the servers' engines to apply it",
                  c->rounds.open - 1, c->rounds.unapplied);
    } else if (c->rounds.begun && !c->job.view.paused &&
               (sites.active.count || sites.expected.count)) {
        note->ranks = sites.active.count ? sites.active : sites.expected;
        note->timed = sites.active.count &&
                      (!c->job.settings->job.quorum || /* else round_time ends the wait */
                       sites.whole < c->job.settings->job.quorum);
        gw_append(note->text, sizeof note->text,
                  "round %" PRIu64 " waits for the whole model of %s", c->rounds.open,
                  gw_ranks_text(&note->ranks).text);
    }
    return *note->text;
}

static bool for_step(const gw_coordinator *c, gw_wait_note *note)
{
    if (gw_in_rounds(&c->job))
        return for_round(c, note);
    const gw_report *worst = NULL;
    for (uint32_t i = 0; c->job.placed && i < c->job.view.engine_count; i++)
        if (c->gauges.reports[i].stuck_for > (worst ? worst->stuck_for : 0) &&
            gw_entry_at(&c->catalog, c->gauges.reports[i].stuck_tensor))
            worst = &c->gauges.reports[i];
    if (!worst)
        return false;
    note->age = worst->stuck_for;
    note->ranks = worst->stuck_on;
    const gw_spec *spec = &gw_entry_at(&c->catalog, worst->stuck_tensor)->spec;
    if (worst->stuck_reader)
        SAY(note, "rank %u is more than staleness=%" PRIu64 " pushes ahead, and its pull",
            worst->stuck_reader - 1, gw_bound_value(spec->options.staleness));
    else
        SAY(note, "step %" PRIu64, worst->stuck_step);
    SAY(note, " of '%s' waits for %s", spec->name,
        note->ranks.count                   ? who(c, &note->ranks).text
        : c->job.settings->job.replicas > 1 ? "a backup, or for old versions to be released"
                                            : "readers or a checkpoint to release old versions");
    return true;
}

/* While steps go on, the ranks that are not in the barrier are merely working through more data. */
static bool for_barrier(const gw_coordinator *c, gw_wait_note *note)
{
    bool entered = false;
    GW_EACH_TRAINER (m, &c->members) {
        entered |= m->in_barrier;
        if (gw_barrier_awaits(&c->barriers, m))
            gw_ranks_add(&note->ranks, m->index);
    }
    if (!entered || c->job.view.paused)
        return false;
    note->age = gw_now(&c->job) - GW_MAX(c->barriers.since, c->job.progressed);
    SAY(note, "a barrier waits for %s", who(c, &note->ranks).text);
    return true;
}

static bool for_tensor(const gw_coordinator *c, gw_wait_note *note)
{
    if (gw_list_empty(&c->catalog.waiting))
        return false;
    const gw_entry *entry = GW_OWNER(c->catalog.waiting.next, const gw_entry, waiting);
    note->age = gw_now(&c->job) - entry->since;
    if (entry->state == GW_MAKING) {
        SAY(note, "'%s' waits for %u of the servers' engines to %s it", entry->spec.name,
            entry->unanswered, gw_entry_is_restored(entry) ? "load" : "make");
        return true;
    }
    gw_ranks_add(&note->ranks, gw_initial_values_root(&c->catalog, entry));
    SAY(note, "'%s' waits for initial values (gw_init) from %s", entry->spec.name,
        who(c, &note->ranks).text);
    return true;
}

static bool for_checkpoint(const gw_coordinator *c, gw_wait_note *note)
{
    if (c->saver.phase == GW_SAVE_IDLE)
        return false;
    note->age = gw_now(&c->job) - (c->saver.seeking ? c->saver.sought : c->saver.since);
    if (!gw_saver_is_with_engines(&c->saver))
        SAY(note, "a checkpoint waits for the coordinator's file system");
    else if (c->saver.seeking)
        SAY(note, "a checkpoint waits for the trainers to end their iteration");
    else if (c->saver.unanswered)
        SAY(note, "a checkpoint waits for %u of the servers' engines to %s", c->saver.unanswered,
            c->saver.phase == GW_SAVE_WRITING ? "write their files" : "reach its step");
    else
        SAY(note, "a checkpoint waits for the trainers' attached state");
    bool stalled = gw_now(&c->job) - c->saver.progressed >= c->job.settings->job.step_timeout;
    note->timed = !gw_saver_is_with_engines(&c->saver) ||
                  (c->saver.unanswered && c->saver.phase != GW_SAVE_SNAPSHOTTING && stalled);
    return true;
}

size_t gw_waits_list(const gw_coordinator *c, gw_wait_note notes[GW_MAX_WAITS])
{
    static bool (*const finders[GW_MAX_WAITS])(const gw_coordinator *, gw_wait_note *) = {
        for_members, for_step, for_tensor, for_barrier, for_checkpoint};
    size_t count = 0;
    for (size_t i = 0; i < GW_MAX_WAITS && c->job.phase != GW_ENDED; i++) {
        if (gw_job_is_ending(&c->job) && finders[i] != for_checkpoint && !c->rounds.unapplied)
            continue;
        notes[count].timed = /* not while a checkpoint is what holds up the steps */
            !c->deadlines.held_up ||
            gw_now(&c->job) - c->deadlines.held_up >= c->job.settings->job.step_timeout;
        notes[count].ranks = (gw_ranks){0};
        *notes[count].text = '\0';
        count += finders[i](c, &notes[count]);
    }
    return count;
}
