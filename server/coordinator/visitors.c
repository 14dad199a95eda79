/* Connections that are no member's yet: processes that join, and operators. */
#include "server/coordinator/state.h"

#include <stdio.h>
#include <stdlib.h>

#include "server/coordinator/ranks.h"
#include "server/coordinator/report.h"
#include "server/coordinator/rounds.h"
#include "server/coordinator/saving.h"

#define VISIT_TIMEOUT (30 * GW_SECOND)

enum { SPARE_VISITORS = 128 }; /* beyond one for each member */

static bool is_kept(const gw_visitor *visitor)
{
    return visitor->claiming || visitor->saving || visitor->draining;
}

void gw_visitor_end(gw_visitor *visitor, const gw_msg *last_word)
{
    if (last_word && visitor->conn)
        gw_conn_send(visitor->conn, last_word);
    gw_conn_close(&visitor->conn);
    gw_saver_forget_visitor(visitor->coordinator, visitor);
    gw_list_remove(&visitor->link);
    GW_ASSERT(visitor->coordinator->visitor_count > 0);
    visitor->coordinator->visitor_count--;
    free(visitor->verdict);
    free(visitor);
}

void gw_visitor_answer(gw_visitor *visitor, gw_status status, const char *text)
{
    visitor->claiming = false;
    visitor->draining = NULL;
    visitor->since = gw_now(visitor->coordinator); /* it may have waited for any length of time */
    visitor->verdict = malloc(sizeof *visitor->verdict);
    if (!visitor->verdict) {
        gw_visitor_end(visitor, NULL);
        return;
    }
    gw_error_set(visitor->verdict, status, "%s", text);
    visitor->mark = gw_journal_mark(visitor->coordinator);
}

static void send_end(gw_visitor *visitor, gw_status status, const char *text)
{
    gw_msg end = gw_outcome_msg(GW_MSG_END, status, text);
    gw_visitor_end(visitor, &end);
}

static void turn_away(gw_visitor *visitor, gw_status status, const char *text)
{
    if (status == GW_ERR_REFUSED)
        gw_log(visitor->coordinator->config.log, GW_LOG_WARNING, "refused host %s, pid %u: %s",
               visitor->host, visitor->claim.pid, text);
    if (gw_journalled(visitor->coordinator))
        gw_visitor_answer(visitor, status, text);
    else
        send_end(visitor, status, text);
}

static void hand_over(gw_visitor *visitor, gw_member *m)
{
    gw_conn *conn = visitor->conn;
    uint64_t received = visitor->claim.received;
    visitor->conn = NULL;
    gw_visitor_end(visitor, NULL);
    gw_member_connect(m, conn, received);
}

static void admit(gw_visitor *visitor, gw_member *m)
{
    gw_coordinator *c = m->coordinator;
    const gw_join *claim = &visitor->claim;
    bool replaces = m->presence == GW_DEAD && m->role == GW_ROLE_TRAINER;
    bool enlarges =
        c->settings->max_trainers && c->phase == GW_RUNNING && m->role == GW_ROLE_TRAINER;
    GW_ASSERT(m->presence != GW_LIVE && !m->in_barrier); /* a rank has one holder */
    gw_channel_reset(&m->channel);
    gw_journal_forget(m);
    gw_replace_text(&m->refusal, NULL);
    gw_replace_text(&m->transport, NULL);
    gw_replace_text(&m->devices, NULL);
    m->presence = GW_LIVE;
    m->incarnation++;
    m->process = claim->process;
    m->pid = claim->pid;
    m->initial = c->phase != GW_RUNNING;
    m->informed = m->stopping = false;
    m->heard = gw_now(c);
    memcpy(m->host, visitor->host, sizeof m->host);
    c->join_deadline =
        GW_MIN(c->join_deadline, gw_now(c) + GW_MIN(claim->patience, c->settings->join_timeout));
    gw_log(c->config.log, replaces || enlarges ? GW_LOG_INFO : GW_LOG_DEBUG, "%s has %s",
           gw_member_name(m).text, replaces ? "rejoined" : "joined");
    hand_over(visitor, m);
    if (m->attached[0].present)
        gw_member_tell(
            m, &(gw_msg){.type = GW_MSG_ATTACH, .save.list = gw_buf_bytes(&m->attached[0].bytes)});
    gw_rounds_greet(m);
    c->uneven |= replaces || enlarges;
    gw_members_count_again(c);
    if (c->phase == GW_RUNNING && m->role == GW_ROLE_TRAINER)
        gw_send_view(m);
}

