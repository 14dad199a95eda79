#include "common/proto/session.h"

#include <stdio.h>

#include "common/base/list.h"

#define FIRST_DIAL_TIMEOUT (10 * GW_SECOND)

static gw_time now(const gw_session *s)
{
    return *s->context.now;
}

gw_time gw_backoff(const gw_settings *settings, unsigned failures)
{
    gw_time delay = failures < 2 ? 0 : (GW_TICK / 2) << GW_MIN(failures - 2, 8U);
    return GW_MIN(delay, gw_heartbeat_interval(settings));
}

void gw_session_end(gw_session *s, const gw_error *why)
{
    if (s->ended)
        return;
    s->ended = true;
    gw_dial_cancel(s->context.dialer, &s->dial);
    gw_conn_close(&s->joining);
    gw_channel_reset(&s->channel);
    s->events->ended(s, why);
}

void gw_session_send(gw_session *s, const gw_msg *msg)
{
    if (!s->ended)
        gw_channel_send(&s->channel, msg);
}

static void dial(gw_session *s);

static void note_trouble(gw_session *s, const char *text)
{
    snprintf(s->trouble, sizeof s->trouble, "%s", text);
    s->next_dial = now(s) + gw_backoff(s->context.settings, ++s->failures);
    if (s->discovery.count) /* do not delay the next standby by the time that this one took */
        s->next_dial -= now(s) - s->dialled;
    if (s->next_dial <= now(s))
        dial(s);
}

static void hang_up(gw_session *s, const char *why)
{
    gw_conn_close(&s->joining);
    gw_channel_hang_up(&s->channel);
    gw_log(s->context.log, GW_LOG_DEBUG, "redialling the coordinator: %s", why);
    note_trouble(s, why);
}

static void reject_count(gw_session *s, gw_msg_type type)
{
    gw_log_bad_message(s->context.log, GW_LOG_DEBUG, "the coordinator", type);
    hang_up(s, "it miscounted messages");
}

static void coordinator_died(gw_session *s, const char *how)
{
    gw_error why;
    gw_error_set(
        &why, GW_ERR_JOB, "the coordinator (%s) at %s died or is cut off: %s", s->coordinator_is,
        *s->discovery.coordinator ? s->discovery.coordinator : s->context.settings->net.coordinator,
        how);
    gw_session_end(s, &why);
}

/*
 * Another job answers at the coordinator's address. With coordinator_wait, this job's coordinator
 * may yet turn up.
 */
static void on_wrong_job(gw_session *s, const char *how)
{
    if (s->context.settings->job.coordinator_wait)
        hang_up(s, how);
    else
        coordinator_died(s, how);
}

static void on_elsewhere(gw_session *s, const gw_join *elsewhere)
{
    bool ours = !s->job || s->job == elsewhere->job;
    unsigned failures = s->failures;
    if (ours && *elsewhere->host)
        snprintf(s->standby_reason, sizeof s->standby_reason, "%s", elsewhere->host);
    if (ours && gw_discovery_hint(&s->discovery, elsewhere->address))
        s->failures = 0;
    hang_up(s, ours && *elsewhere->host ? elsewhere->host : "the coordinator is not there");
    s->failures = failures + 1;
}

void gw_session_redirect(gw_session *s, const char *address)
{
    if (s->ended || ((s->joining || s->channel.conn) && !strcmp(address, s->discovery.tried)))
        return;
    gw_dial_cancel(s->context.dialer, &s->dial);
    gw_discovery_hint(&s->discovery, address);
    s->failures = 0;
    hang_up(s, "the coordinator has moved");
}

/*
 * Takes the job-wide settings from the coordinator. A setting that a trainer may choose for itself
 * stays if this member has set it.
 */
static gw_status adopt_settings(gw_session *s, const char *text, gw_error *err)
{
    const gw_schema *table = &gw_settings_table;
    gw_settings *mine = s->context.settings, theirs = *mine;
    gw_row_set sent = 0;
    if (gw_schema_parse(table, &theirs, text, &sent, err))
        return gw_fail(err, GW_ERR_REFUSED,
                       "the coordinator's settings do not fit this version: %s", err->text);
    sent &= gw_schema_flagged(table, GW_JOB_WIDE) &
            ~(mine->given & gw_schema_flagged(table, GW_FOR_TRAINER));
    gw_row_set overridden = gw_schema_diff(table, mine, &theirs) & sent & mine->given;
    if (overridden) {
        char before[512], after[512];
        gw_schema_format(table, mine, overridden, before, sizeof before);
        gw_schema_format(table, &theirs, overridden, after, sizeof after);
        gw_log(s->context.log, GW_LOG_WARNING,
               "using the coordinator's %s, not %s: it holds for the whole job", after, before);
    }
    gw_schema_copy(table, mine, &theirs, sent);
    return GW_OK;
}

