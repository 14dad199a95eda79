#include "server/coordinator/control/heartbeats.h"

#include "server/coordinator/control/departures.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"

static void lose_to_silence(gw_coordinator *c, gw_member *m)
{
    char how[320] = "";
    gw_append(how, sizeof how, "was silent for dead_after=%gs",
              gw_seconds(c->job.settings->job.dead_after));
    if (!*m->disconnect_reason)
        gw_append(how, sizeof how, ": it is stopped, stuck or cut off");
    else
        gw_append(how, sizeof how, " after its connection ended (%s): it died%s",
                  m->disconnect_reason,
                  m->role == GW_ROLE_TRAINER ? ", or exited without calling gw_close" : "");
    gw_member_lose(c, m, how);
}

/*
 * A survivor that has heard the job's failure and does not redial has exited, so it is not given
 * all of dead_after.
 */
static bool has_fallen_silent(const gw_coordinator *c, const gw_member *m)
{
    return gw_now(&c->job) - m->heard > c->job.settings->job.dead_after ||
           (m->survivor && *m->disconnect_reason && !gw_fifo_size(&m->channel.unacked) &&
            gw_now(&c->job) - m->disconnected > gw_heartbeat_interval(c->job.settings));
}

/* The member that fell silent first is evicted first, so that the job's failure names it. */
static gw_member *longest_silent(const gw_coordinator *c)
{
    gw_member *found = NULL;
    GW_EACH_MEMBER (m, &c->members)
        if (m->presence == GW_LIVE && has_fallen_silent(c, m) &&
            (!found || m->heard < found->heard))
            found = m;
    return found;
}

static bool a_server_is_quiet(const gw_coordinator *c)
{
    gw_time usual = 2 * gw_heartbeat_interval(c->job.settings);
    GW_EACH_SERVER (m, &c->members)
        if (m->presence == GW_LIVE && gw_now(&c->job) - m->heard > usual)
            return true;
    return false;
}

/*
 * A trainer finds a new coordinator by asking the servers. While one of those does not answer, the
 * trainer's silence may be that server's fault, and so does not count.
 */
static void excuse_searching_trainers(gw_coordinator *c)
{
    if (!a_server_is_quiet(c))
        return;
    GW_EACH_TRAINER (m, &c->members)
        if (m->searching)
            m->heard = gw_now(&c->job);
}

void gw_heartbeats_tick(gw_coordinator *c)
{
    gw_job *job = &c->job;
    excuse_searching_trainers(c);
    for (gw_member *m; job->phase != GW_ENDED && (m = longest_silent(c));)
        lose_to_silence(c, m);
    gw_pause_tick(c);
    if (gw_now(job) < c->members.next_heartbeat)
        return;
    c->members.next_heartbeat = gw_now(job) + gw_heartbeat_interval(job->settings);
    GW_EACH_MEMBER (m, &c->members) {
        uint64_t received = gw_job_is_logged(job) ? m->logged.received : m->channel.received;
        gw_member_tell(m,
                       &(gw_msg){.type = GW_MSG_HEARTBEAT, .heartbeat = {received, gw_now(job)}});
    }
}
