#include "server/coordinator/log/journal.h"

#include <stdlib.h>

#include "common/base/assert.h"
#include "common/base/clock.h"
#include "common/proto/conn.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/log/stored.h"
#include "server/coordinator/members/members.h"

enum {
    LEAST_COST = 4 << 10,    /* bytes that even the smallest write counts for */
    LEAST_BACKLOG = 1 << 18, /* bytes of changes before the whole state is rewritten */
    MOST_UNSTORED = 256      /* messages from a member before a write is forced */
};

struct gw_journal {
    gw_time next_write;    /* when to write if nothing is waiting for it */
    size_t whole, backlog; /* bytes of the last whole state, and of the changes since */
    gw_record_digests digests;
    uint64_t standbys; /* a digest of the standbys that the members were last told of */
};

gw_journal *gw_journal_new(void)
{
    return calloc(1, sizeof(gw_journal));
}

/* ---- Telling members ---- */

static void review_standbys(gw_coordinator *c)
{
    uint64_t digest = 0;
    GW_EACH_SERVER (m, &c->members)
        digest += m->presence == GW_LIVE ? m->process : 0;
    for (gw_member *m = c->members.trainers;
         digest != c->journal->standbys && m < gw_members_end(&c->members); m++)
        gw_send_standbys(&c->members, m->channel.conn, m->index);
    c->journal->standbys = digest;
}

/*
 * After a takeover, a member may know no way to this coordinator but through a server that is about
 * to leave.
 */
static bool all_are_connected(const gw_coordinator *c)
{
    GW_EACH_MEMBER (m, &c->members)
        if (m->presence == GW_LIVE && !m->channel.conn)
            return false;
    return true;
}

/*
 * Servers stay until the trainers know of the end, so that one of them can take over and tell them.
 */
static bool servers_may_go(const gw_coordinator *c)
{
    const gw_job *job = &c->job;
    if (!*job->settings->server.etcd)
        return true;
    if (job->phase != GW_ENDED)
        return all_are_connected(c);
    /* A trainer has dead_after to find this coordinator, but the servers must not give up first. */
    gw_time wait =
        GW_MIN(job->settings->job.dead_after, gw_coordinator_patience(job->settings) / 2);
    bool patient = gw_now(job) - job->phase_since <= wait;
    GW_EACH_TRAINER (m, &c->members)
        if (gw_member_awaits_end(m) && (patient || m->logged.end_due))
            return false;
    return true;
}

static void deliver(gw_coordinator *c, gw_member *m, bool may_go)
{
    gw_job *job = &c->job;
    gw_member_logged *logged = &m->logged;
    gw_conn *joining = logged->joining;
    if (logged->end_due && may_go && gw_job_has_stored(job, logged->end_write)) {
        m->channel.conn = joining ? joining : m->channel.conn;
        logged->joining = NULL;
        logged->end_due = false;
        if (job->phase == GW_ENDED &&
            gw_member_awaits_end(m)) /* the member has dead_after to acknowledge */
            job->phase_since = gw_now(job);
        gw_member_send_end(m);
    } else if (!logged->end_due && gw_job_has_stored(job, logged->admit_write)) {
        logged->joining = NULL;
        logged->admit_write = 0;
        if (joining)
            gw_member_welcome(&c->members, m, joining);
    }
}

/* ---- Writing ---- */

static void write_changes(gw_coordinator *c)
{
    gw_job *job = &c->job;
    gw_journal *journal = c->journal;
    bool whole = !job->writes.started || journal->backlog > GW_MAX(journal->whole, LEAST_BACKLOG);
    gw_buf batch = {0};
    GW_ASSERT(job->writes.stored == job->writes.started); /* one write at a time */
    gw_state_write_changes(c, &journal->digests, whole, &batch);
    journal->next_write = gw_now(job) + job->settings->job.dead_after;
    if (batch.failed) {
        gw_log(job->log, GW_LOG_ERROR, "out of memory for the job's state");
        job->outcome.unfit = true;
    } else if (batch.size || job->writes.wanted) {
        journal->whole = whole ? batch.size : journal->whole;
        journal->backlog = whole ? 0 : journal->backlog + GW_MAX(batch.size, LEAST_COST);
        job->writes.started++;
        job->writes.wanted = false;
        job->config.host->keep(job->config.host, gw_buf_bytes(&batch), whole);
    }
    gw_buf_free(&batch);
}

void gw_journal_review(gw_coordinator *c)
{
    gw_job *job = &c->job;
    if (!gw_job_is_logged(job) || job->outcome.unfit)
        return;
    bool may_go = servers_may_go(c);
    review_standbys(c);
    GW_EACH_MEMBER (m, &c->members) {
        deliver(c, m, may_go || m->role == GW_ROLE_TRAINER);
        job->writes.wanted |= m->channel.received - m->logged.recorded >= MOST_UNSTORED;
    }
    if (job->writes.stored == job->writes.started &&
        (job->writes.wanted || gw_now(job) >= c->journal->next_write))
        write_changes(c);
}

void gw_journal_on_stored(gw_coordinator *c)
{
    GW_ASSERT(c->job.writes.stored + 1 == c->job.writes.started);
    c->job.writes.stored = c->job.writes.started;
    GW_EACH_MEMBER (m, &c->members) {
        m->logged.received = m->logged.recorded;
        gw_channel_release(&m->channel, m->logged.releasing);
        m->logged.releasing = 0;
    }
}
