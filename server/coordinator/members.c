/* Members: their messages, their heartbeats, and how they leave. */
#include "server/coordinator/state.h"

#include <stdio.h>

#include "server/coordinator/ranks.h"
#include "server/coordinator/rounds.h"
#include "server/coordinator/saving.h"

enum { MAX_UNACKNOWLEDGED = 64 << 20 }; /* bytes of answers to one trainer */

gw_words gw_member_name(const gw_member *m)
{
    gw_words name = {""};
    gw_append(name.text, sizeof name.text, "%s %u", m->role == GW_ROLE_TRAINER ? "rank" : "server",
              m->index);
    if (m->process)
        gw_append(name.text, sizeof name.text, " (host %s, pid %u)", m->host, m->pid);
    return name;
}

uint32_t gw_count_trainers(const gw_coordinator *c, gw_presence presence)
{
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < c->trainer_count; rank++)
        count += c->trainers[rank].presence == presence;
    return count;
}

void gw_member_tell(gw_member *m, const gw_msg *msg)
{
    if (m->presence != GW_LIVE || m->coordinator->phase == GW_ENDED)
        return;
    if (gw_journalled(m->coordinator) && gw_msg_numbered(msg))
        gw_journal_tell(m, msg);
    else
        gw_channel_send(&m->channel, msg);
}

/* Sends the END that the member is due. It is sent again if the member redials. */
void gw_member_dismiss(gw_member *m)
{
    (gw_journalled(m->coordinator) ? gw_journal_dismiss : gw_member_send_end)(m);
}

void gw_member_send_end(gw_member *m)
{
    const gw_coordinator *c = m->coordinator;
    const gw_error *failure = &c->outcome.failure;
    gw_msg end = gw_outcome_msg(GW_MSG_END, GW_OK, "");
    if (m->presence == GW_DEAD && m->fate)
        end = gw_outcome_msg(GW_MSG_END, GW_ERR_EVICTED, m->fate);
    else if (m->survivor || (m->presence != GW_CLOSED && m->presence != GW_ABSENT &&
                             !(m->stopping && c->outcome.stopped_cleanly)))
        end = gw_outcome_msg(GW_MSG_END, failure->status, failure->text);
    gw_channel_send(&m->channel, &end);
    if (m->presence != GW_LIVE)
        gw_channel_write_off(&m->channel);
}

/* ---- Leaving ---- */

static void vacate(gw_member *trainer, gw_presence presence)
{
    gw_coordinator *c = trainer->coordinator;
    trainer->presence = presence;
    trainer->in_barrier = trainer->unsettled = false;
    trainer->iteration.pause = 0;
    c->saver.closed_last = presence == GW_CLOSED;
    c->uneven = true;
    gw_catalog_forget_rank(c, trainer->index);
}

static uint32_t trainers_needed(const gw_coordinator *c)
{
    return (uint32_t)(c->settings->min_trainers ? c->settings->min_trainers
                                                : c->settings->trainers);
}

static bool too_few(const gw_coordinator *c)
{
    return gw_ranks_standing(c) < trainers_needed(c);
}

static gw_error stop_for_want_of_trainers(gw_coordinator *c, const char *cause, const char *then)
{
    char limit[64] = "";
    if (trainers_needed(c) < c->trainer_count)
        snprintf(limit, sizeof limit, ", which left fewer than min_trainers=%u",
                 trainers_needed(c));
    gw_error why;
    gw_error_set(&why, GW_ERR_JOB, "%s%s%s", cause, limit, then);
    gw_job_stop(c, why.status, why.text);
    return why;
}

static gw_time longest_pause(const gw_coordinator *c)
{
    return GW_MAX(c->settings->rejoin_wait, c->stop_wait);
}

