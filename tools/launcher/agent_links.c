#include "tools/launcher/agent_links.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/os/fds.h"

enum { SPARE_FILES = 16, MAX_ADDRESSES = 12 };

/* Has proved the token, and has yet to say which task it is. */
typedef struct caller {
    gw_link link;
    gw_agent_links *links;
    gw_conn *conn;
    gw_time since;
} caller;

static uint32_t task_of(const gw_hand *hand)
{
    return (uint32_t)(hand - hand->links->hands);
}

/* ---- Tasks ---- */

static void lose(gw_hand *hand)
{
    gw_channel_reset(&hand->channel);
    hand->state = GW_HAND_GONE;
    hand->links->lost(hand->links, task_of(hand));
}

static void on_order(gw_hand *hand, const gw_order *order)
{
    if (order->verb == GW_ORDER_HERE) {
        snprintf(hand->node, sizeof hand->node, "%.255s", order->node);
        gw_order_get_cpus(order, &hand->cpus);
        hand->state = GW_HAND_PRESENT;
    }
    hand->links->told(hand->links, task_of(hand), order);
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_hand *hand = owner;
    gw_order order;
    hand->heard = hand->links->loop->now;
    hand->channel.received += gw_msg_numbered(msg);
    if (gw_order_read(msg, &order))
        on_order(hand, &order);
    else if (msg->type != GW_MSG_HEARTBEAT) /* BYE */
        lose(hand);
    else if (!gw_channel_ack(&hand->channel, msg->heartbeat.received))
        gw_channel_hang_up(&hand->channel);
}

static void on_closed(void *owner, const gw_error *why)
{
    (void)why;
    ((gw_hand *)owner)->channel.conn = NULL; /* it redials, and only its silence counts */
}

/* A socket that takes both families shows an IPv4 address inside an IPv6 one. */
static void note_own_address(gw_agent_links *links, const gw_conn *conn)
{
    static const char mapped[] = "::ffff:";
    const char *host = conn->local.host;
    if (strncmp(host, mapped, sizeof mapped - 1) == 0)
        host += sizeof mapped - 1;
    if (!*links->reached_at && !conn->loopback)
        snprintf(links->reached_at, sizeof links->reached_at, "%s", host);
}

static void connect_hand(gw_hand *hand, gw_conn *conn, const gw_join *join)
{
    static const gw_conn_events events = {.message = on_message, .closed = on_closed};
    gw_agent_links *links = hand->links;
    const gw_identity *me = &links->seat->identity;
    char name[160];
    if (!gw_channel_ack(&hand->channel, join->received)) {
        gw_conn_close(&conn); /* an attempt that a later one overtook */
        return;
    }
    hand->identity = (gw_identity){.pid = join->pid, .process = join->process};
    gw_escape(hand->identity.host, sizeof hand->identity.host, join->host);
    hand->heard = links->loop->now;
    note_own_address(links, conn);
    snprintf(name, sizeof name, "gradwire run, host %s, pid %u", me->host, me->pid);
    gw_conn_adopt(conn, &events, hand);
    gw_channel_hang_up(&hand->channel);
    gw_conn_send(conn, &(gw_msg){.type = GW_MSG_ADMIT,
                                 .join = {.job = me->process,
                                          .received = hand->channel.received,
                                          .rank = join->rank,
                                          .host = name}});
    gw_channel_resume(&hand->channel, conn);
}

/* ---- Callers ---- */

static void forget(caller *c)
{
    gw_conn_close(&c->conn);
    gw_list_remove(&c->link);
    free(c);
}

static const char *why_not(const gw_agent_links *links, const gw_msg *msg)
{
    const gw_join *join = &msg->join;
    if (msg->type != GW_MSG_JOIN || strcmp(join->settings, links->settings.run_id) != 0 ||
        (join->job && join->job != links->seat->identity.process))
        return "this port is for the tasks of another `gradwire run`";
    if (!join->rank || join->rank >= links->count)
        return "task 0 knows of no such task; give every task the same command line";
    const gw_hand *hand = &links->hands[join->rank];
    if (hand->state == GW_HAND_GONE ||
        (hand->identity.process && hand->identity.process != join->process))
        return "this task has joined once already, and cannot be replaced while the job runs";
    return NULL;
}

static void on_first_message(void *owner, const gw_msg *msg)
{
    caller *c = owner;
    const char *refusal = why_not(c->links, msg);
    if (refusal) {
        gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED, refusal);
        gw_conn_send(c->conn, &end);
    } else {
        connect_hand(&c->links->hands[msg->join.rank], c->conn, &msg->join);
        c->conn = NULL;
    }
    forget(c);
}

static void on_caller_closed(void *owner, const gw_error *why)
{
    (void)why;
    ((caller *)owner)->conn = NULL;
    forget(owner);
}

