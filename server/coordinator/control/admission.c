#include "server/coordinator/control/admission.h"

#include <string.h>

#include "common/base/assert.h"
#include "common/proto/conn.h"
#include "common/proto/view.h"
#include "server/coordinator/control/deadlines.h"
#include "server/coordinator/control/departures.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/control/recovery.h"
#include "server/coordinator/control/servers.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/members.h"
#include "server/coordinator/members/ranks.h"
#include "server/coordinator/members/sites.h"
#include "server/coordinator/members/views.h"
#include "server/coordinator/snapshot/attachments.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/sync/rounds.h"

#define REDIAL_PATIENCE (3 * GW_SECOND)

static gw_member *member_of(const gw_coordinator *c, const gw_join *join)
{
    GW_EACH_MEMBER (m, &c->members)
        if (m->process == join->process && m->role == join->role)
            return m;
    return NULL;
}

static void turn_away(gw_coordinator *c, gw_caller *caller, gw_status status, const char *text)
{
    if (status == GW_ERR_REFUSED)
        gw_log(c->job.log, GW_LOG_WARNING, "refused host %s, pid %u: %s", caller->host,
               caller->join.pid, text);
    if (gw_job_is_logged(&c->job))
        gw_caller_answer(caller, status, text);
    else
        gw_caller_send_end(caller, status, text);
}

static void hand_over(gw_coordinator *c, gw_caller *caller, gw_member *m)
{
    gw_conn *conn = caller->conn;
    uint64_t received = caller->join.received;
    caller->conn = NULL;
    gw_caller_end(caller, NULL);
    gw_member_connect(&c->members, m, conn, received);
}

/* A new process gets the state that its rank last attached, or that was restored for it. */
static void send_attached(const gw_coordinator *c, gw_member *trainer)
{
    const gw_attachment *newest = c->attachments.ranks[trainer->index].history;
    if (newest->present)
        gw_member_tell(trainer,
                       &(gw_msg){.type = GW_MSG_ATTACH, .save.list = gw_buf_bytes(&newest->bytes)});
}

static void admit(gw_coordinator *c, gw_caller *caller, gw_member *m)
{
    gw_job *job = &c->job;
    const gw_join *join = &caller->join;
    bool replaces = m->presence == GW_DEAD && m->role == GW_ROLE_TRAINER;
    bool enlarges =
        job->settings->job.max_trainers && job->phase == GW_RUNNING && m->role == GW_ROLE_TRAINER;
    GW_ASSERT(m->presence != GW_LIVE && !m->in_barrier); /* a rank has one holder */
    gw_member_reset(m);
    m->presence = GW_LIVE;
    m->incarnation++;
    m->process = join->process;
    m->pid = join->pid;
    m->initial = job->phase != GW_RUNNING;
    m->end_acked = m->stopping = false;
    m->heard = gw_now(job);
    memcpy(m->host, caller->host, sizeof m->host);
    c->deadlines.join_deadline =
        GW_MIN(c->deadlines.join_deadline,
               gw_now(job) + GW_MIN(join->patience, job->settings->job.join_timeout));
    gw_log(job->log, replaces || enlarges ? GW_LOG_INFO : GW_LOG_DEBUG, "%s has %s",
           gw_member_name(m).text, replaces ? "rejoined" : "joined");
    hand_over(c, caller, m);
    if (m->role == GW_ROLE_TRAINER)
        send_attached(c, m);
    gw_rounds_greet(&c->rounds, m);
    c->barriers.uneven |= replaces || enlarges;
    gw_pause_end_if_enough(c);
    if (job->phase == GW_RUNNING && m->role == GW_ROLE_TRAINER)
        gw_send_view_to(&c->members, m, 1);
}

/* ---- Servers ---- */

/*
 * Place 0 is kept for a server that hosts the coordinator. Until the job is placed, a server that
 * is one too many takes the place of a dead one.
 */
