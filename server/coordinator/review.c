#include "server/coordinator/review.h"

#include "server/coordinator/control/admission.h"
#include "server/coordinator/control/gauges.h"
#include "server/coordinator/control/grace.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/control/recovery.h"
#include "server/coordinator/control/servers.h"
#include "server/coordinator/control/stop.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/log/journal.h"
#include "server/coordinator/members/callers.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/members/ranks.h"
#include "server/coordinator/members/views.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/driver.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/status/report.h"
#include "server/coordinator/sync/barriers.h"
#include "server/coordinator/sync/rounds.h"
#include "server/coordinator/tensors/initial_values.h"
#include "server/coordinator/tensors/restore.h"

#define IDLE_TIMEOUT (30 * GW_SECOND)

/*
 * Callers that are kept waiting get heartbeats, so that they can tell that from a dead coordinator.
 */
static void review_callers(gw_coordinator *c)
{
    gw_job *job = &c->job;
    GW_LIST_EACH (caller, &c->callers.list, gw_caller, link) {
        bool waiting = gw_caller_is_waiting(caller);
        if (waiting && gw_now(job) - caller->answered >= gw_heartbeat_interval(job->settings)) {
            caller->answered = gw_now(job);
            gw_conn_send(caller->conn, &(gw_msg){.type = GW_MSG_HEARTBEAT});
        }
        if (caller->watching && !waiting && job->phase == GW_ENDED)
            gw_status_send(c, caller);
        if (caller->wants_rank)
            gw_admission_review_trainer(c, caller);
        else if (caller->wants_partitions)
            gw_admission_review_server(c, caller);
        else if (caller->answer && gw_job_has_stored(job, caller->answer_write))
            gw_caller_send_end(caller, caller->answer->status, caller->answer->text);
        else if (!waiting && gw_now(job) - caller->since > IDLE_TIMEOUT)
            gw_caller_end(caller, NULL);
    }
}

static void review_rounds(gw_coordinator *c)
{
    if (!gw_in_rounds(&c->job) || c->job.phase == GW_ENDED)
        return;
    gw_admission_evict_restarted(c);
    gw_rounds_review(&c->rounds, gw_saver_snapshot_pending(&c->saver));
}

/* ---- The job's phases ---- */

static void place_servers(gw_coordinator *c)
{
    uint32_t engines = gw_view_first_engine(&c->job.view, c->members.server_count);
    c->job.placed = engines <= GW_PARTITIONS && gw_gauges_start(&c->gauges, engines);
    if (!c->job.placed) {
        gw_fail_job(&c->members, GW_ERR_LIMIT,
                    "the servers have %u engines, and a job can have %d; lower engines", engines,
                    GW_PARTITIONS);
        return;
    }
    gw_servers_place(c);
    gw_publish_view(&c->members);
    gw_save_schedule_after(&c->queue, c->contents.step);
    gw_tell_servers(&c->members,
                    &(gw_msg){.type = GW_MSG_THAW, .save.step = c->queue.next_periodic});
    gw_restore_load(&c->catalog);
    if (*c->job.settings->job.checkpoint_dir)
        gw_saver_ask(&c->saver, (gw_save_request){.reason = GW_SAVE_TRIAL}, "");
}

static void try_start(gw_coordinator *c)
{
    GW_EACH_MEMBER (m, &c->members)
        if ((m->presence == GW_ABSENT && !gw_rounds_can_start_without(&c->rounds, m) &&
             !gw_rank_is_extra(m)) ||
            c->job.view.paused)
            return;
    for (uint32_t rank = 0; rank < c->members.trainer_count; rank++)
        if (gw_callers_want_rank(&c->callers, rank)) /* the rank's holder may be dead */
            return;
    gw_job_enter(&c->job, GW_RESTORING);
    if (!c->job.placed)
        place_servers(c);
}

static void run(gw_coordinator *c)
{
    gw_job_enter(&c->job, GW_RUNNING);
    uint32_t joined = c->members.trainer_count - gw_count_trainers(&c->members, GW_ABSENT);
    uint32_t servers = 0;
    for (uint32_t i = 0; i < c->members.server_count; i++)
        servers += c->members.servers[i].presence == GW_LIVE;
    gw_log(c->job.log, GW_LOG_INFO, "%s has joined: %u server%s and %u trainer%s",
           joined < c->job.settings->job.trainers ? "a quorum" : "everyone", servers,
           servers == 1 ? "" : "s", joined, joined == 1 ? "" : "s");
    gw_publish_view(&c->members);
    gw_send_view_to(&c->members, c->members.trainers, c->members.trainer_count);
}

