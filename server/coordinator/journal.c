/*
 * A coordinator that can be replaced says nothing that its successor would not know. It has the
 * host store what has changed, one write at a time, and holds back numbered messages, ADMITs, ENDs
 * and acknowledgements until the state that they follow from is stored.
 */
#include "server/coordinator/state.h"

#include "common/proto/discovery.h"

enum {
    LEAST_COST = 4 << 10,    /* of a write to the store, in bytes */
    LEAST_BACKLOG = 1 << 18, /* of changes, before they give way to the whole state */
    MOST_UNSTORED = 256      /* messages that need no answer, which their sender keeps meanwhile */
};

uint64_t gw_journal_mark(gw_coordinator *c)
{
    c->journal.wanted = true;
    return c->journal.started + 1;
}

bool gw_journal_passed(const gw_coordinator *c, uint64_t mark)
{
    return !gw_journalled(c) || c->journal.stored >= mark;
}

bool gw_journal_idle(const gw_coordinator *c)
{
    return gw_journal_passed(c, c->journal.started + c->journal.wanted);
}

void gw_entry_changed(gw_coordinator *c, gw_entry *entry)
{
    if (gw_journalled(c) && !entry->changed)
        gw_buf_add(&c->journal.entries, &entry->id, sizeof entry->id);
    entry->changed = true;
}

/* ---- Telling members ---- */

void gw_journal_tell(gw_member *m, const gw_msg *msg)
{
    gw_channel_withhold(&m->channel, msg);
    m->coordinator->journal.wanted = true;
}

/* Also on a redial, since a coordinator that has been deposed has old counts. */
void gw_journal_admit(gw_member *m, gw_conn *conn)
{
    m->kept.joining = conn;
    m->kept.admit_mark = m->kept.admit_mark ? m->kept.admit_mark : gw_journal_mark(m->coordinator);
}

void gw_journal_dismiss(gw_member *m)
{
    m->kept.end_mark = m->kept.end_mark ? m->kept.end_mark : gw_journal_mark(m->coordinator);
    m->kept.end_due = true;
}

void gw_journal_forget(gw_member *m)
{
    gw_conn_close(&m->kept.joining);
    m->kept = (gw_member_kept){0};
}

/* Each caller gets other servers, so that they do not all turn to the same one. */
void gw_send_standbys(const gw_coordinator *c, gw_conn *conn, uint32_t first)
{
    char list[GW_MAX_STANDBYS * GW_ADDRESS_BYTES] = "";
    if (!gw_journalled(c) || !conn)
        return;
    for (uint32_t i = 0, count = 0; *c->settings->etcd && i < c->server_count; i++) {
        const gw_member *m = &c->servers[(first + i) % c->server_count];
        if (m->presence == GW_LIVE && m->process != c->config.own_process &&
            count++ < GW_MAX_STANDBYS)
            gw_append(list, sizeof list, "%s%s", *list ? " " : "",
                      c->view.servers[m->index].address);
    }
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_STANDBYS,
                                 .join = {.job = c->config.job,
                                          .patience = c->settings->coordinator_wait,
                                          .address = c->config.address,
                                          .settings = list}});
}

static void review_standbys(gw_coordinator *c)
{
    uint64_t digest = 0;
    for (const gw_member *m = c->servers; m < gw_members_end(c); m++)
        digest += m->presence == GW_LIVE ? m->process : 0;
    for (gw_member *m = c->trainers; digest != c->journal.standbys && m < gw_members_end(c); m++)
        gw_send_standbys(c, m->channel.conn, m->index);
    c->journal.standbys = digest;
}

/* After a takeover, a member may know no other way here than through a server that is to leave. */
static bool all_are_connected(const gw_coordinator *c)
{
    for (const gw_member *m = c->trainers; m < gw_members_end(c); m++)
        if (m->presence == GW_LIVE && !m->channel.conn)
            return false;
    return true;
}

/* Servers stay until the trainers know the end, so that one of them can take over and tell it. */
static bool servers_may_go(const gw_coordinator *c)
{
    if (!*c->settings->etcd)
        return true;
    if (c->phase != GW_ENDED)
        return all_are_connected(c);
    bool patient = gw_now(c) - c->phase_since <= c->settings->dead_after / 2;
    for (const gw_member *m = c->trainers; m < c->servers; m++)
        if (gw_owed_end(m) && (patient || m->kept.end_due))
            return false;
    return true;
}

static void deliver(gw_member *m, bool may_go)
{
    gw_member_kept *kept = &m->kept;
    gw_conn *joining = kept->joining;
    if (kept->end_due && may_go && gw_journal_passed(m->coordinator, kept->end_mark)) {
        m->channel.conn = joining ? joining : m->channel.conn;
        kept->joining = NULL;
        kept->end_due = false;
        if (m->coordinator->phase == GW_ENDED &&
            gw_owed_end(m)) /* it has dead_after to hear this */
            m->coordinator->phase_since = gw_now(m->coordinator);
        gw_member_send_end(m);
    } else if (!kept->end_due && gw_journal_passed(m->coordinator, kept->admit_mark)) {
        kept->joining = NULL;
        kept->admit_mark = 0;
        if (joining)
            gw_member_welcome(m, joining);
    }
}

/* ---- Writing ---- */

static void write_changes(gw_coordinator *c)
{
    gw_journal *journal = &c->journal;
    bool whole = !journal->started || journal->backlog > GW_MAX(journal->whole, LEAST_BACKLOG);
    gw_buf batch = {0};
    GW_ASSERT(journal->stored == journal->started); /* one write at a time */
    gw_state_write_changes(c, whole, &batch);
    journal->next_write = gw_now(c) + c->settings->dead_after;
    if (batch.failed) {
        gw_log(c->config.log, GW_LOG_ERROR, "out of memory for the job's state");
        c->outcome.unfit = true;
    } else if (batch.size || journal->wanted) {
        journal->whole = whole ? batch.size : journal->whole;
        journal->backlog = whole ? 0 : journal->backlog + GW_MAX(batch.size, LEAST_COST);
        journal->started++;
        journal->wanted = false;
        c->config.host->keep(c->config.host, gw_buf_bytes(&batch), whole);
    }
    gw_buf_free(&batch);
}

void gw_journal_review(gw_coordinator *c)
{
    gw_journal *journal = &c->journal;
    if (!gw_journalled(c) || c->outcome.unfit)
        return;
    bool may_go = servers_may_go(c);
    review_standbys(c);
    for (gw_member *m = c->trainers; m < gw_members_end(c); m++) {
        deliver(m, may_go || m->role == GW_ROLE_TRAINER);
        journal->wanted |= m->channel.received - m->kept.recorded >= MOST_UNSTORED;
    }
    if (journal->stored == journal->started &&
        (journal->wanted || gw_now(c) >= journal->next_write))
        write_changes(c);
}

void gw_coordinator_kept(gw_coordinator *c)
{
    GW_ASSERT(c->journal.stored + 1 == c->journal.started);
    c->journal.stored = c->journal.started;
    for (gw_member *m = c->trainers; m < gw_members_end(c); m++) {
        m->kept.received = m->kept.recorded;
        gw_channel_release(&m->channel, m->kept.releasing);
        m->kept.releasing = 0;
    }
    gw_job_review(c);
}
