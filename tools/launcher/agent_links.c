#include "tools/launcher/agent_links.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/os/fds.h"

enum { SPARE_FILES = 16, MAX_ADDRESSES = 12 };

/* A connection that has proved the token, and has yet to say which task it is. */
typedef struct unjoined {
    gw_link link;
    gw_agent_links *links;
    gw_conn *conn;
    gw_time since;
} unjoined;

static uint32_t task_of(const gw_agent_link *agent)
{
    return (uint32_t)(agent - agent->links->agents);
}

/* ---- Tasks ---- */

static void lose(gw_agent_link *agent)
{
    gw_channel_reset(&agent->channel);
    agent->state = GW_AGENT_GONE;
    agent->links->lost(agent->links, task_of(agent));
}

static void on_launch_msg(gw_agent_link *agent, const gw_launch_msg *message)
{
    if (message->verb == GW_LAUNCH_HELLO) {
        snprintf(agent->node, sizeof agent->node, "%.255s", message->node);
        gw_launch_msg_get_cpus(message, &agent->cpus);
        agent->state = GW_AGENT_PRESENT;
    }
    agent->links->received(agent->links, task_of(agent), message);
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_agent_link *agent = owner;
    gw_launch_msg message;
    agent->heard = agent->links->loop->now;
    agent->channel.received += gw_msg_numbered(msg);
    if (gw_launch_msg_read(msg, &message))
        on_launch_msg(agent, &message);
    else if (msg->type != GW_MSG_HEARTBEAT) /* BYE */
        lose(agent);
    else if (!gw_channel_ack(&agent->channel, msg->heartbeat.received))
        gw_channel_hang_up(&agent->channel);
}

static void on_closed(void *owner, const gw_error *why)
{
    (void)why;
    ((gw_agent_link *)owner)->channel.conn = NULL; /* the agent redials; only silence loses it */
}

/* Notes the address that an agent reached. A dual-stack socket shows IPv4 as "::ffff:a.b.c.d". */
static void note_own_address(gw_agent_links *links, const gw_conn *conn)
{
    static const char mapped[] = "::ffff:";
    const char *host = conn->local.host;
    if (strncmp(host, mapped, sizeof mapped - 1) == 0)
        host += sizeof mapped - 1;
    if (!*links->reached_at && !conn->loopback)
        snprintf(links->reached_at, sizeof links->reached_at, "%s", host);
}

static void attach_agent(gw_agent_link *agent, gw_conn *conn, const gw_join *join)
{
    static const gw_conn_events events = {.message = on_message, .closed = on_closed};
    gw_agent_links *links = agent->links;
    const gw_identity *me = &links->self->identity;
    char name[160];
    if (!gw_channel_ack(&agent->channel, join->received)) {
        gw_conn_close(&conn); /* a later connection has overtaken this one */
        return;
    }
    agent->identity = (gw_identity){.pid = join->pid, .process = join->process};
    gw_escape(agent->identity.host, sizeof agent->identity.host, join->host);
    agent->heard = links->loop->now;
    note_own_address(links, conn);
    snprintf(name, sizeof name, "gradwire run, host %s, pid %u", me->host, me->pid);
    gw_conn_adopt(conn, &events, agent);
    gw_channel_hang_up(&agent->channel);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_ADMIT,
                                 .join = {.job = me->process,
                                          .received = agent->channel.received,
                                          .rank = join->rank,
                                          .host = name}});
    gw_channel_resume(&agent->channel, conn);
}

/* ---- Connections that have not joined ---- */

static void forget(unjoined *u)
{
    gw_conn_close(&u->conn);
    gw_list_remove(&u->link);
    free(u);
}

static const char *why_refused(const gw_agent_links *links, const gw_msg *msg)
{
    const gw_join *join = &msg->join;
    if (msg->type != GW_MSG_JOIN || strcmp(join->settings, links->settings.job.run_id) != 0 ||
        (join->job && join->job != links->self->identity.process))
        return "this port is for the tasks of another `gradwire run`";
    if (!join->rank || join->rank >= links->count)
        return "task 0 knows of no such task; give every task the same command line";
    const gw_agent_link *agent = &links->agents[join->rank];
    if (agent->state == GW_AGENT_GONE ||
        (agent->identity.process && agent->identity.process != join->process))
        return "this task has joined once already, and cannot be replaced while the job runs";
    return NULL;
}

static void on_first_message(void *owner, const gw_msg *msg)
{
    unjoined *u = owner;
    const char *refusal = why_refused(u->links, msg);
    if (refusal) {
        gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED, refusal);
        gw_conn_send(u->conn, &end);
    } else {
        attach_agent(&u->links->agents[msg->join.rank], u->conn, &msg->join);
        u->conn = NULL;
    }
    forget(u);
}

static void on_unjoined_closed(void *owner, const gw_error *why)
{
    (void)why;
    ((unjoined *)owner)->conn = NULL;
    forget(owner);
}

