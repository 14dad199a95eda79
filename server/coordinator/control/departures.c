#include "server/coordinator/control/departures.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/proto/view.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/control/servers.h"
#include "server/coordinator/control/stop.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/callers.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/members/ranks.h"
#include "server/coordinator/members/sites.h"
#include "server/coordinator/members/views.h"
#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/iterations.h"
#include "server/coordinator/sync/barriers.h"
#include "server/coordinator/tensors/declarations.h"
#include "server/coordinator/tensors/writes.h"

static void vacate(gw_coordinator *c, gw_member *trainer, gw_presence presence)
{
    trainer->presence = presence;
    trainer->in_barrier = false;
    gw_attachments_settle(&c->attachments, trainer->index);
    gw_iterations_note_departure(&c->ends, trainer);
    c->barriers.uneven = true;
    gw_writes_abandon(&c->catalog, trainer->index);
    gw_declarations_forget_rank(&c->catalog, trainer->index);
}

/* ---- Too few trainers ---- */

static gw_error stop_for_want_of_trainers(gw_coordinator *c, const char *cause, const char *then)
{
    char limit[64] = "";
    if (gw_ranks_needed(&c->members) < c->members.trainer_count)
        snprintf(limit, sizeof limit, ", which left fewer than min_trainers=%u",
                 gw_ranks_needed(&c->members));
    gw_error why;
    gw_error_set(&why, GW_ERR_JOB, "%s%s%s", cause, limit, then);
    gw_job_stop(c, why.status, why.text);
    return why;
}

static gw_time longest_pause(const gw_coordinator *c)
{
    return GW_MAX(c->job.settings->job.rejoin_wait, c->pause.stop_wait);
}

void gw_pause_end_if_enough(gw_coordinator *c)
{
    c->job.view.paused &= gw_ranks_too_few(&c->members) || gw_job_is_ending(&c->job);
    gw_publish_view(&c->members);
}

void gw_pause_tick(gw_coordinator *c)
{
    gw_time rejoin_wait = c->job.settings->job.rejoin_wait;
    char then[96] = "";
    if (!c->job.view.paused || gw_now(&c->job) - c->pause.since < longest_pause(c))
        return;
    if (rejoin_wait)
        snprintf(then, sizeof then, ", and no replacement joined within rejoin_wait=%gs",
                 gw_seconds(rejoin_wait));
    stop_for_want_of_trainers(c, c->pause.cause ? c->pause.cause : "a trainer died", then);
}

/* ---- Deaths ---- */

static const char *consequence_of_eviction(const gw_job *job, bool relaunched)
{
    if (gw_job_is_ending(job))
        return "the job goes on to its end";
    if (job->view.paused)
        return job->settings->job.rejoin_wait ? "steps wait for a replacement"
                                              : "the job is ending";
    return relaunched ? "a new process takes its rank" : "the others go on";
}

static void lose_trainer(gw_coordinator *c, gw_member *m, const char *cause)
{
    gw_job *job = &c->job;
    /* Before the job runs, nothing is lost if another process is waiting for the rank. */
    bool relaunched = job->phase == GW_JOINING && gw_callers_want_rank(&c->callers, m->index);
    vacate(c, m, GW_DEAD);
    if (gw_ranks_too_few(&c->members) && !job->view.paused && !relaunched) {
        gw_replace_text(&c->pause.cause, cause);
        c->pause.since = gw_now(job);
        c->pause.stop_wait = m->stopping && job->phase == GW_RUNNING ? job->config.stop_wait : 0;
        job->view.paused = true;
    }
    gw_error eviction;
    if (job->view.paused && !longest_pause(c) && !gw_job_is_ending(job)) {
        gw_error_set(&eviction, GW_ERR_EVICTED, "this trainer was evicted, and the job failed: %s",
                     stop_for_want_of_trainers(c, cause, "").text);
    } else {
        gw_error_set(&eviction, GW_ERR_EVICTED, "this trainer was evicted: %s", cause);
        gw_log(job->log, job->outcome.failure.status ? GW_LOG_DEBUG : GW_LOG_WARNING,
               "%s; it is evicted, and %s", cause, consequence_of_eviction(job, relaunched));
    }
    gw_replace_text(&m->eviction, eviction.text);
    gw_publish_view(&c->members);
}