/* Until the first view, a server that is one too many takes the place of a dead one. */
static uint32_t index_for_server(const gw_coordinator *c, uint64_t process)
{
    uint32_t index = c->config.own_process && c->config.own_process != process;
    while (index < c->server_count && c->servers[index].presence != GW_ABSENT)
        index++;
    for (uint32_t dead = 0; !c->reports && index == c->server_count && dead < index; dead++)
        if (c->servers[dead].presence == GW_DEAD)
            return dead;
    return index;
}

static void join_server(gw_visitor *visitor, const char *address)
{
    gw_coordinator *c = visitor->coordinator;
    uint32_t index = index_for_server(c, visitor->claim.process), engines = visitor->claim.engines;
    bool extra = index == c->server_count;
    gw_error err;
    gw_address parsed;
    if (!engines || engines > GW_MAX_ENGINES) {
        gw_error_set(&err, GW_ERR_REFUSED, "a server has 1 to %d engines", GW_MAX_ENGINES);
    } else if (!gw_address_parse(address, &parsed, &err) &&
               !(extra && gw_servers_make_room(c, engines, &err))) {
        gw_view_server *server = &c->view.servers[index];
        gw_address own_address;
        if (!*parsed.host && *c->settings->etcd && /* trainers may lose sight of this host */
            !gw_address_parse(c->config.address, &own_address, &err))
            memcpy(parsed.host, own_address.host, sizeof parsed.host);
        *server = (gw_view_server){.engines = engines, .host = gw_host_number(visitor->host)};
        gw_address_format(&parsed, server->address);
        admit(visitor, &c->servers[index]);
        if (extra)
            gw_servers_welcome(&c->servers[index]);
        return;
    }
    turn_away(visitor, GW_ERR_REFUSED, err.text);
}

static void expect_new_trainers(gw_coordinator *c)
{
    for (uint32_t rank = 0; rank < c->trainer_count; rank++)
        c->trainers[rank].presence = GW_ABSENT;
    c->phase = GW_JOINING;
    c->phase_since = gw_now(c);
    c->join_deadline = gw_now(c) + c->settings->join_timeout;
    c->next_notice = gw_now(c) + GW_SECOND;
}

/* False if the visitor has to wait, or has been turned away. */
static bool find_rank(gw_visitor *visitor)
{
    gw_error err;
    if (!gw_rank_choose(visitor, &visitor->claim.rank, &err))
        return visitor->claim.rank != GW_ANY_RANK;
    turn_away(visitor, err.status, err.text);
    return false;
}

/* A claim on a held rank waits until the holder has either answered since, or been evicted. */
static void review_claim(gw_visitor *visitor)
{
    gw_coordinator *c = visitor->coordinator;
    gw_error err;
    if (gw_site_check(c, visitor->conn->site, &visitor->claim, NULL, &err)) {
        turn_away(visitor, err.status, err.text); /* withdrawn while it waited */
        return;
    }
    if (gw_job_is_ending(c) && !gw_job_is_over(c)) /* it will be told how the job ended */
        return;
    if (visitor->claim.rank == GW_ANY_RANK && !find_rank(visitor))
        return;
    gw_member *holder = &c->trainers[visitor->claim.rank];
    if (holder->kept.end_due) /* its last holder must get that first */
        return;
    if (c->phase == GW_LINGERING && c->saver.request_count) /* what the last ones trained */
        return;
    if (c->phase == GW_LINGERING)
        expect_new_trainers(c);
    if (holder->process == visitor->claim.process) {
        hand_over(visitor, holder);
    } else if (gw_job_is_over(c)) {
        turn_away(visitor, c->outcome.failure.status ? c->outcome.failure.status : GW_ERR_REFUSED,
                  c->outcome.failure.text);
    } else if (holder->presence == GW_ABSENT || holder->presence == GW_DEAD ||
               gw_rank_released(holder) || (holder->presence == GW_CLOSED && gw_in_rounds(c))) {
        admit(visitor, holder);
    } else if (holder->presence == GW_CLOSED && !c->settings->linger &&
               !c->settings->max_trainers) {
        gw_error_set(&err, GW_ERR_REFUSED, "%s has already finished", gw_member_name(holder).text);
        turn_away(visitor, err.status, err.text);
    } else if (holder->presence == GW_LIVE && holder->echoed > visitor->since) {
        gw_error_set(&err, GW_ERR_REFUSED,
                     "the rank is taken: %s still answers; give each trainer its own rank",
                     gw_member_name(holder).text);
        (c->ranks_race ? send_end : turn_away)(visitor, err.status, err.text);
    }
}

