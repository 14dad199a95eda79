/* Going on from the state that another coordinator stored. Every deadline starts anew. */
#include "server/coordinator/state.h"

#include <stdio.h>
#include <stdlib.h>

#define LEAST_GRACE (400 * GW_MS)

bool gw_coordinator_take_view(gw_coordinator *c, gw_view *view)
{
    if (view->job != c->config.job || view->trainer_count != c->trainer_count ||
        view->server_count < c->server_count)
        return false;
    gw_view old = c->view;
    c->view = *view;
    c->view.servers = memcpy(old.servers, view->servers, view->server_count * sizeof *old.servers);
    view->trainers = old.trainers;
    gw_servers_extend(c, view->server_count);
    free(c->reports);
    c->reports = calloc(c->view.engine_count, sizeof *c->reports);
    return c->reports;
}

/*
 * The server that hosted the last coordinator has had its time, but may only be cut off from etcd.
 */
static void start_clocks(gw_coordinator *c, gw_time silence)
{
    gw_time dead_after = c->settings->dead_after;
    silence = GW_MIN(silence, dead_after - GW_MIN(dead_after / 2, LEAST_GRACE));
    c->phase_since = c->progressed = c->paused_since = c->barrier_since = gw_now(c);
    c->grace.since = gw_now(c);
    c->join_deadline = gw_now(c) + c->settings->join_timeout;
    for (gw_member *m = c->trainers; m < gw_members_end(c); m++) {
        m->heard = gw_now(c);
        if (m->process != c->journal.host || m->process == c->config.own_process)
            continue;
        m->heard -= silence;
        snprintf(m->trouble, sizeof m->trouble, "it hosted the coordinator, whose lease ran out");
    }
    GW_LIST_EACH (entry, &c->waiting, gw_entry, waiting)
        entry->since = gw_now(c);
}

static void go_on(gw_coordinator *c)
{
    c->journal.host = c->config.own_process;
    c->outcome.on_trial = false;
    if (c->outcome.failure.status)
        gw_log(c->config.log, GW_LOG_ERROR, "%s", c->outcome.failure.text);
    c->move_postponed = gw_saver_pins_layout(c);
    gw_saver_recover(c);
}

static bool awaits_anyone(const gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < gw_members_end(c); m++)
        if (m->process && m->presence != GW_DEAD && !m->informed)
            return true;
    return false;
}

void gw_coordinator_resume(gw_coordinator *c, gw_time silence, bool on_trial)
{
    c->outcome.ended = c->phase == GW_ENDED;
    c->outcome.halted = c->phase == GW_HALTED;
    c->outcome.on_trial = on_trial;
    c->outcome.abandoned = on_trial && !awaits_anyone(c);
    start_clocks(c, silence);
    if (!on_trial)
        go_on(c);
    gw_job_review(c);
}

/* ---- A state that may be all that is left of its job ---- */

bool gw_trial_admits(gw_coordinator *c, const gw_member *known)
{
    if (c->outcome.on_trial && known && !c->outcome.abandoned) {
        gw_log(c->config.log, GW_LOG_INFO, "%s has come back, so the job goes on",
               gw_member_name(known).text);
        start_clocks(c, 0);
        go_on(c);
    }
    c->journal.newcomer |= !known;
    return !c->outcome.on_trial;
}

/* Members redial at every heartbeat, until they give up. */
void gw_trial_review(gw_coordinator *c)
{
    const gw_settings *settings = c->settings;
    c->outcome.abandoned |=
        gw_now(c) - c->phase_since >
        (c->journal.newcomer ? settings->dead_after : gw_coordinator_patience(settings));
}