static void lose_trainer(gw_member *m, const char *cause)
{
    gw_coordinator *c = m->coordinator;
    bool relaunched =
        c->phase == GW_JOINING && gw_rank_claimed(c, m->index); /* nothing is lost yet */
    vacate(m, GW_DEAD);
    if (too_few(c) && !c->view.paused && !relaunched) {
        gw_replace_text(&c->pause_cause, cause);
        c->paused_since = gw_now(c);
        c->stop_wait = m->stopping && c->phase == GW_RUNNING ? c->config.stop_wait : 0;
        c->view.paused = true;
    }
    gw_error fate;
    if (c->view.paused && !longest_pause(c) && !gw_job_is_ending(c)) {
        gw_error_set(&fate, GW_ERR_EVICTED, "this trainer was evicted, and the job failed: %s",
                     stop_for_want_of_trainers(c, cause, "").text);
    } else {
        gw_error_set(&fate, GW_ERR_EVICTED, "this trainer was evicted: %s", cause);
        gw_log(c->config.log, c->outcome.failure.status ? GW_LOG_DEBUG : GW_LOG_WARNING,
               "%s; it is evicted, and %s", cause,
               gw_job_is_ending(c)                           ? "the job goes on to its end"
               : c->view.paused && !c->settings->rejoin_wait ? "the job is ending"
               : c->view.paused                              ? "steps wait for a replacement"
               : relaunched                                  ? "a new process takes its rank"
                                                             : "the others go on");
    }
    gw_replace_text(&m->fate, fate.text);
    gw_publish_view(c);
}

/* A halted job has its cause already, and needs every server. */
static void leave_halted_job(gw_member *m)
{
    gw_coordinator *c = m->coordinator;
    if (m->role == GW_ROLE_SERVER) {
        gw_job_end(c);
        return;
    }
    vacate(m, GW_CLOSED);
    m->informed |= !gw_fifo_size(&m->channel.unacked);
    gw_member_dismiss(m);
    gw_publish_view(c);
}

void gw_member_lose(gw_member *m, const char *how)
{
    gw_error cause;
    if (m->coordinator->phase == GW_HALTED) {
        leave_halted_job(m);
        return;
    }
    gw_error_set(&cause, GW_ERR_JOB, "%s %s", gw_member_name(m).text, how);
    if (m->refusal && !strstr(how, m->refusal))
        gw_append(cause.text, sizeof cause.text, ", after this error: %s", m->refusal);
    (m->role == GW_ROLE_TRAINER ? lose_trainer : gw_servers_lose)(m, cause.text);
    gw_member_dismiss(m);
}

/* It can train no more. If that is the end of the job, it stays as one of the survivors. */
static void on_interrupted(gw_member *m)
{
    static const char how[] = "aborted: it was interrupted";
    gw_coordinator *c = m->coordinator;
    if (c->phase == GW_HALTED)
        return;
    m->presence = GW_DEAD;
    bool fatal = gw_job_is_ending(c) || (too_few(c) && !c->settings->rejoin_wait);
    m->presence = GW_LIVE;
    if (!fatal || c->phase != GW_RUNNING || gw_in_rounds(c)) {
        m->stopping = true;
        gw_member_lose(m, how);
        return;
    }
    gw_words cause = gw_member_name(m);
    gw_append(cause.text, sizeof cause.text, " %s", how);
    m->in_barrier = false;
    m->survivor = c->view.paused = true;
    gw_publish_view(c);
    stop_for_want_of_trainers(c, cause.text, "");
}

static void on_leave(gw_member *m, const gw_outcome *leave)
{
    if (leave->status == GW_ERR_INTERRUPTED && m->role == GW_ROLE_TRAINER) {
        on_interrupted(m);
        return;
    }
    if (leave->status || m->role == GW_ROLE_SERVER || m->coordinator->phase == GW_HALTED) {
        gw_error how;
        gw_error_set(&how, GW_ERR_JOB, "%s: %s",
                     leave->status == GW_ERR_JOB ? "aborted" : "gave up", leave->text);
        m->stopping |= m->role == GW_ROLE_TRAINER && leave->status == GW_ERR_JOB;
        gw_member_lose(m, how.text);
        return;
    }
    if (m->coordinator->settings->max_trainers)
        gw_log(m->coordinator->config.log, GW_LOG_INFO, "%s has left", gw_member_name(m).text);
    gw_barrier_note_close(m, leave->id);
    vacate(m, GW_CLOSED);
    gw_member_dismiss(m);
    gw_publish_view(m->coordinator);
}

