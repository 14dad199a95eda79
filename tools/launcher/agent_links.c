#include "tools/launcher/agent_links.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/os/fds.h"

enum { SPARE_FILES = 16, MAX_ADDRESSES = 12 };

/* Has proved the token, and has yet to say which task it is. */
typedef struct caller {
    gw_link link;
    gw_crew *crew;
    gw_conn *conn;
    gw_time since;
} caller;

static uint32_t task_of(const gw_hand *hand)
{
    return (uint32_t)(hand - hand->crew->hands);
}

/* ---- Tasks ---- */

static void lose(gw_hand *hand)
{
    gw_channel_reset(&hand->channel);
    hand->state = GW_HAND_GONE;
    hand->crew->lost(hand->crew, task_of(hand));
}

static void on_order(gw_hand *hand, const gw_order *order)
{
    if (order->verb == GW_ORDER_HERE) {
        snprintf(hand->node, sizeof hand->node, "%.255s", order->node);
        gw_order_get_cpus(order, &hand->cpus);
        hand->state = GW_HAND_PRESENT;
    }
    hand->crew->told(hand->crew, task_of(hand), order);
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_hand *hand = owner;
    gw_order order;
    hand->heard = hand->crew->loop->now;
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
static void note_own_address(gw_crew *crew, const gw_conn *conn)
{
    static const char mapped[] = "::ffff:";
    const char *host = conn->local.host;
    if (strncmp(host, mapped, sizeof mapped - 1) == 0)
        host += sizeof mapped - 1;
    if (!*crew->reached_at && !conn->loopback)
        snprintf(crew->reached_at, sizeof crew->reached_at, "%s", host);
}

static void connect_hand(gw_hand *hand, gw_conn *conn, const gw_join *join)
{
    static const gw_conn_events events = {.message = on_message, .closed = on_closed};
    gw_crew *crew = hand->crew;
    const gw_identity *me = &crew->seat->identity;
    char name[160];
    if (!gw_channel_ack(&hand->channel, join->received)) {
        gw_conn_close(&conn); /* an attempt that a later one overtook */
        return;
    }
    hand->identity = (gw_identity){.pid = join->pid, .process = join->process};
    gw_escape(hand->identity.host, sizeof hand->identity.host, join->host);
    hand->heard = crew->loop->now;
    note_own_address(crew, conn);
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

static const char *why_not(const gw_crew *crew, const gw_msg *msg)
{
    const gw_join *join = &msg->join;
    if (msg->type != GW_MSG_JOIN || strcmp(join->settings, crew->settings.run_id) != 0 ||
        (join->job && join->job != crew->seat->identity.process))
        return "this port is for the tasks of another `gradwire run`";
    if (!join->rank || join->rank >= crew->count)
        return "task 0 knows of no such task; give every task the same command line";
    const gw_hand *hand = &crew->hands[join->rank];
    if (hand->state == GW_HAND_GONE ||
        (hand->identity.process && hand->identity.process != join->process))
        return "this task has joined once already, and cannot be replaced while the job runs";
    return NULL;
}

static void on_first_message(void *owner, const gw_msg *msg)
{
    caller *c = owner;
    const char *refusal = why_not(c->crew, msg);
    if (refusal) {
        gw_msg end = gw_outcome_msg(GW_MSG_END, GW_ERR_REFUSED, refusal);
        gw_conn_send(c->conn, &end);
    } else {
        connect_hand(&c->crew->hands[msg->join.rank], c->conn, &msg->join);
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

static void on_guest(gw_door *door, const gw_guest *guest)
{
    static const gw_conn_events events = {.message = on_first_message, .closed = on_caller_closed};
    gw_crew *crew = GW_OWNER(door, gw_crew, door);
    if (guest->hello.purpose != GW_PURPOSE_CONTROL) {
        gw_guest_refuse(guest, crew->loop, "this is `gradwire run`, not a server");
        return;
    }
    gw_conn *conn = gw_guest_welcome(guest, crew->loop, (gw_welcome){0});
    caller *c = conn ? malloc(sizeof *c) : NULL;
    if (!c) {
        gw_conn_close(&conn);
        return;
    }
    *c = (caller){.crew = crew, .conn = conn, .since = crew->loop->now};
    gw_conn_adopt(conn, &events, c);
    gw_list_add(&crew->callers, &c->link);
}

/* ---- Life ---- */

static void on_tick(gw_task *task)
{
    gw_crew *crew = GW_OWNER(task, gw_crew, ticker);
    gw_time now = crew->loop->now;
    if (now < crew->next_beat)
        return;
    crew->next_beat = now + gw_heartbeat_interval(&crew->settings);
    GW_LIST_EACH (c, &crew->callers, caller, link)
        if (now - c->since > crew->settings.dead_after)
            forget(c);
    for (gw_hand *hand = crew->hands + 1; hand < crew->hands + crew->count; hand++) {
        if (!hand->identity.process || hand->state == GW_HAND_GONE)
            continue;
        if (now - hand->heard > crew->settings.dead_after)
            lose(hand);
        else
            gw_channel_send(&hand->channel, &(gw_msg){.type = GW_MSG_HEARTBEAT,
                                                      .heartbeat = {hand->channel.received, now}});
    }
}

/* On the coordinator's address, but on a port of its own: the links outlive a restart. */
static gw_status open_door(gw_crew *crew, gw_error *err)
{
    gw_address address = {"", 0};
    if (*crew->settings.listen && gw_address_parse(crew->settings.listen, &address, err))
        return err->status;
    address.port = 0;
    gw_address_format(&address, crew->settings.listen);
    crew->door = (gw_door){
        .loop = crew->loop, .settings = &crew->settings, .log = &crew->log, .admit = on_guest};
    if (gw_fds_reserve(2 * (uint64_t)crew->count + SPARE_FILES, "a connection from each task", err))
        return err->status;
    return gw_door_open(&crew->door, 0, err);
}

gw_status gw_crew_open(gw_crew *crew, const gw_settings *settings, gw_error *err)
{
    uint32_t count = GW_MAX(crew->seat->tasks, 1U);
    gw_list_init(&crew->callers);
    gw_order_link_settings(settings, crew->seat->run, &crew->settings);
    crew->log = (gw_logger){settings->log_level, "run", settings->log_format};
    if (!(crew->hands = calloc(count, sizeof *crew->hands)))
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    crew->count = count;
    for (uint32_t i = 0; i < count; i++)
        crew->hands[i].crew = crew;
    crew->hands->state = GW_HAND_PRESENT;
    crew->hands->identity = crew->seat->identity;
    snprintf(crew->hands->node, sizeof crew->hands->node, "%.255s", crew->seat->node);
    sched_getaffinity(0, sizeof crew->hands->cpus, &crew->hands->cpus);
    crew->ticker.run = on_tick;
    gw_loop_every_tick(crew->loop, &crew->ticker);
    return count > 1 ? open_door(crew, err) : GW_OK;
}

void gw_crew_close(gw_crew *crew)
{
    gw_door_close(&crew->door);
    gw_list_remove(&crew->ticker.link);
    GW_LIST_EACH (c, &crew->callers, caller, link)
        forget(c);
    for (uint32_t i = 0; i < crew->count; i++)
        gw_channel_reset(&crew->hands[i].channel);
    free(crew->hands);
}

static void add_address(const gw_crew *crew, const char *host, char out[GW_SETTING_TEXT])
{
    gw_address address = gw_endpoint_address(&crew->door.at);
    char text[GW_ADDRESS_BYTES];
    snprintf(address.host, sizeof address.host, "%s", host);
    gw_address_format(&address, text);
    gw_append(out, GW_SETTING_TEXT, "%s%s", *out ? " " : "", text);
}

/* A host's name leads to the network that its site means for this, if it leads anywhere. */
void gw_crew_addresses(const gw_crew *crew, char out[GW_SETTING_TEXT])
{
    gw_endpoint endpoints[MAX_ADDRESSES] = {crew->door.at};
    bool everywhere = gw_endpoint_is_any(&crew->door.at);
    size_t count = everywhere ? gw_interface_endpoints("", endpoints, MAX_ADDRESSES) : 1;
    const char *name = count ? crew->seat->identity.host : "localhost";
    *out = '\0';
    if (everywhere && *name && !name[strspn(name, GW_HOST_CHARACTERS)])
        add_address(crew, name, out);
    for (size_t i = 0; i < count; i++)
        add_address(crew, gw_endpoint_address(&endpoints[i]).host, out);
}

gw_ranks gw_crew_list(const gw_crew *crew, gw_hand_state state)
{
    gw_ranks tasks = {0};
    for (uint32_t task = 1; task < crew->count; task++)
        if (crew->hands[task].state == state)
            gw_ranks_add(&tasks, task);
    return tasks;
}

void gw_crew_tell(gw_crew *crew, uint32_t task, const gw_order *order)
{
    if (crew->hands[task].state != GW_HAND_GONE)
        gw_order_send(&crew->hands[task].channel, order);
}