/* Returns whether the trainers have finished. */
static bool try_finish(gw_coordinator *c)
{
    gw_job *job = &c->job;
    uint32_t lost = gw_count_trainers(&c->members, GW_DEAD);
    if (gw_count_trainers(&c->members, GW_LIVE) || job->view.paused ||
        !gw_list_empty(&c->queue.requests) || c->rounds.unapplied)
        return false;
    gw_restore_check(&c->catalog, false);
    if (job->phase == GW_ENDED)
        return false;
    if (job->settings->job.linger) {
        gw_job_enter(job, GW_LINGERING);
        gw_log(job->log, GW_LOG_INFO,
               "the last trainer has closed; lingering for new ones, until SIGTERM or Ctrl-C");
        if (*job->settings->job.checkpoint_dir) /* as if periodic, but the schedule stays */
            gw_saver_ask(&c->saver,
                         (gw_save_request){.reason = GW_SAVE_PERIODIC, .rescheduled = true}, "");
        return true;
    }
    gw_error done = {.status = GW_OK, .text = "the job finished"};
    if (lost)
        gw_append(done.text, sizeof done.text, ", having lost %u of %u trainers", lost,
                  c->members.trainer_count - gw_count_trainers(&c->members, GW_ABSENT));
    gw_job_stop(c, GW_OK, done.text);
    return true;
}

/* A job that can save no whole checkpoint would only train on for nothing. */
static void stop_if_half_written(gw_coordinator *c)
{
    bool periodic =
        c->saver.phase >= GW_SAVE_WRITING && gw_save_current(&c->queue)->reason == GW_SAVE_PERIODIC;
    const char *name = periodic ? gw_contents_half_written(&c->contents) : NULL;
    const gw_entry *entry = name ? gw_catalog_find(&c->catalog, name) : NULL;
    if (!entry || !entry->half_written)
        return;
    gw_error why;
    gw_error_set(&why, GW_ERR_JOB,
                 "a checkpoint is due, and '%s' is still half written by a trainer that died",
                 name);
    gw_job_stop(c, why.status, why.text);
}

/* The end also waits for the storage, so that no half-made checkpoint is left behind. */
static bool everyone_knows(const gw_coordinator *c)
{
    if (gw_now(&c->job) - c->job.phase_since > c->job.settings->job.dead_after)
        return true;
    GW_EACH_MEMBER (m, &c->members)
        if (gw_member_awaits_end(m))
            return false;
    return c->saver.phase == GW_SAVE_IDLE;
}

void gw_job_review(gw_coordinator *c)
{
    gw_job *job = &c->job;
    if (c->catalog.model_fixed)
        gw_restore_check(&c->catalog, true);
    review_rounds(c);
    review_callers(c);
    if (job->outcome.on_trial) {
        gw_trial_review(c);
        return;
    }
    if (job->phase == GW_JOINING)
        try_start(c);
    if (job->phase == GW_RESTORING && !c->catalog.restore.loading && !job->view.paused &&
        gw_list_empty(&c->queue.requests))
        run(c);
    if (job->phase == GW_RUNNING) {
        gw_initial_values_review(&c->catalog);
        gw_barrier_review(&c->barriers);
    }
    gw_servers_review(c);
    gw_saver_review(&c->saver);
    if (job->phase == GW_RUNNING && !job->view.paused)
        stop_if_half_written(c);
    if (job->phase == GW_RUNNING && !gw_job_is_ending(job) && try_finish(c))
        gw_saver_review(&c->saver);
    if (gw_job_is_ending(job)) {
        gw_grace_review(c);
        gw_saver_review(&c->saver);
    }
    job->outcome.ending = job->outcome.ended || gw_job_is_ending(job);
    gw_journal_review(c);
    if (job->phase == GW_ENDED)
        job->outcome.everyone_knows = gw_job_is_all_stored(job) && everyone_knows(c);
}