static void exited(gw_member *m, const char *how)
{
    gw_coordinator *c = m->coordinator;
    char text[256];
    bool quiet = m->role == GW_ROLE_TRAINER && strncmp(how, "exited", 6) == 0;
    snprintf(text, sizeof text, "%s%s", how,
             m->presence == GW_ABSENT ? " before it joined"
             : quiet                  ? " without calling gw_close"
                                      : "");
    gw_channel_hang_up(&m->channel);
    m->informed = true;
    m->stopping |= quiet || (m->role == GW_ROLE_TRAINER && strstr(how, "SIGTERM"));
    if (c->phase != GW_ENDED && (m->presence == GW_LIVE || m->presence == GW_ABSENT))
        gw_member_lose(m, text);
    gw_job_review(c);
}

void gw_coordinator_trainer_exited(gw_coordinator *c, uint32_t rank, const char *how)
{
    exited(&c->trainers[rank], how);
}

static gw_member *server_at(const gw_coordinator *c, const char *host, uint32_t pid)
{
    for (gw_member *m = gw_members_end(c); m-- > c->servers;)
        if (m->process && m->pid == pid && strcmp(m->host, host) == 0)
            return m;
    return NULL;
}

gw_presence gw_coordinator_server(const gw_coordinator *c, const char *host, uint32_t pid)
{
    const gw_member *m = server_at(c, host, pid);
    return m ? m->presence : GW_ABSENT;
}

void gw_coordinator_server_exited(gw_coordinator *c, const char *host, uint32_t pid,
                                  const char *how)
{
    gw_member *m = server_at(c, host, pid);
    if (m)
        exited(m, how);
    else if (!c->reports)
        gw_coordinator_fail(c, GW_ERR_JOB, "a server (host %s, pid %u) %s before it joined", host,
                            pid, how);
}

gw_presence gw_coordinator_trainer(const gw_coordinator *c, uint32_t rank, uint32_t *pid)
{
    *pid = c->trainers[rank].pid;
    return c->trainers[rank].presence;
}

/* ---- Messages ---- */

static bool on_report(gw_member *server, const gw_report *report)
{
    gw_coordinator *c = server->coordinator;
    if (!c->reports || report->engine >= c->view.engine_count)
        return false;
    if (report->updates != c->reports[report->engine].updates)
        c->progressed = gw_now(c);
    if (report->chunks_saved != c->reports[report->engine].chunks_saved)
        c->saver.progressed = gw_now(c);
    gw_gauges_take(c, report);
    return true;
}

static bool from_trainer(gw_member *m, const gw_msg *msg)
{
    switch (msg->type) {
    case GW_MSG_DECLARE:
        return gw_on_declare(m, &msg->declaration);
    case GW_MSG_BY_NAME:
        return gw_on_by_name(m, &msg->declaration);
    case GW_MSG_DROP:
        return gw_on_drop(m, msg->first.tensor);
    case GW_MSG_ASK_FIRST:
        return gw_on_ask_first(m, &msg->first);
    case GW_MSG_SUPPLIED:
        return gw_on_supplied(m, &msg->first);
    case GW_MSG_ITERATION:
        return gw_on_iteration(m, &msg->iteration);
    case GW_MSG_BARRIER:
        return gw_on_barrier(m, &msg->barrier);
    default:
        return gw_saver_message(m, msg);
    }
}