static uint32_t index_for_server(const gw_coordinator *c, uint64_t process)
{
    uint32_t index = c->job.config.own_process && c->job.config.own_process != process;
    while (index < c->members.server_count && c->members.servers[index].presence != GW_ABSENT)
        index++;
    for (uint32_t dead = 0; !c->job.placed && index == c->members.server_count && dead < index;
         dead++)
        if (c->members.servers[dead].presence == GW_DEAD)
            return dead;
    return index;
}

static void join_server(gw_coordinator *c, gw_caller *caller)
{
    uint32_t index = index_for_server(c, caller->join.process), engines = caller->join.engines;
    bool extra = index == c->members.server_count;
    gw_error err;
    gw_address parsed;
    if (!engines || engines > GW_MAX_ENGINES) {
        gw_error_set(&err, GW_ERR_REFUSED, "a server has 1 to %d engines", GW_MAX_ENGINES);
    } else if (!gw_address_parse(caller->address, &parsed, &err) &&
               !(extra && gw_servers_make_room(c, engines, &err))) {
        gw_view_server *server = &c->job.view.servers[index];
        gw_address own_address;
        if (!*parsed.host &&
            *c->job.settings->server.etcd && /* the coordinator may move elsewhere */
            !gw_address_parse(c->job.config.address, &own_address, &err))
            memcpy(parsed.host, own_address.host, sizeof parsed.host);
        *server = (gw_view_server){.engines = engines, .host = gw_host_number(caller->host)};
        gw_address_format(&parsed, server->address);
        admit(c, caller, &c->members.servers[index]);
        if (extra)
            gw_servers_welcome(c, &c->members.servers[index]);
        return;
    }
    turn_away(c, caller, GW_ERR_REFUSED, err.text);
}

void gw_admission_review_server(gw_coordinator *c, gw_caller *caller)
{
    const gw_error *failure = &c->job.outcome.failure;
    if (failure->status)
        turn_away(c, caller, failure->status, failure->text);
    else if (member_of(c, &caller->join)) /* it redialled, and was admitted on another connection */
        gw_caller_end(caller, NULL);
    else if (!gw_save_pins_layout(&c->queue))
        join_server(c, caller);
}

/* ---- Trainers ---- */

static void expect_new_trainers(gw_coordinator *c)
{
    for (uint32_t rank = 0; rank < c->members.trainer_count; rank++)
        c->members.trainers[rank].presence = GW_ABSENT;
    c->job.phase = GW_JOINING;
    c->job.phase_since = gw_now(&c->job);
    gw_deadlines_begin_joining(c);
}

/* Chooses a rank for a caller that takes any. False if it has to wait, or has been turned away. */
static bool find_rank(gw_coordinator *c, gw_caller *caller)
{
    gw_error err;
    if (!gw_rank_choose(&c->members, caller, &caller->join.rank, &err))
        return caller->join.rank != GW_ANY_RANK;
    turn_away(c, caller, err.status, err.text);
    return false;
}