static void on_conn_request(gw_listener *listener, const gw_conn_request *request)
{
    static const gw_conn_events events = {.message = on_first_message, .closed = on_caller_closed};
    gw_agent_links *links = GW_OWNER(listener, gw_agent_links, listener);
    if (request->hello.purpose != GW_PURPOSE_CONTROL) {
        gw_conn_request_refuse(request, links->loop, "this is `gradwire run`, not a server");
        return;
    }
    gw_conn *conn = gw_conn_request_welcome(request, links->loop, (gw_welcome){0});
    caller *c = conn ? malloc(sizeof *c) : NULL;
    if (!c) {
        gw_conn_close(&conn);
        return;
    }
    *c = (caller){.links = links, .conn = conn, .since = links->loop->now};
    gw_conn_adopt(conn, &events, c);
    gw_list_add(&links->callers, &c->link);
}

/* ---- Life ---- */

static void on_tick(gw_task *task)
{
    gw_agent_links *links = GW_OWNER(task, gw_agent_links, ticker);
    gw_time now = links->loop->now;
    if (now < links->next_beat)
        return;
    links->next_beat = now + gw_heartbeat_interval(&links->settings);
    GW_LIST_EACH (c, &links->callers, caller, link)
        if (now - c->since > links->settings.dead_after)
            forget(c);
    for (gw_hand *hand = links->hands + 1; hand < links->hands + links->count; hand++) {
        if (!hand->identity.process || hand->state == GW_HAND_GONE)
            continue;
        if (now - hand->heard > links->settings.dead_after)
            lose(hand);
        else
            gw_channel_send(&hand->channel, &(gw_msg){.type = GW_MSG_HEARTBEAT,
                                                      .heartbeat = {hand->channel.received, now}});
    }
}

/* On the coordinator's address, but on a port of its own: the links outlive a restart. */
static gw_status open_listener(gw_agent_links *links, gw_error *err)
{
    gw_address address = {"", 0};
    if (*links->settings.listen && gw_address_parse(links->settings.listen, &address, err))
        return err->status;
    address.port = 0;
    gw_address_format(&address, links->settings.listen);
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
    uint32_t count = GW_MAX(links->seat->tasks, 1U);
    gw_list_init(&links->callers);
    gw_order_link_settings(settings, links->seat->run, &links->settings);
    links->log = (gw_logger){settings->log_level, "run", settings->log_format};
    if (!(links->hands = calloc(count, sizeof *links->hands)))
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    links->count = count;
    for (uint32_t i = 0; i < count; i++)
        links->hands[i].links = links;
    links->hands->state = GW_HAND_PRESENT;
    links->hands->identity = links->seat->identity;
    snprintf(links->hands->node, sizeof links->hands->node, "%.255s", links->seat->node);
    sched_getaffinity(0, sizeof links->hands->cpus, &links->hands->cpus);
    links->ticker.run = on_tick;
    gw_loop_every_tick(links->loop, &links->ticker);
    return count > 1 ? open_listener(links, err) : GW_OK;
}

void gw_agent_links_close(gw_agent_links *links)
{
    gw_listener_close(&links->listener);
    gw_list_remove(&links->ticker.link);
    GW_LIST_EACH (c, &links->callers, caller, link)
        forget(c);
    for (uint32_t i = 0; i < links->count; i++)
        gw_channel_reset(&links->hands[i].channel);
    free(links->hands);
}

static void add_address(const gw_agent_links *links, const char *host, char out[GW_SETTING_TEXT])
{
    gw_address address = gw_endpoint_address(&links->listener.at);
    char text[GW_ADDRESS_BYTES];
    snprintf(address.host, sizeof address.host, "%s", host);
    gw_address_format(&address, text);
    gw_append(out, GW_SETTING_TEXT, "%s%s", *out ? " " : "", text);
}

/* A host's name leads to the network that its site means for this, if it leads anywhere. */
void gw_agent_links_addresses(const gw_agent_links *links, char out[GW_SETTING_TEXT])
{
    gw_endpoint endpoints[MAX_ADDRESSES] = {links->listener.at};
    bool everywhere = gw_endpoint_is_any(&links->listener.at);
    size_t count = everywhere ? gw_interface_endpoints("", endpoints, MAX_ADDRESSES) : 1;
    const char *name = count ? links->seat->identity.host : "localhost";
    *out = '\0';
    if (everywhere && *name && !name[strspn(name, GW_HOST_CHARACTERS)])
        add_address(links, name, out);
    for (size_t i = 0; i < count; i++)
        add_address(links, gw_endpoint_address(&endpoints[i]).host, out);
}

gw_ranks gw_agent_links_list(const gw_agent_links *links, gw_hand_state state)
{
    gw_ranks tasks = {0};
    for (uint32_t task = 1; task < links->count; task++)
        if (links->hands[task].state == state)
            gw_ranks_add(&tasks, task);
    return tasks;
}

void gw_agent_links_tell(gw_agent_links *links, uint32_t task, const gw_order *order)
{
    if (links->hands[task].state != GW_HAND_GONE)
        gw_order_send(&links->hands[task].channel, order);
}