/* Anything else was sent before its trainer had heard that the job has halted. */
static bool goes_with_halt(const gw_msg *msg)
{
    if (msg->type == GW_MSG_BY_NAME)
        return msg->declaration.after_halt;
    return msg->type == GW_MSG_SAVE || msg->type == GW_MSG_ATTACH || msg->type == GW_MSG_SETTLED ||
           msg->type == GW_MSG_UNSAVED || msg->type == GW_MSG_FLUSHED;
}

static bool handle(gw_member *m, const gw_msg *msg)
{
    switch (msg->type) {
    case GW_MSG_HEARTBEAT:
        m->echoed = msg->heartbeat.stamp;
        return gw_channel_ack(&m->channel, msg->heartbeat.received);
    case GW_MSG_LEAVE:
        on_leave(m, &msg->outcome);
        return true;
    case GW_MSG_TRANSPORT:
        gw_replace_text(&m->transport, msg->outcome.text);
        return true;
    case GW_MSG_DEVICES:
        gw_replace_text(&m->devices, msg->outcome.text);
        return true;
    case GW_MSG_UPLOAD:
    case GW_MSG_UPLOADED:
    case GW_MSG_APPLIED:
        return gw_rounds_message(m, msg);
    case GW_MSG_REPORT:
        return m->role == GW_ROLE_SERVER && on_report(m, &msg->report);
    case GW_MSG_SYNCED:
    case GW_MSG_NO_ROOM:
        if (m->role == GW_ROLE_SERVER && m->coordinator->phase != GW_HALTED)
            gw_on_move(m, msg);
        return m->role == GW_ROLE_SERVER;
    case GW_MSG_CREATED:
        return m->role == GW_ROLE_SERVER && gw_on_created(m, &msg->outcome);
    default:
        if (m->role == GW_ROLE_SERVER)
            return gw_saver_message(m, msg);
        if (m->coordinator->phase == GW_HALTED)
            return !goes_with_halt(msg) || from_trainer(m, msg);
        return m->coordinator->phase == GW_RUNNING && from_trainer(m, msg);
    }
}

/* Trainers and engines send these all the time, and nothing waits for them. */
static bool is_routine(const gw_msg *msg)
{
    return msg->type == GW_MSG_HEARTBEAT || msg->type == GW_MSG_REPORT ||
           msg->type == GW_MSG_ATTACH || (msg->type == GW_MSG_ITERATION && !msg->iteration.pause);
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_member *m = owner;
    gw_coordinator *c = m->coordinator;
    if (msg->type == GW_MSG_BYE) {
        m->informed = true;
        gw_channel_hang_up(&m->channel);
    } else if (m->presence == GW_LIVE && c->phase != GW_ENDED) {
        m->heard = gw_now(c);
        m->channel.received += gw_msg_numbered(msg);
        if (!handle(m, msg)) {
            gw_log(c->config.log, GW_LOG_WARNING,
                   "hung up on %s: a message of type %u broke the protocol", gw_member_name(m).text,
                   msg->type);
            gw_channel_hang_up(&m->channel);
        } else if (m->role == GW_ROLE_TRAINER && m->presence == GW_LIVE &&
                   gw_fifo_size(&m->channel.unacked) > MAX_UNACKNOWLEDGED) {
            gw_member_lose(m, "kept asking, and left 64 MiB of answers unacknowledged");
        }
    }
    if (!is_routine(msg))
        gw_job_review(c);
}

/* A broken connection is no death: the member redials, and only its silence counts. */
static void on_closed(void *owner, const gw_error *why)
{
    gw_member *m = owner;
    m->channel.conn = m->kept.joining = NULL;
    m->disconnected = gw_now(m->coordinator);
    snprintf(m->trouble, sizeof m->trouble, "%s", why->text);
}

void gw_member_welcome(gw_member *m, gw_conn *conn)
{
    const gw_coordinator *c = m->coordinator;
    char settings[4 * GW_SETTING_TEXT];
    m->heard = gw_now(c);
    gw_send_standbys(c, conn, m->index);
    gw_schema_format(&gw_settings_table, c->settings,
                     gw_schema_flagged(&gw_settings_table, GW_JOB_WIDE), settings, sizeof settings);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_ADMIT,
                                 .join = {.job = c->config.job,
                                          .received = m->channel.received,
                                          .role = m->role,
                                          .rank = m->index,
                                          .incarnation = m->incarnation,
                                          .host = c->config.identity,
                                          .settings = settings}});
    gw_channel_resume(&m->channel, conn);
}

