#include "server/coordinator/control/grace.h"

#include "common/config/grace.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/driver.h"
#include "server/coordinator/snapshot/queue.h"

#define SIGNAL_SPREAD GW_SECOND /* between a scheduler's signals to the processes of a job */

/* Whether some trainers have stopped in the middle of a step. Those who wait in it cannot read. */
static bool step_is_abandoned(const gw_coordinator *c)
{
    for (uint32_t i = 0; i < c->job.view.engine_count; i++)
        if (c->gauges.reports[i].stuck_for >=
            GW_MIN(2 * c->job.settings->job.dead_after, gw_grace_period() / 3))
            return true;
    return false;
}

/* When a server has been signalled, the launcher's own signal may still be on its way. */
static bool may_train_on(const gw_coordinator *c)
{
    const gw_job *job = &c->job;
    bool expects_signal =
        job->launched && job->stop.signalled && gw_now(job) - job->stop.grace_since < SIGNAL_SPREAD;
    return !job->view.paused && (job->stop.may_finish_step || expects_signal);
}

static bool is_halting(const gw_coordinator *c)
{
    GW_LIST_EACH (request, &c->queue.requests, const gw_save_request, link)
        if (request->reason == GW_SAVE_HALT)
            return true;
    return false;
}

static void review_training(gw_coordinator *c)
{
    gw_job *job = &c->job;
    job->outcome.trains_on = job->progressed > job->stop.grace_since + 2 * SIGNAL_SPREAD;
    if (may_train_on(c) && (gw_in_rounds(job) || !step_is_abandoned(c)))
        return;
    job->stop.hurried |= may_train_on(c);
    if (gw_in_rounds(job))
        gw_end_job(&c->members);
    else if (!is_halting(c))
        gw_saver_ask(&c->saver, (gw_save_request){.reason = GW_SAVE_HALT}, "(none)");
}

void gw_grace_review(gw_coordinator *c)
{
    gw_job *job = &c->job;
    /* For a snapshot, engines close a half-closed step without the dead trainers' gradients. */
    c->saver.step_was_torn |= gw_job_is_ending(job) && job->view.paused &&
                              c->saver.phase == GW_SAVE_WRITING && gw_contents_torn(&c->contents);
    if (!job->outcome.failure.status || job->phase == GW_ENDED)
        return;
    if (!gw_count_trainers(&c->members, GW_LIVE) ||
        gw_now(job) - job->stop.grace_since > gw_grace_period())
        gw_end_job(&c->members);
    else if (job->phase != GW_HALTED)
        review_training(c);
}
