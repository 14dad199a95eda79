#include "server/coordinator/control/recovery.h"

#include <stdio.h>

#include "common/proto/conn.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/saver.h"
#include "server/coordinator/tensors/catalog.h"

#define LEAST_GRACE (400 * GW_MS)

/*
 * The server that hosted the last coordinator has been silent for `silence` already. It still gets
 * a moment to answer, since it may only be cut off from etcd.
 */
static void start_clocks(gw_coordinator *c, gw_time silence)
{
    gw_job *job = &c->job;
    gw_time dead_after = job->settings->job.dead_after;
    silence = GW_MIN(silence, dead_after - GW_MIN(dead_after / 2, LEAST_GRACE));
    job->phase_since = job->progressed = c->pause.since = c->barriers.since = gw_now(job);
    job->stop.grace_since = gw_now(job);
    c->deadlines.join_deadline = gw_now(job) + job->settings->job.join_timeout;
    GW_EACH_MEMBER (m, &c->members) {
        m->heard = gw_now(job);
        m->searching = *job->settings->server.etcd;
        if (m->process != c->recovery.host || m->process == job->config.own_process)
            continue;
        m->heard -= silence;
        snprintf(m->disconnect_reason, sizeof m->disconnect_reason,
                 "it hosted the coordinator, whose lease ran out");
    }
    GW_LIST_EACH (entry, &c->catalog.waiting, gw_entry, waiting)
        entry->since = gw_now(job);
}

static void go_on(gw_coordinator *c)
{
    gw_job *job = &c->job;
    c->recovery.host = job->config.own_process;
    job->outcome.on_trial = false;
    if (job->outcome.failure.status)
        gw_log(job->log, GW_LOG_ERROR, "%s", job->outcome.failure.text);
    c->moves.postponed = gw_save_pins_layout(&c->queue);
    gw_saver_recover(&c->saver);
}

static bool awaits_anyone(const gw_coordinator *c)
{
    GW_EACH_MEMBER (m, &c->members)
        if (m->process && m->presence != GW_DEAD && !m->end_acked)
            return true;
    return false;
}

void gw_recovery_resume(gw_coordinator *c, gw_time silence, bool on_trial)
{
    gw_job *job = &c->job;
    job->outcome.ended = job->phase == GW_ENDED;
    job->outcome.halted = job->phase == GW_HALTED;
    job->outcome.on_trial = on_trial;
    job->outcome.abandoned = on_trial && !awaits_anyone(c);
    start_clocks(c, silence);
    if (!on_trial)
        go_on(c);
}

bool gw_trial_admits(gw_coordinator *c, const gw_member *known)
{
    if (c->job.outcome.on_trial && known && !c->job.outcome.abandoned) {
        gw_log(c->job.log, GW_LOG_INFO, "%s has come back, so the job goes on",
               gw_member_name(known).text);
        start_clocks(c, 0);
        go_on(c);
    }
    c->recovery.newcomer |= !known;
    return !c->job.outcome.on_trial;
}

void gw_trial_review(gw_coordinator *c)
{
    const gw_settings *settings = c->job.settings;
    c->job.outcome.abandoned |=
        gw_now(&c->job) - c->job.phase_since >
        (c->recovery.newcomer ? settings->job.dead_after : gw_coordinator_patience(settings));
}
