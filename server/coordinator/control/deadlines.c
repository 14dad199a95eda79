#include "server/coordinator/control/deadlines.h"

#include "server/coordinator/control/modules.h"
#include "server/coordinator/control/stop.h"
#include "server/coordinator/control/waits.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/snapshot/iterations.h"
#include "server/coordinator/snapshot/queue.h"

void gw_deadlines_begin_joining(gw_coordinator *c)
{
    c->deadlines.join_deadline = gw_now(&c->job) + c->job.settings->job.join_timeout;
    c->deadlines.next_notice = gw_now(&c->job) + GW_SECOND;
}

/* Whether a trainer waits for the checkpoint under way, or a step for the memory that it holds. */
static bool checkpoint_holds_up_steps(const gw_coordinator *c)
{
    if (c->saver.phase == GW_SAVE_IDLE || c->saver.seeking)
        return false;
    GW_LIST_EACH (request, &c->queue.requests, const gw_save_request, link)
        if (request->member)
            return true;
    for (uint32_t i = 0; i < c->job.view.engine_count; i++)
        if (c->gauges.reports[i].stuck_for && !c->gauges.reports[i].stuck_on.count)
            return true;
    return gw_iterations_any_paused(&c->ends);
}

/* Whether the only absent members are trainers that the launcher has started, and sees alive. */
static bool awaits_only_the_living(const gw_coordinator *c)
{
    GW_EACH_MEMBER (m, &c->members)
        if (m->presence == GW_ABSENT && (m->role == GW_ROLE_SERVER || m->incarnation))
            return false;
    return c->job.launched;
}

static void tick_joining(gw_coordinator *c, const gw_wait_note *note)
{
    gw_job *job = &c->job;
    bool overdue = gw_now(job) >= c->deadlines.join_deadline && !job->view.paused;
    if (overdue && awaits_only_the_living(c) && note->age >= job->settings->job.step_timeout) {
        gw_fail_job(&c->members, GW_ERR_TIMEOUT,
                    "step_timeout=%gs ran out, still %s; raise it if a trainer needs "
                    "longer to prepare before it connects",
                    gw_seconds(job->settings->job.step_timeout), note->text);
    } else if (overdue && !awaits_only_the_living(c)) {
        gw_fail_job(&c->members, GW_ERR_TIMEOUT,
                    "the shortest join_timeout of any member ran out after %.1fs, still %s",
                    gw_seconds(note->age), note->text);
    } else if (gw_now(job) >= c->deadlines.next_notice) {
        gw_msg notice = gw_outcome_msg(GW_MSG_NOTICE, GW_OK, note->text);
        c->deadlines.next_notice = gw_now(job) + GW_MIN(4 * note->age, 60 * GW_SECOND);
        gw_log(job->log, GW_LOG_INFO, "%s", note->text);
        GW_EACH_MEMBER (m, &c->members)
            gw_member_tell(m, &notice);
    }
}

/* If the wait is for trainers, the servers are healthy and can still save a last checkpoint. */
static void time_out(gw_coordinator *c, const gw_wait_note *note)
{
    gw_error why;
    gw_error_set(&why, GW_ERR_TIMEOUT, "%s, and has for step_timeout=%gs", note->text,
                 gw_seconds(c->job.settings->job.step_timeout));
    c->job.stop.hurried = true;
    if (note->ranks.count && !gw_job_is_ending(&c->job))
        gw_job_stop(c, why.status, why.text);
    else
        gw_fail_job(&c->members, why.status, "%s", why.text);
}

void gw_deadlines_tick(gw_coordinator *c)
{
    gw_job *job = &c->job;
    gw_time limit = job->settings->job.step_timeout,
            warn_after = GW_MIN(limit / 4, (gw_in_rounds(job) ? 300 : 30) * GW_SECOND);
    gw_wait_note notes[GW_MAX_WAITS];
    if (checkpoint_holds_up_steps(c))
        c->deadlines.held_up = gw_now(job);
    size_t count = gw_waits_list(c, notes);
    bool may_warn = gw_now(job) >= c->deadlines.next_warning;
    if (job->phase == GW_JOINING) {
        if (count)
            tick_joining(c, notes);
        return;
    }
    for (const gw_wait_note *note = notes; note < notes + count && job->phase != GW_ENDED; note++) {
        if (note->timed && note->age >= limit) {
            time_out(c, note);
            return;
        }
        if (may_warn && note->age >= warn_after) {
            c->deadlines.next_warning = gw_now(job) + warn_after;
            gw_log(job->log, GW_LOG_WARNING, "%s (%.1fs so far)", note->text,
                   gw_seconds(note->age));
        }
    }
}
