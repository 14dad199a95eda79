#include "server/coordinator/coordinator.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/checkpoint/files.h"
#include "server/coordinator/control/deadlines.h"
#include "server/coordinator/control/departures.h"
#include "server/coordinator/control/gauges.h"
#include "server/coordinator/control/heartbeats.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/control/recovery.h"
#include "server/coordinator/control/stop.h"
#include "server/coordinator/dispatch.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/log/journal.h"
#include "server/coordinator/log/stored.h"
#include "server/coordinator/members/callers.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/review.h"
#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/driver.h"
#include "server/coordinator/snapshot/iterations.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/saver.h"
#include "server/coordinator/snapshot/unsaved.h"
#include "server/coordinator/sync/barriers.h"
#include "server/coordinator/sync/rounds.h"
#include "server/coordinator/tensors/catalog.h"
#include "server/coordinator/tensors/restore.h"

/* ---- Life ---- */

/* Points each module at the lower ones that it uses. */
static void connect_modules(gw_coordinator *c)
{
    c->callers = (gw_callers){.job = &c->job};
    c->members = (gw_members){.job = &c->job, .callers = &c->callers};
    c->catalog = (gw_catalog){.job = &c->job, .members = &c->members};
    c->barriers = (gw_barriers){.job = &c->job, .members = &c->members};
    c->rounds = (gw_round_state){
        .job = &c->job, .members = &c->members, .catalog = &c->catalog, .barriers = &c->barriers};
    c->contents = (gw_contents){.job = &c->job, .catalog = &c->catalog};
    c->attachments = (gw_attachments){
        .job = &c->job, .members = &c->members, .catalog = &c->catalog, .contents = &c->contents};
    c->ends = (gw_iteration_ends){.job = &c->job, .members = &c->members, .catalog = &c->catalog};
    c->unsaved = (gw_unsaved_state){.job = &c->job, .members = &c->members, .catalog = &c->catalog};
    c->queue = (gw_save_queue){
        .job = &c->job, .callers = &c->callers, .members = &c->members, .contents = &c->contents};
    c->saver = (gw_saver){.job = &c->job,
                          .members = &c->members,
                          .catalog = &c->catalog,
                          .contents = &c->contents,
                          .attachments = &c->attachments,
                          .ends = &c->ends,
                          .unsaved = &c->unsaved,
                          .queue = &c->queue};
    c->gauges = (gw_gauges){
        .job = &c->job, .members = &c->members, .catalog = &c->catalog, .contents = &c->contents};
    c->members.events = gw_dispatch_member_events();
    gw_list_init(&c->callers.list);
    gw_save_queue_init(&c->queue);
}

static bool allocate_modules(gw_coordinator *c, const gw_coordinator_config *config)
{
    c->journal = gw_journal_new();
    return c->journal && gw_job_init(&c->job, config) && gw_members_init(&c->members) &&
           gw_catalog_init(&c->catalog) && gw_barriers_init(&c->barriers) &&
           gw_round_state_init(&c->rounds) && gw_attachments_init(&c->attachments) &&
           gw_iteration_ends_init(&c->ends) && gw_unsaved_state_init(&c->unsaved);
}

static gw_status restore(gw_coordinator *c, const gw_manifest *manifest, gw_error *err)
{
    if (gw_restore_add_entries(&c->catalog, manifest, err))
        return err->status;
    for (size_t i = 0; i < manifest->attached_count; i++) {
        const gw_ckpt_attached *state = &manifest->attached[i];
        if (state->rank < c->members.trainer_count)
            gw_coordinator_attach(c, state->rank, (gw_bytes){state->data, state->bytes});
    }
    c->contents.step = c->rounds.open = manifest->step;
    c->job.last_checkpoint_id = manifest->id;
    return GW_OK;
}

static gw_status start(gw_coordinator *c, const gw_coordinator_config *config, gw_error *err)
{
    connect_modules(c);
    if (!allocate_modules(c, config))
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    gw_deadlines_begin_joining(c);
    c->recovery.host = config->own_process;
    if (config->restore && restore(c, config->restore, err))
        return err->status;
    return config->state.size ? gw_state_read(c, config->state, err) : GW_OK;
}

gw_status gw_coordinator_new(const gw_coordinator_config *config, gw_coordinator **out,
                             gw_error *err)
{
    gw_coordinator *c = calloc(1, sizeof *c);
    if (!c)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    if (start(c, config, err)) {
        gw_coordinator_free(c);
        return err->status;
    }
    *out = c;
    return GW_OK;
}

void gw_coordinator_hang_up(gw_coordinator *c)
{
    gw_members_hang_up(&c->members);
}