static void on_admit(gw_session *s, const gw_join *admit)
{
    bool first = !s->job;
    gw_error err;
    if (!admit->job || !gw_channel_ack(&s->channel, admit->received)) {
        reject_count(s, GW_MSG_ADMIT);
        return;
    }
    if (first && adopt_settings(s, admit->settings, &err)) {
        gw_session_end(s, &err);
        return;
    }
    s->job = admit->job;
    s->rank = admit->rank;
    s->incarnation = admit->incarnation;
    s->heard = now(s);
    s->failures = 0;
    s->stamp = 0; /* another coordinator has another clock */
    *s->trouble = *s->standby_reason = '\0';
    snprintf(s->coordinator_is, sizeof s->coordinator_is, "%s", admit->host);
    gw_channel_resume(&s->channel, s->joining);
    s->joining = NULL;
    if (first)
        s->events->admitted(s);
}

static void on_end(gw_session *s, const gw_outcome *end)
{
    gw_error why;
    gw_conn_send(s->joining ? s->joining : s->channel.conn, &(gw_msg){.type = GW_MSG_BYE});
    if (s->job && end->status == GW_ERR_REFUSED) {
        on_wrong_job(s, end->text);
        return;
    }
    gw_error_set(&why, (gw_status)end->status, "%s", end->text);
    gw_session_end(s, &why);
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_session *s = owner;
    s->conn_heard = now(s);
    if (msg->type == GW_MSG_END) {
        on_end(s, &msg->outcome);
    } else if (msg->type == GW_MSG_STANDBYS) {
        if (!s->job || s->job == msg->join.job)
            gw_discovery_update(&s->discovery, &msg->join);
    } else if (s->joining) {
        if (msg->type == GW_MSG_ADMIT)
            on_admit(s, &msg->join);
        else if (msg->type == GW_MSG_ELSEWHERE)
            on_elsewhere(s, &msg->join);
        else if (msg->type == GW_MSG_HEARTBEAT && s->role == GW_ROLE_SERVER && !s->job)
            s->deferred = now(s); /* join_timeout leaves out the wait for a checkpoint */
    } else if (msg->type == GW_MSG_HEARTBEAT) {
        s->heard = now(s);
        s->stamp = msg->heartbeat.stamp;
        if (!gw_channel_ack(&s->channel, msg->heartbeat.received))
            reject_count(s, msg->type);
    } else if (msg->type == GW_MSG_NOTICE) {
        gw_log(s->context.log, GW_LOG_INFO, "%s", msg->outcome.text);
    } else if (gw_msg_numbered(msg)) {
        s->heard = now(s);
        s->channel.received++;
        s->events->message(s, msg);
    }
}

static void on_closed(void *owner, const gw_error *why)
{
    gw_session *s = owner;
    s->joining = s->channel.conn = NULL;
    hang_up(s, why->text);
}

static const gw_conn_events conn_events = {.message = on_message, .closed = on_closed};

static void send_join(gw_session *s)
{
    const gw_settings *settings = s->context.settings;
    gw_address advertised = s->advertised;
    char address[GW_ADDRESS_BYTES];
    if (!*advertised.host && !s->joining->loopback)
        memcpy(advertised.host, s->joining->local.host, sizeof advertised.host);
    gw_address_format(&advertised, address);
    gw_time waited = GW_MIN(now(s) - s->started, settings->job.join_timeout);
    gw_conn_send(s->joining, &(gw_msg){.type = GW_MSG_JOIN,
                                       .join = {.job = s->job,
                                                .process = s->context.identity.process,
                                                .received = s->channel.received,
                                                .patience = settings->job.join_timeout - waited,
                                                .role = s->role,
                                                .rank = s->rank,
                                                .pid = s->context.identity.pid,
                                                .engines = s->engines,
                                                .host = s->context.identity.host,
                                                .address = address,
                                                .settings = settings->job.run_id}});
}

/*
 * Whether the last dial went to a standby. A server that has only just joined may not know yet that
 * it is one, so its refusal is not final.
 */
static bool tried_a_standby(const gw_session *s)
{
    return !s->discovery.followed_hint &&
           strcmp(s->discovery.tried, s->context.settings->net.coordinator) != 0;
}

/*
 * Before JOIN, adapts to the job. If the coordinator uses TLS, this member then insists on it for
 * every connection.
 */
static void match_job(gw_session *s)
{
    gw_error err;
    if (s->joining->encrypted && !s->context.settings->net.tls)
        s->context.settings->net.tls = true;
    if (s->before_join && s->before_join(s, s->joining, &err))
        gw_session_end(s, &err);
}