/* A halted job has its cause already, and cannot go on without any of its servers. */
static void leave_halted_job(gw_coordinator *c, gw_member *m)
{
    if (m->role == GW_ROLE_SERVER) {
        gw_end_job(&c->members);
        return;
    }
    vacate(c, m, GW_CLOSED);
    m->end_acked |= !gw_fifo_size(&m->channel.unacked);
    gw_member_dismiss(m);
    gw_publish_view(&c->members);
}

void gw_member_lose(gw_coordinator *c, gw_member *m, const char *how)
{
    gw_error cause;
    if (c->job.phase == GW_HALTED) {
        leave_halted_job(c, m);
        return;
    }
    gw_error_set(&cause, GW_ERR_JOB, "%s %s", gw_member_name(m).text, how);
    if (m->declare_error && !strstr(how, m->declare_error)) /* say it only once */

        gw_append(cause.text, sizeof cause.text, ", after this error: %s", m->declare_error);
    if (m->role == GW_ROLE_TRAINER)
        lose_trainer(c, m, cause.text);
    else
        gw_servers_lose(c, m, cause.text);
    gw_member_dismiss(m);
}

void gw_member_exited(gw_coordinator *c, gw_member *m, gw_process_end end)
{
    char text[256];
    bool quiet = m->role == GW_ROLE_TRAINER && !end.signal;
    snprintf(text, sizeof text, "%s%s", end.text,
             m->presence == GW_ABSENT ? " before it joined"
             : quiet                  ? " without calling gw_close"
                                      : "");
    gw_channel_hang_up(&m->channel);
    m->end_acked = true;
    m->stopping |= quiet || (m->role == GW_ROLE_TRAINER && end.signal == SIGTERM);
    if (c->job.phase != GW_ENDED && (m->presence == GW_LIVE || m->presence == GW_ABSENT))
        gw_member_lose(c, m, text);
}

void gw_sites_update(gw_coordinator *c, const uint32_t *serials)
{
    for (uint32_t rank = 0; rank < c->members.trainer_count; rank++)
        c->members.trainers[rank].listed = serials[rank];
    GW_EACH_TRAINER (m, &c->members) {
        if (!m->site.serial || gw_site_is_listed(&c->members, m->site) || m->presence != GW_LIVE ||
            c->job.phase == GW_ENDED)
            continue;
        gw_error how;
        gw_error_set(&how, GW_ERR_JOB, "had its token %s withdrawn", gw_site_name(m->site).text);
        gw_member_lose(c, m, how.text);
    }
    gw_publish_view(&c->members);
}

/* ---- Leaving ---- */

/*
 * The trainer can train no more. If that ends the job, it stays as a survivor, and may still read.
 */
static void on_interrupted(gw_coordinator *c, gw_member *m)
{
    gw_job *job = &c->job;
    static const char how[] = "aborted: it was interrupted";
    if (job->phase == GW_HALTED)
        return;
    m->presence = GW_DEAD;
    bool fatal =
        gw_job_is_ending(job) || (gw_ranks_too_few(&c->members) && !job->settings->job.rejoin_wait);
    m->presence = GW_LIVE;
    if (!fatal || job->phase != GW_RUNNING || gw_in_rounds(job)) {
        m->stopping = true;
        gw_member_lose(c, m, how);
        return;
    }
    gw_words cause = gw_member_name(m);
    gw_append(cause.text, sizeof cause.text, " %s", how);
    m->in_barrier = false;
    m->survivor = job->view.paused = true;
    gw_writes_abandon(&c->catalog, m->index);
    gw_publish_view(&c->members);
    stop_for_want_of_trainers(c, cause.text, "");
}

void gw_on_leave(gw_coordinator *c, gw_member *m, const gw_outcome *leave)
{
    if (leave->status == GW_ERR_INTERRUPTED && m->role == GW_ROLE_TRAINER) {
        on_interrupted(c, m);
        return;
    }
    if (leave->status || m->role == GW_ROLE_SERVER || c->job.phase == GW_HALTED) {
        gw_error how;
        gw_error_set(&how, GW_ERR_JOB, "%s: %s",
                     leave->status == GW_ERR_JOB ? "aborted" : "gave up", leave->text);
        m->stopping |= m->role == GW_ROLE_TRAINER && leave->status == GW_ERR_JOB;
        gw_member_lose(c, m, how.text);
        return;
    }
    if (c->job.settings->job.max_trainers)
        gw_log(c->job.log, GW_LOG_INFO, "%s has left", gw_member_name(m).text);
    gw_barrier_note_close(&c->barriers, m, leave->id);
    vacate(c, m, GW_CLOSED);
    gw_member_dismiss(m);
    gw_publish_view(&c->members);
}
