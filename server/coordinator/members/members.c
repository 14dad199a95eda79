#include "server/coordinator/members/members.h"

#include <stdlib.h>
#include <string.h>

#include "common/proto/discovery.h"

/* ---- The set ---- */

void gw_members_add_servers(gw_members *members, uint32_t count)
{
    for (uint32_t i = members->server_count; i < count; i++)
        members->servers[i] = (gw_member){.members = members, .role = GW_ROLE_SERVER, .index = i};
    members->job->view.server_count = members->server_count = count;
}

bool gw_members_init(gw_members *members)
{
    uint32_t ranks = members->job->view.trainer_count;
    members->trainers = members->servers = calloc(ranks + GW_MAX_SERVERS, sizeof(gw_member));
    if (!members->trainers)
        return false;
    members->trainer_count = ranks;
    members->servers += ranks;
    for (uint32_t i = 0; i < ranks; i++)
        members->trainers[i] = (gw_member){.members = members, .role = GW_ROLE_TRAINER, .index = i};
    gw_members_add_servers(members, members->job->view.server_count);
    return true;
}

void gw_members_hang_up(gw_members *members)
{
    GW_LIST_EACH (caller, &members->callers->list, gw_caller, link)
        gw_caller_end(caller, NULL);
    for (uint32_t i = 0; i < members->trainer_count + members->server_count; i++) {
        gw_channel_hang_up(&members->trainers[i].channel);
        gw_conn_close(&members->trainers[i].logged.joining);
    }
}

void gw_member_reset(gw_member *m)
{
    gw_channel_reset(&m->channel);
    gw_conn_close(&m->logged.joining);
    m->logged = (gw_member_logged){0};
    gw_replace_text(&m->declare_error, NULL);
    gw_buf_free(&m->transport);
    gw_buf_free(&m->devices);
}

void gw_member_note_paths(gw_member *m, const gw_msg *msg)
{
    gw_buf *paths = msg->type == GW_MSG_TRANSPORT ? &m->transport : &m->devices;
    gw_buf_free(paths);
    if (msg->type == GW_MSG_TRANSPORT) {
        gw_codec codec = gw_writer(paths);
        gw_data_path path = msg->transport.path;
        gw_code_data_path(&codec, &path);
    } else {
        gw_buf_add(paths, msg->devices.data, msg->devices.size);
    }
    if (paths->failed)
        gw_buf_free(paths);
}

void gw_members_free(gw_members *members)
{
    for (uint32_t i = 0; i < members->trainer_count + members->server_count; i++) {
        gw_member_reset(&members->trainers[i]);
        free(members->trainers[i].eviction);
    }
    free(members->trainers);
}

gw_words gw_member_name(const gw_member *m)
{
    gw_words name = {""};
    gw_append(name.text, sizeof name.text, "%s %u", m->role == GW_ROLE_TRAINER ? "rank" : "server",
              m->index);
    if (m->process)
        gw_append(name.text, sizeof name.text, " (host %s, pid %u)", m->host, m->pid);
    return name;
}

uint32_t gw_count_trainers(const gw_members *members, gw_presence presence)
{
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < members->trainer_count; rank++)
        count += members->trainers[rank].presence == presence;
    return count;
}

gw_member *gw_members_find_server(const gw_members *members, const char *host, uint32_t pid)
{
    for (gw_member *m = gw_members_end(members); m-- > members->servers;)
        if (m->process && m->pid == pid && strcmp(m->host, host) == 0)
            return m;
    return NULL;
}

/* ---- Sending ---- */

void gw_member_tell(gw_member *m, const gw_msg *msg)
{
    gw_job *job = m->members->job;
    if (m->presence != GW_LIVE || job->phase == GW_ENDED)
        return;
    if (gw_job_is_logged(job) && gw_msg_numbered(msg)) {
        gw_channel_withhold(&m->channel, msg);
        gw_job_request_write(job);
    } else {
        gw_channel_send(&m->channel, msg);
    }
}

void gw_tell_servers(gw_members *members, const gw_msg *msg)
{
    for (uint32_t i = 0; i < members->server_count; i++)
        gw_member_tell(&members->servers[i], msg);
}