void gw_coordinator_let_ranks_race(gw_coordinator *c)
{
    c->ranks_race = true;
}

bool gw_rank_claimed(const gw_coordinator *c, uint32_t rank)
{
    GW_LIST_EACH (visitor, &c->visitors, const gw_visitor, link)
        if (visitor->claiming && visitor->claim.rank == rank)
            return true;
    return false;
}

static gw_member *member_of(const gw_coordinator *c, const gw_join *join)
{
    for (gw_member *m = c->trainers; m < gw_members_end(c); m++)
        if (m->process == join->process && m->role == join->role)
            return m;
    return NULL;
}

static gw_status check_run_id(const gw_coordinator *c, const gw_join *join, gw_error *err)
{
    if (!*join->settings || strcmp(join->settings, c->settings->run_id) == 0)
        return GW_OK;
    return gw_fail(err, GW_ERR_REFUSED,
                   "this process has run_id='%.200s' and the job run_id='%.200s': it is left from "
                   "another start, or was given the wrong one",
                   join->settings, c->settings->run_id);
}

static void on_join(gw_visitor *visitor, const gw_join *join)
{
    gw_coordinator *c = visitor->coordinator;
    gw_member *known = join->process ? member_of(c, join) : NULL;
    bool trainer = join->role == GW_ROLE_TRAINER;
    gw_error err;
    visitor->claim = *join;
    visitor->claim.host = visitor->claim.address = visitor->claim.settings = NULL;
    visitor->since = gw_now(c);
    gw_escape(visitor->host, sizeof visitor->host, join->host);
    if (!gw_trial_admits(c, known)) {
        gw_visitor_end(visitor, &(gw_msg){.type = GW_MSG_ELSEWHERE,
                                          .join.host = "it is waiting to see whether the members "
                                                       "of the job in its state_dir come back"});
    } else if (!join->process || (join->job && join->job != c->config.job)) {
        turn_away(visitor, GW_ERR_REFUSED,
                  "a new coordinator listens there, which has none of the job's state");
    } else if (gw_site_check(c, visitor->conn->site, join, known, &err) ||
               check_run_id(c, join, &err) ||
               (!known && trainer && gw_rank_check(c, join->rank, &err))) {
        turn_away(visitor, err.status, err.text);
    } else if (known) {
        hand_over(visitor, known);
    } else if (join->job) {
        const char *fate =
            trainer && join->rank != GW_ANY_RANK ? c->trainers[join->rank].fate : NULL;
        turn_away(visitor, GW_ERR_EVICTED, fate ? fate : "this process has been replaced");
    } else if (trainer) {
        visitor->claiming = true;
    } else if (c->outcome.failure.status) {
        turn_away(visitor, c->outcome.failure.status, c->outcome.failure.text);
    } else if (gw_saver_pins_layout(c)) { /* the server dials again */
        gw_visitor_end(visitor, &(gw_msg){.type = GW_MSG_ELSEWHERE,
                                          .join.host = "it is writing a checkpoint, and takes "
                                                       "another server after that"});
    } else {
        join_server(visitor, join->address);
    }
}