void gw_member_connect(gw_member *m, gw_conn *conn, uint64_t received)
{
    static const gw_conn_events events = {.message = on_message, .closed = on_closed};
    gw_conn_adopt(conn, &events, m);
    m->site = conn->site;
    conn->guarded = m->role == GW_ROLE_TRAINER;
    gw_channel_hang_up(&m->channel);
    gw_conn_close(&m->kept.joining);
    if (m->presence != GW_LIVE || m->coordinator->phase == GW_ENDED) {
        m->channel.conn = conn;
        gw_member_dismiss(m);
    } else if (gw_channel_ack(&m->channel, received)) {
        m->heard = gw_now(m->coordinator);
        *m->trouble = '\0';
        (gw_journalled(m->coordinator) ? gw_journal_admit : gw_member_welcome)(m, conn);
    } else {
        gw_conn_close(&conn); /* an attempt that a later one overtook */
    }
}

/* ---- Time ---- */

static void lose_to_silence(gw_member *m)
{
    char how[320] = "";
    gw_append(how, sizeof how, "was silent for dead_after=%gs",
              gw_seconds(m->coordinator->settings->dead_after));
    if (!*m->trouble)
        gw_append(how, sizeof how, ": it is stopped, stuck or cut off");
    else
        gw_append(how, sizeof how, " after its connection ended (%s): it died%s", m->trouble,
                  m->role == GW_ROLE_TRAINER ? ", or exited without calling gw_close" : "");
    gw_member_lose(m, how);
}

/* A survivor that has heard the cause and does not redial has exited, and need not be waited for.
 */
static bool has_fallen_silent(const gw_member *m)
{
    const gw_coordinator *c = m->coordinator;
    return gw_now(c) - m->heard > c->settings->dead_after ||
           (m->survivor && *m->trouble && !gw_fifo_size(&m->channel.unacked) &&
            gw_now(c) - m->disconnected > gw_heartbeat_interval(c->settings));
}

/* The one that fell silent first is judged first, so that it is the first cause. */
static gw_member *longest_silent(const gw_coordinator *c)
{
    gw_member *found = NULL;
    for (gw_member *m = c->trainers; m < gw_members_end(c); m++)
        if (m->presence == GW_LIVE && has_fallen_silent(m) && (!found || m->heard < found->heard))
            found = m;
    return found;
}

void gw_members_count_again(gw_coordinator *c)
{
    c->view.paused &= too_few(c) || gw_job_is_ending(c);
    gw_publish_view(c);
}

void gw_members_tick(gw_coordinator *c)
{
    for (gw_member *m; c->phase != GW_ENDED && (m = longest_silent(c));)
        lose_to_silence(m);
    if (c->view.paused && gw_now(c) - c->paused_since >= longest_pause(c)) {
        char then[96] = "";
        if (c->settings->rejoin_wait)
            snprintf(then, sizeof then, ", and no replacement joined within rejoin_wait=%gs",
                     gw_seconds(c->settings->rejoin_wait));
        stop_for_want_of_trainers(c, c->pause_cause ? c->pause_cause : "a trainer died", then);
    }
    if (gw_now(c) < c->next_beat)
        return;
    c->next_beat = gw_now(c) + gw_heartbeat_interval(c->settings);
    for (gw_member *m = c->trainers; m < gw_members_end(c); m++) {
        uint64_t received = gw_journalled(c) ? m->kept.received : m->channel.received;
        gw_member_tell(m, &(gw_msg){.type = GW_MSG_HEARTBEAT, .heartbeat = {received, gw_now(c)}});
    }
}