void gw_member_send_end(gw_member *m)
{
    const gw_job *job = m->members->job;
    const gw_error *failure = &job->outcome.failure;
    gw_msg end = gw_outcome_msg(GW_MSG_END, GW_OK, "");
    if (m->presence == GW_DEAD && m->eviction)
        end = gw_outcome_msg(GW_MSG_END, GW_ERR_EVICTED, m->eviction);
    else if (m->survivor || (m->presence != GW_CLOSED && m->presence != GW_ABSENT &&
                             !(m->stopping && job->outcome.stopped_cleanly)))
        end = gw_outcome_msg(GW_MSG_END, failure->status, failure->text);
    gw_channel_send(&m->channel, &end);
    if (m->presence != GW_LIVE)
        gw_channel_write_off(&m->channel);
}

void gw_member_dismiss(gw_member *m)
{
    gw_job *job = m->members->job;
    if (!gw_job_is_logged(job)) {
        gw_member_send_end(m);
        return;
    }
    if (!m->logged.end_write)
        m->logged.end_write = gw_job_request_write(job);
    m->logged.end_due = true;
}

/* ---- Connecting ---- */

void gw_send_standbys(const gw_members *members, gw_conn *conn, uint32_t first)
{
    const gw_job *job = members->job;
    char list[GW_MAX_STANDBYS * GW_ADDRESS_BYTES] = "";
    if (!gw_job_is_logged(job) || !conn)
        return;
    for (uint32_t i = 0, count = 0; *job->settings->server.etcd && i < members->server_count; i++) {
        const gw_member *m = &members->servers[(first + i) % members->server_count];
        if (m->presence == GW_LIVE && m->process != job->config.own_process &&
            count++ < GW_MAX_STANDBYS)
            gw_append(list, sizeof list, "%s%s", *list ? " " : "",
                      job->view.servers[m->index].address);
    }
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_STANDBYS,
                                 .join = {.job = job->config.job,
                                          .patience = job->settings->job.coordinator_wait,
                                          .address = job->config.address,
                                          .settings = list}});
}

void gw_member_welcome(const gw_members *members, gw_member *m, gw_conn *conn)
{
    char settings[4 * GW_SETTING_TEXT];
    m->heard = gw_now(members->job);
    gw_send_standbys(members, conn, m->index);
    gw_schema_format(&gw_settings_table, members->job->settings,
                     gw_schema_flagged(&gw_settings_table, GW_JOB_WIDE), settings, sizeof settings);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_ADMIT,
                                 .join = {.job = members->job->config.job,
                                          .received = m->channel.received,
                                          .role = m->role,
                                          .rank = m->index,
                                          .incarnation = m->incarnation,
                                          .host = members->job->config.identity,
                                          .settings = settings}});
    gw_channel_resume(&m->channel, conn);
}

/* A redial waits for a write too, since a coordinator that has been replaced has stale counts. */
static void welcome_when_stored(gw_members *members, gw_member *m, gw_conn *conn)
{
    if (!gw_job_is_logged(members->job)) {
        gw_member_welcome(members, m, conn);
        return;
    }
    m->logged.joining = conn;
    if (!m->logged.admit_write)
        m->logged.admit_write = gw_job_request_write(members->job);
}

void gw_member_connect(gw_members *members, gw_member *m, gw_conn *conn, uint64_t received)
{
    gw_conn_adopt(conn, members->events, m);
    m->site = conn->site;
    m->searching = false;
    conn->guarded = m->role == GW_ROLE_TRAINER;
    gw_channel_hang_up(&m->channel);
    gw_conn_close(&m->logged.joining);
    if (m->presence != GW_LIVE || members->job->phase == GW_ENDED) {
        m->channel.conn = conn;
        gw_member_dismiss(m);
    } else if (gw_channel_ack(&m->channel, received)) {
        m->heard = gw_now(members->job);
        *m->disconnect_reason = '\0';
        welcome_when_stored(members, m, conn);
    } else {
        gw_conn_close(&conn); /* a later redial has overtaken this one */
    }
}