static void on_conn_request(gw_listener *listener, const gw_conn_request *request)
{
    static const gw_conn_events events = {.message = on_first_message,
                                          .closed = on_unjoined_closed};
    gw_agent_links *links = GW_OWNER(listener, gw_agent_links, listener);
    if (request->hello.purpose != GW_PURPOSE_CONTROL) {
        gw_conn_request_refuse(request, links->loop, "this is `gradwire run`, not a server");
        return;
    }
    gw_conn *conn = gw_conn_request_welcome(request, links->loop, (gw_welcome){0});
    unjoined *u = conn ? malloc(sizeof *u) : NULL;
    if (!u) {
        gw_conn_close(&conn);
        return;
    }
    *u = (unjoined){.links = links, .conn = conn, .since = links->loop->now};
    gw_conn_adopt(conn, &events, u);
    gw_list_add(&links->unjoined, &u->link);
}

/* ---- Heartbeats, opening and closing ---- */

static void on_tick(gw_task *task)
{
    gw_agent_links *links = GW_OWNER(task, gw_agent_links, ticker);
    gw_time now = links->loop->now;
    if (now < links->next_beat)
        return;
    links->next_beat = now + gw_heartbeat_interval(&links->settings);
    GW_LIST_EACH (u, &links->unjoined, unjoined, link)
        if (now - u->since > links->settings.job.dead_after)
            forget(u);
    for (gw_agent_link *agent = links->agents + 1; agent < links->agents + links->count; agent++) {
        if (!agent->identity.process || agent->state == GW_AGENT_GONE)
            continue;
        if (now - agent->heard > links->settings.job.dead_after)
            lose(agent);
        else
            gw_channel_send(
                &agent->channel,
                &(gw_msg){.type = GW_MSG_HEARTBEAT, .heartbeat = {agent->channel.received, now}});
    }
}

/* Listens on the coordinator's host but on another port, since the links outlive an attempt. */
static gw_status open_listener(gw_agent_links *links, gw_error *err)
{
    gw_address address = {"", 0};
    if (*links->settings.net.listen && gw_address_parse(links->settings.net.listen, &address, err))
        return err->status;
    address.port = 0;
    gw_address_format(&address, links->settings.net.listen);
    links->listener = (gw_listener){.loop = links->loop,
                                    .settings = &links->settings,
                                    .log = &links->log,
                                    .admit = on_conn_request};
    if (gw_fds_reserve(2 * (uint64_t)links->count + SPARE_FILES, "a connection from each task",
                       err))
        return err->status;
    return gw_listener_open(&links->listener, 0, err);
}

gw_status gw_agent_links_open(gw_agent_links *links, const gw_settings *settings, gw_error *err)
{
    uint32_t count = GW_MAX(links->self->tasks, 1U);
    gw_list_init(&links->unjoined);
    gw_launch_link_settings(settings, links->self->run, &links->settings);
    links->log = (gw_logger){settings->log_level, "run", settings->log_format};
    if (!(links->agents = calloc(count, sizeof *links->agents)))
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    links->count = count;
    for (uint32_t i = 0; i < count; i++)
        links->agents[i].links = links;
    links->agents->state = GW_AGENT_PRESENT;
    links->agents->identity = links->self->identity;
    snprintf(links->agents->node, sizeof links->agents->node, "%.255s", links->self->node);
    sched_getaffinity(0, sizeof links->agents->cpus, &links->agents->cpus);
    links->ticker.run = on_tick;
    gw_loop_every_tick(links->loop, &links->ticker);
    return count > 1 ? open_listener(links, err) : GW_OK;
}

void gw_agent_links_close(gw_agent_links *links)
{
    gw_listener_close(&links->listener);
    gw_list_remove(&links->ticker.link);
    GW_LIST_EACH (u, &links->unjoined, unjoined, link)
        forget(u);
    for (uint32_t i = 0; i < links->count; i++)
        gw_channel_reset(&links->agents[i].channel);
    free(links->agents);
}

static void add_address(const gw_agent_links *links, const char *host, char out[GW_SETTING_TEXT])
{
    gw_address address = gw_endpoint_address(&links->listener.at);
    char text[GW_ADDRESS_BYTES];
    snprintf(address.host, sizeof address.host, "%s", host);
    gw_address_format(&address, text);
    gw_append(out, GW_SETTING_TEXT, "%s%s", *out ? " " : "", text);
}

/* The host's name comes first: if it resolves, it leads to the network that the site prefers. */
void gw_agent_links_addresses(const gw_agent_links *links, char out[GW_SETTING_TEXT])
{
    gw_endpoint endpoints[MAX_ADDRESSES] = {links->listener.at};
    bool everywhere = gw_endpoint_is_any(&links->listener.at);
    size_t count = everywhere ? gw_interface_endpoints("", endpoints, MAX_ADDRESSES) : 1;
    const char *name = count ? links->self->identity.host : "localhost";
    *out = '\0';
    if (everywhere && *name && !name[strspn(name, GW_HOST_CHARACTERS)])
        add_address(links, name, out);
    for (size_t i = 0; i < count; i++)
        add_address(links, gw_endpoint_address(&endpoints[i]).host, out);
}

gw_ranks gw_agent_links_list(const gw_agent_links *links, gw_agent_state state)
{
    gw_ranks tasks = {0};
    for (uint32_t task = 1; task < links->count; task++)
        if (links->agents[task].state == state)
            gw_ranks_add(&tasks, task);
    return tasks;
}

void gw_agent_links_send(gw_agent_links *links, uint32_t task, const gw_launch_msg *message)
{
    if (links->agents[task].state != GW_AGENT_GONE)
        gw_launch_msg_send(&links->agents[task].channel, message);
}
