/*
 * How a job ends. While its servers are healthy and it has a checkpoint_dir, it first saves what it
 * has trained, whether it has finished, was signalled or has lost a trainer. That settles its
 * outcome. If it is a failure, a grace period follows (grace.c).
 */
#include "server/coordinator/saving.h"

#include <stdarg.h>
#include <stdio.h>

void gw_job_end(gw_coordinator *c)
{
    const gw_error *outcome = &c->outcome.failure;
    if (c->phase == GW_ENDED)
        return;
    if (c->phase != GW_HALTED)
        gw_log(c->config.log, outcome->status ? GW_LOG_ERROR : GW_LOG_INFO, "%s", outcome->text);
    c->phase = GW_ENDED;
    c->phase_since = gw_now(c);
    c->outcome.ending = c->outcome.ended = true;
    for (gw_member *m = c->trainers; m < gw_members_end(c); m++)
        if (m->presence == GW_LIVE)
            gw_member_dismiss(m);
    gw_servers_end_drains(c);
}

static bool is_settled(const gw_coordinator *c)
{
    return c->phase == GW_ENDED || c->outcome.failure.status;
}

static void settle(gw_coordinator *c, gw_status status, const char *cause, const char *then)
{
    if (is_settled(c))
        return;
    gw_error_set(&c->outcome.failure, status, "%s%s%s%s", status ? "the job failed: " : "", cause,
                 *then ? "; " : "", then);
    c->grace.since = gw_now(c);
}

/* A failure during the last checkpoint does not take the place of the one that it followed. */
void gw_coordinator_fail(gw_coordinator *c, gw_status status, const char *format, ...)
{
    gw_error cause = {status, ""};
    va_list args;
    va_start(args, format);
    vsnprintf(cause.text, sizeof cause.text, format, args);
    va_end(args);
    if (gw_job_is_ending(c)) {
        gw_error_set(&cause, status, "its last checkpoint was not saved: %s", cause.text);
        gw_job_stopped(c, &cause);
    } else {
        settle(c, status, cause.text, "");
    }
    gw_job_end(c);
}

void gw_job_out_of_memory(gw_coordinator *c)
{
    gw_coordinator_fail(c, GW_ERR_LIMIT, "the coordinator ran out of memory");
}

void gw_job_stopped(gw_coordinator *c, const gw_error *outcome)
{
    const gw_saver *saver = &c->saver;
    if (is_settled(c))
        return;
    c->outcome.stopped_cleanly =
        saver->signalled && *c->settings->checkpoint_dir && !outcome->status;
    if (!saver->finished)
        settle(c, saver->stop_status ? saver->stop_status : GW_ERR_JOB, saver->stop_cause,
               outcome->text);
    else if (outcome->status)
        settle(c, outcome->status, "its trainers finished", outcome->text);
    else
        settle(c, GW_OK, saver->stop_cause, "");
    if (saver->finished)
        gw_job_end(c);
}

void gw_job_stop(gw_coordinator *c, gw_status status, const char *cause)
{
    gw_saver *saver = &c->saver;
    if (gw_job_is_ending(c))
        return;
    if (c->phase == GW_RUNNING || c->phase == GW_LINGERING)
        gw_replace_text(&saver->stop_cause, cause);
    if (!gw_job_is_ending(c)) {
        settle(c, status, cause, "");
        gw_job_end(c);
        return;
    }
    saver->finished = !status;
    saver->stop_status = status;
    c->outcome.ending = true;
    /* A cut may wait for a step that will never close now. */
    if (saver->phase == GW_SAVE_SNAPSHOTTING && gw_contents_torn(c))
        gw_saver_restart(c);
    if (!*c->settings->checkpoint_dir) {
        gw_job_stopped(c, &(gw_error){GW_OK, ""});
        return;
    }
    if (status)
        gw_log(c->config.log, GW_LOG_INFO, "%s; saving a checkpoint first", cause);
    gw_saver_ask(c, (gw_save_request){.reason = GW_SAVE_FINAL}, "");
}

/* Under a launcher, it is the launcher that cuts the grace period short, by ending its trainers. */
void gw_coordinator_signal(gw_coordinator *c, unsigned nth, const char *cause)
{
    c->saver.signalled = true;
    c->saver.hurried |= nth > 1;
    if (c->phase == GW_ENDED) /* it only waits to tell trainers that may be long gone */
        for (gw_member *m = c->trainers; m < c->servers; m++)
            m->informed = true;
    else if (nth > 2 || (nth > 1 && is_settled(c) && !c->launched))
        gw_coordinator_fail(c, GW_ERR_JOB, "%s", cause);
    else if (c->phase == GW_LINGERING)
        gw_job_stop(c, GW_OK, "the job finished");
    else
        gw_job_stop(c, GW_ERR_JOB, cause);
}
