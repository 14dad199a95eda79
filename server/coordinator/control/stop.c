#include "server/coordinator/control/stop.h"

#include "server/coordinator/control/modules.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/snapshot/contents.h"
#include "server/coordinator/snapshot/driver.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/saver.h"

void gw_job_stop(gw_coordinator *c, gw_status status, const char *cause)
{
    gw_job *job = &c->job;
    if (gw_job_is_ending(job))
        return;
    if (job->phase == GW_RUNNING || job->phase == GW_LINGERING)
        gw_replace_text(&job->stop.cause, cause);
    if (!gw_job_is_ending(job)) {
        gw_decide_outcome(&c->members, status, cause, "");
        gw_end_job(&c->members);
        return;
    }
    job->stop.finished = !status;
    job->stop.status = status;
    job->outcome.ending = true;
    /* A snapshot may be waiting for a step that will never close now. */
    if (c->saver.phase == GW_SAVE_SNAPSHOTTING && gw_contents_torn(&c->contents))
        gw_saver_restart(&c->saver);
    if (!*job->settings->job.checkpoint_dir) {
        gw_decide_after_last_save(&c->members, &(gw_error){.status = GW_OK, .text = ""});
        return;
    }
    if (status)
        gw_log(job->log, GW_LOG_INFO, "%s; saving a checkpoint first", cause);
    gw_saver_ask(&c->saver, (gw_save_request){.reason = GW_SAVE_FINAL}, "");
}

/* Under a launcher, it is the launcher that cuts the grace period short, by ending its trainers. */
void gw_job_signal(gw_coordinator *c, unsigned nth, const char *cause)
{
    gw_job *job = &c->job;
    job->stop.signalled = true;
    job->stop.hurried |= nth > 1;
    if (job->phase == GW_ENDED) /* stop waiting for trainers that may be long gone */
        GW_EACH_TRAINER (m, &c->members)
            m->end_acked = true;
    else if (nth > 2 || (nth > 1 && gw_outcome_is_decided(job) && !job->launched))
        gw_fail_job(&c->members, GW_ERR_JOB, "%s", cause);
    else if (job->phase == GW_LINGERING)
        gw_job_stop(c, GW_OK, "the job finished");
    else
        gw_job_stop(c, GW_ERR_JOB, cause);
}