void gw_admission_review_trainer(gw_coordinator *c, gw_caller *caller)
{
    gw_job *job = &c->job;
    gw_error err;
    if (gw_site_check(&c->members, caller->conn->site, &caller->join, NULL, &err)) {
        turn_away(c, caller, err.status, err.text); /* its token has been withdrawn */
        return;
    }
    if (gw_job_is_ending(job) && !gw_job_is_over(job)) /* it will be told how the job ended */
        return;
    if (caller->join.rank == GW_ANY_RANK && !find_rank(c, caller))
        return;
    gw_member *holder = &c->members.trainers[caller->join.rank];
    if (holder->logged.end_due) /* the last holder must get its END first */
        return;
    if (job->phase == GW_LINGERING && c->queue.count) /* let that save end first */
        return;
    if (job->phase == GW_LINGERING)
        expect_new_trainers(c);
    if (holder->process == caller->join.process) {
        hand_over(c, caller, holder);
    } else if (gw_job_is_over(job)) {
        turn_away(c, caller,
                  job->outcome.failure.status ? job->outcome.failure.status : GW_ERR_REFUSED,
                  job->outcome.failure.text);
    } else if (holder->presence == GW_ABSENT || holder->presence == GW_DEAD ||
               gw_rank_released(&c->members, holder) ||
               (holder->presence == GW_CLOSED && gw_in_rounds(job))) {
        admit(c, caller, holder);
    } else if (holder->presence == GW_CLOSED && !job->settings->job.linger &&
               !job->settings->job.max_trainers) {
        gw_error_set(&err, GW_ERR_REFUSED, "%s has already finished", gw_member_name(holder).text);
        turn_away(c, caller, err.status, err.text);
    } else if (holder->presence == GW_LIVE && holder->echoed > caller->since) {
        gw_error_set(&err, GW_ERR_REFUSED,
                     "the rank is taken: %s still answers; give each trainer its own rank",
                     gw_member_name(holder).text);
        if (c->members.ranks_race)
            gw_caller_send_end(caller, err.status, err.text);
        else
            turn_away(c, caller, err.status, err.text);
    }
}

void gw_admission_evict_restarted(gw_coordinator *c)
{
    GW_LIST_EACH (caller, &c->callers.list, const gw_caller, link) {
        gw_member *holder = caller->wants_rank ? &c->members.trainers[caller->join.rank] : NULL;
        if (holder && holder->presence == GW_LIVE && !holder->channel.conn &&
            gw_now(&c->job) - holder->heard > REDIAL_PATIENCE)
            gw_member_lose(c, holder, "lost its connection, and a new process claims its rank");
    }
}

/* ---- JOIN ---- */

static gw_status check_run_id(const gw_coordinator *c, const gw_join *join, gw_error *err)
{
    if (!*join->settings || strcmp(join->settings, c->job.settings->job.run_id) == 0)
        return GW_OK;
    return gw_fail(err, GW_ERR_REFUSED,
                   "this process has run_id='%.200s' and the job run_id='%.200s': it is left from "
                   "another start, or was given the wrong one",
                   join->settings, c->job.settings->job.run_id);
}

void gw_on_join(gw_coordinator *c, gw_caller *caller, const gw_join *join)
{
    gw_job *job = &c->job;
    gw_member *known = join->process ? member_of(c, join) : NULL;
    bool trainer = join->role == GW_ROLE_TRAINER;
    gw_error err;
    caller->join = *join;
    caller->join.host = caller->join.address = caller->join.settings = NULL;
    caller->since = gw_now(job);
    gw_escape(caller->host, sizeof caller->host, join->host);
    if (!gw_trial_admits(c, known)) {
        gw_caller_end(caller, &(gw_msg){.type = GW_MSG_ELSEWHERE,
                                        .join.host = "it is waiting to see whether the members "
                                                     "of the job in its state_dir come back"});
    } else if (!join->process || (join->job && join->job != job->config.job)) {
        turn_away(c, caller, GW_ERR_REFUSED,
                  "a new coordinator listens there, which has none of the job's state");
    } else if (gw_site_check(&c->members, caller->conn->site, join, known, &err) ||
               check_run_id(c, join, &err) ||
               (!known && trainer && gw_rank_check(&c->members, join->rank, &err))) {
        turn_away(c, caller, err.status, err.text);
    } else if (known) {
        hand_over(c, caller, known);
    } else if (join->job) {
        const char *eviction =
            trainer && join->rank != GW_ANY_RANK ? c->members.trainers[join->rank].eviction : NULL;
        turn_away(c, caller, GW_ERR_EVICTED,
                  eviction ? eviction : "this process has been replaced");
    } else if (trainer) {
        caller->wants_rank = true;
    } else {
        caller->wants_partitions = true;
        snprintf(caller->address, sizeof caller->address, "%s", join->address);
        gw_admission_review_server(c, caller);
    }
}