static void on_dialled(void *owner, gw_conn *conn, const gw_error *why)
{
    gw_session *s = owner;
    s->dial = NULL;
    if (conn) {
        gw_conn_adopt(conn, &conn_events, s);
        s->joining = conn;
        s->conn_heard = now(s);
        s->coordinator_at = conn->peer;
        if (!s->job)
            match_job(s);
        if (!s->ended)
            send_join(s);
    } else if (why->status != GW_ERR_REFUSED || (!s->job && tried_a_standby(s))) {
        note_trouble(s, why->text);
    } else if (s->job) {
        gw_error how;
        gw_error_set(&how, GW_ERR_JOB, "another job now listens there%s%s",
                     s->context.settings->net.tls ? ", or TLS no longer works: " : "",
                     s->context.settings->net.tls ? why->text : "");
        on_wrong_job(s, how.text);
    } else {
        gw_error refusal;
        gw_error_set(&refusal, GW_ERR_REFUSED, "cannot join the coordinator at %s: %s",
                     s->context.settings->net.coordinator, why->text);
        gw_session_end(s, &refusal);
    }
}

static void dial(gw_session *s)
{
    const gw_settings *settings = s->context.settings;
    /*
     * Dial with a short timeout if the coordinator may be counting this member's silence. A process
     * that knows standbys may be a member already, with only its ADMIT lost. One that has a hint
     * may have been sent to a coordinator that has just died.
     */
    bool awaited = s->job || s->discovery.count || *s->discovery.hint || *s->discovery.coordinator;
    gw_dial_request request = {.purpose = GW_PURPOSE_CONTROL,
                               .transport = GW_TRANSPORT_TCP,
                               .timeout =
                                   awaited ? gw_redial_after(settings) / 2 : FIRST_DIAL_TIMEOUT,
                               .done = on_dialled,
                               .owner = s};
    request.address = gw_discovery_next(&s->discovery, settings->net.coordinator);
    s->dialled = now(s);
    s->dial = s->context.dialer->dial(s->context.dialer, &request);
}

void gw_session_start(gw_session *s)
{
    s->started = now(s);
    s->next_notice = now(s) + GW_SECOND;
    dial(s);
}

static void tick_unadmitted(gw_session *s)
{
    const gw_settings *settings = s->context.settings;
    const char *delay = s->role == GW_ROLE_SERVER
                            ? "it takes a new server once it has written a checkpoint"
                            : "it is checking whether another process holds this rank";
    const char *trouble = s->joining ? delay : *s->trouble ? s->trouble : "no answer";
    gw_time waited = now(s) - s->started;
    if (now(s) - GW_MAX(s->started, s->deferred) >= settings->job.join_timeout) {
        gw_error why;
        gw_error_set(&why, GW_ERR_TIMEOUT,
                     "could not join the coordinator at %s within join_timeout=%gs: %s; %s",
                     settings->net.coordinator, gw_seconds(settings->job.join_timeout), trouble,
                     s->joining ? "raise join_timeout" : "start it, or check the address");
        gw_session_end(s, &why);
    } else if (now(s) >= s->next_notice) {
        s->next_notice = now(s) + GW_MIN(4 * waited, 60 * GW_SECOND);
        gw_log(s->context.log, GW_LOG_INFO, "waiting for the coordinator at %s: %s",
               settings->net.coordinator, trouble);
    }
}

static void tick_admitted(gw_session *s)
{
    const gw_settings *settings = s->context.settings;
    if (now(s) - s->heard > gw_coordinator_patience(settings)) {
        char how[640];
        snprintf(how, sizeof how, "%s=%gs (%s)",
                 settings->job.coordinator_wait ? "none took its place within coordinator_wait"
                                                : "silent for dead_after",
                 gw_seconds(gw_coordinator_patience(settings)),
                 *s->standby_reason ? s->standby_reason
                 : *s->trouble      ? s->trouble
                                    : "no answer");
        coordinator_died(s, how);
    } else if (now(s) >= s->next_beat && s->channel.conn) {
        s->next_beat = now(s) + gw_heartbeat_interval(settings);
        gw_session_send(
            s, &(gw_msg){.type = GW_MSG_HEARTBEAT, .heartbeat = {s->channel.received, s->stamp}});
    }
}

void gw_session_tick(gw_session *s)
{
    if (!s->ended)
        (s->job ? tick_admitted : tick_unadmitted)(s);
    if (s->ended || s->dial)
        return;
    /*
     * This applies before ADMIT too: if that was lost, the coordinator is already counting the
     * silence.
     */
    gw_time patience = gw_redial_after(s->context.settings);
    if (!s->joining && !s->channel.conn) {
        if (now(s) >= s->next_dial)
            dial(s);
    } else if (now(s) - s->conn_heard > patience) {
        hang_up(s, "no answer");
    }
}