static void on_status(gw_visitor *visitor)
{
    char *json = gw_status_json(visitor->coordinator);
    gw_msg answer = gw_outcome_msg(GW_MSG_STATUS, json ? GW_OK : GW_ERR_LIMIT,
                                   json ? json : "the coordinator ran out of memory");
    gw_conn_send(visitor->conn, &answer);
    free(json);
    visitor->since = gw_now(visitor->coordinator);
    visitor->watching = visitor->coordinator->phase != GW_ENDED;
}

static void on_message(void *owner, const gw_msg *msg)
{
    gw_visitor *visitor = owner;
    gw_coordinator *c = visitor->coordinator;
    bool idle = !is_kept(visitor) && !visitor->verdict;
    gw_error err;
    if (idle && msg->type == GW_MSG_JOIN) {
        on_join(visitor, &msg->join);
    } else if (gw_site_check(c, visitor->conn->site, NULL, NULL, &err)) {
        send_end(visitor, err.status, err.text);
    } else if (idle && msg->type == GW_MSG_STATUS) {
        on_status(visitor);
    } else if (idle && msg->type == GW_MSG_DRAIN) {
        gw_servers_drain(visitor, msg->outcome.text);
    } else if (idle && msg->type == GW_MSG_SAVE) {
        visitor->saving = true;
        gw_saver_ask(c, (gw_save_request){.visitor = visitor, .id = msg->save.id}, msg->save.text);
    } else {
        gw_visitor_end(visitor, NULL);
    }
    gw_job_review(c);
}

static void on_closed(void *owner, const gw_error *why)
{
    (void)why;
    gw_visitor *visitor = owner;
    visitor->conn = NULL;
    gw_visitor_end(visitor, NULL);
}

/*
 * The newcomer may be a member that redials, so it is the longest idle that goes, if any is idle.
 */
static void make_room(gw_coordinator *c)
{
    gw_msg end = gw_outcome_msg(GW_MSG_NOTICE, GW_OK, "the coordinator has too many callers");
    gw_visitor *leaving = GW_OWNER(c->visitors.next, gw_visitor, link);
    GW_LIST_EACH (visitor, &c->visitors, gw_visitor, link) {
        if (!is_kept(visitor)) {
            leaving = visitor;
            break;
        }
    }
    gw_visitor_end(leaving, &end);
}

void gw_coordinator_accept(gw_coordinator *c, gw_conn *conn)
{
    static const gw_conn_events events = {.message = on_message, .closed = on_closed};
    gw_visitor *visitor = malloc(sizeof *visitor);
    if (!visitor) {
        gw_conn_close(&conn);
        return;
    }
    *visitor =
        (gw_visitor){.coordinator = c, .conn = conn, .since = gw_now(c), .answered = gw_now(c)};
    if (c->visitor_count++ == c->trainer_count + c->server_count + SPARE_VISITORS)
        make_room(c);
    gw_list_add(&c->visitors, &visitor->link);
    conn->guarded = true;
    gw_conn_adopt(conn, &events, visitor);
    gw_send_standbys(c, conn, c->visitor_count);
}

/* Those who are kept waiting hear heartbeats, to tell that from a dead coordinator. */
void gw_visitors_review(gw_coordinator *c)
{
    GW_LIST_EACH (visitor, &c->visitors, gw_visitor, link) {
        bool kept = is_kept(visitor);
        if (kept && gw_now(c) - visitor->answered >= gw_heartbeat_interval(c->settings)) {
            visitor->answered = gw_now(c);
            gw_conn_send(visitor->conn, &(gw_msg){.type = GW_MSG_HEARTBEAT});
        }
        if (visitor->watching && !kept && c->phase == GW_ENDED)
            on_status(visitor);
        if (visitor->claiming)
            review_claim(visitor);
        else if (visitor->verdict && gw_journal_passed(c, visitor->mark))
            send_end(visitor, visitor->verdict->status, visitor->verdict->text);
        else if (!kept && gw_now(c) - visitor->since > VISIT_TIMEOUT)
            gw_visitor_end(visitor, NULL);
    }
}