void gw_coordinator_free(gw_coordinator *c)
{
    if (!c)
        return;
    gw_members_hang_up(&c->members);
    free(c->journal);
    free(c->pause.cause);
    gw_gauges_free(&c->gauges);
    gw_saver_reset(&c->saver);
    gw_save_queue_clear(&c->queue);
    gw_unsaved_state_free(&c->unsaved);
    gw_iteration_ends_free(&c->ends);
    gw_attachments_free(&c->attachments);
    gw_round_state_free(&c->rounds);
    gw_barriers_free(&c->barriers);
    gw_catalog_free(&c->catalog);
    gw_members_free(&c->members);
    gw_job_free(&c->job);
    free(c);
}

/* ---- Events ---- */

void gw_coordinator_accept(gw_coordinator *c, gw_conn *conn)
{
    gw_dispatch_accept(c, conn);
}

void gw_coordinator_tick(gw_coordinator *c)
{
    if (c->job.phase != GW_ENDED && !c->job.outcome.on_trial)
        gw_heartbeats_tick(c);
    if (c->job.phase != GW_ENDED && !c->job.outcome.on_trial)
        gw_deadlines_tick(c);
    gw_job_review(c);
}

void gw_coordinator_stored(gw_coordinator *c, const char *path, const gw_error *outcome)
{
    gw_saver_on_stored(&c->saver, path, outcome);
    gw_job_review(c);
}

void gw_coordinator_kept(gw_coordinator *c)
{
    gw_journal_on_stored(c);
    gw_job_review(c);
}

void gw_coordinator_resume(gw_coordinator *c, gw_time silence, bool on_trial)
{
    gw_recovery_resume(c, silence, on_trial);
    gw_job_review(c);
}

void gw_coordinator_list_sites(gw_coordinator *c, const uint32_t *serials)
{
    gw_sites_update(c, serials);
    gw_job_review(c);
}

void gw_coordinator_trainer_exited(gw_coordinator *c, uint32_t rank, gw_process_end end)
{
    gw_member_exited(c, &c->members.trainers[rank], end);
    gw_job_review(c);
}

void gw_coordinator_server_exited(gw_coordinator *c, const char *host, uint32_t pid,
                                  gw_process_end end)
{
    gw_member *m = gw_members_find_server(&c->members, host, pid);
    if (m) {
        gw_member_exited(c, m, end);
        gw_job_review(c);
    } else if (!c->job.placed) {
        gw_fail_job(&c->members, GW_ERR_JOB, "a server (host %s, pid %u) %s before it joined", host,
                    pid, end.text);
    }
}

void gw_coordinator_fail(gw_coordinator *c, gw_status status, const char *format, ...)
{
    char cause[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    gw_fail_job(&c->members, status, "%s", cause);
}

void gw_coordinator_signal(gw_coordinator *c, unsigned nth, const char *cause)
{
    gw_job_signal(c, nth, cause);
}

/* ---- What a launcher sets and asks ---- */

void gw_coordinator_let_ranks_race(gw_coordinator *c)
{
    c->members.ranks_race = true;
}

void gw_coordinator_reserve_ranks(gw_coordinator *c)
{
    c->members.ranks_reserved = true;
}

void gw_coordinator_watch_trainers(gw_coordinator *c)
{
    c->job.launched = true;
}

void gw_coordinator_let_trainers_finish(gw_coordinator *c, bool allowed)
{
    c->job.stop.may_finish_step = allowed;
}

void gw_coordinator_attach(gw_coordinator *c, uint32_t rank, gw_bytes state)
{
    gw_on_attach(&c->attachments, &c->members.trainers[rank], &(gw_save){.list = state});
}

gw_bytes gw_coordinator_attached(const gw_coordinator *c, uint32_t rank)
{
    return gw_buf_bytes(&c->attachments.ranks[rank].history[0].bytes);
}

uint32_t gw_coordinator_incarnation(const gw_coordinator *c, uint32_t rank)
{
    return c->members.trainers[rank].incarnation;
}

gw_presence gw_coordinator_trainer(const gw_coordinator *c, uint32_t rank, uint32_t *pid)
{
    *pid = c->members.trainers[rank].pid;
    return c->members.trainers[rank].presence;
}

gw_presence gw_coordinator_server(const gw_coordinator *c, const char *host, uint32_t pid)
{
    const gw_member *m = gw_members_find_server(&c->members, host, pid);
    return m ? m->presence : GW_ABSENT;
}

const gw_job_outcome *gw_coordinator_outcome(const gw_coordinator *c)
{
    return &c->job.outcome;
}
