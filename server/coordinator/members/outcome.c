#include "server/coordinator/members/outcome.h"

#include <stdarg.h>
#include <stdio.h>

#include "server/coordinator/members/callers.h"

void gw_end_job(gw_members *members)
{
    gw_job *job = members->job;
    const gw_error *outcome = &job->outcome.failure;
    if (job->phase == GW_ENDED)
        return;
    if (job->phase != GW_HALTED)
        gw_log(job->log, outcome->status ? GW_LOG_ERROR : GW_LOG_INFO, "%s", outcome->text);
    job->phase = GW_ENDED;
    job->phase_since = gw_now(job);
    job->outcome.ending = job->outcome.ended = true;
    GW_EACH_MEMBER (m, members)
        if (m->presence == GW_LIVE)
            gw_member_dismiss(m);
    gw_callers_answer_drains(members->callers, NULL, outcome->status,
                             outcome->status ? outcome->text
                                             : "the job finished before the drain did");
}

bool gw_outcome_is_decided(const gw_job *job)
{
    return job->phase == GW_ENDED || job->outcome.failure.status;
}

void gw_decide_outcome(gw_members *members, gw_status status, const char *cause, const char *then)
{
    if (gw_outcome_is_decided(members->job))
        return;
    gw_error_set(&members->job->outcome.failure, status, "%s%s%s%s",
                 status ? "the job failed: " : "", cause, *then ? "; " : "", then);
    members->job->stop.grace_since = gw_now(members->job);
}

void gw_decide_after_last_save(gw_members *members, const gw_error *outcome)
{
    gw_job *job = members->job;
    if (gw_outcome_is_decided(job))
        return;
    job->outcome.stopped_cleanly =
        job->stop.signalled && *job->settings->job.checkpoint_dir && !outcome->status;
    if (!job->stop.finished)
        gw_decide_outcome(members, job->stop.status ? job->stop.status : GW_ERR_JOB,
                          job->stop.cause, outcome->text);
    else if (outcome->status)
        gw_decide_outcome(members, outcome->status, "its trainers finished", outcome->text);
    else
        gw_decide_outcome(members, GW_OK, job->stop.cause, "");
    if (job->stop.finished)
        gw_end_job(members);
}

void gw_fail_job(gw_members *members, gw_status status, const char *format, ...)
{
    gw_error cause = {.status = status, .text = ""};
    va_list args;
    va_start(args, format);
    vsnprintf(cause.text, sizeof cause.text, format, args);
    va_end(args);
    if (gw_job_is_ending(members->job)) {
        gw_error_set(&cause, status, "its last checkpoint was not saved: %s", cause.text);
        gw_decide_after_last_save(members, &cause);
    } else {
        gw_decide_outcome(members, status, cause.text, "");
    }
    gw_end_job(members);
}

void gw_fail_job_for_memory(gw_members *members)
{
    gw_fail_job(members, GW_ERR_LIMIT, "the coordinator ran out of memory");
}
