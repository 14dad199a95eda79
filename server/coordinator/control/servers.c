#include "server/coordinator/control/servers.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "server/coordinator/control/gauges.h"
#include "server/coordinator/control/modules.h"
#include "server/coordinator/job/job.h"
#include "server/coordinator/members/outcome.h"
#include "server/coordinator/members/views.h"
#include "server/coordinator/snapshot/queue.h"
#include "server/coordinator/snapshot/saver.h"
#include "server/coordinator/tensors/creation.h"

#define ALL UINT32_MAX

static uint32_t count_serving(const gw_coordinator *c)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < c->members.server_count; i++)
        count += c->job.view.servers[i].state == GW_SERVING;
    return count;
}

static uint32_t replicas(const gw_coordinator *c)
{
    return (uint32_t)c->job.settings->job.replicas;
}

/* ---- Epochs ---- */

static void warn_if_alone(const gw_coordinator *c)
{
    if (replicas(c) > 1 && count_serving(c) == 1)
        gw_log(c->job.log, GW_LOG_WARNING,
               "one server is serving, so partitions have no backup until another joins");
}

/* Publishes the new layout, and starts over whatever the engines were asked under the old one. */
static void begin_epoch(gw_coordinator *c)
{
    c->job.view.epoch = c->job.view.number + 1;
    gw_gauges_begin_epoch(&c->gauges);
    gw_publish_view(&c->members);
    for (gw_member *m = c->members.trainers; c->job.phase == GW_RUNNING && m < c->members.servers;
         m++)
        gw_send_view_to(&c->members, m, 1);
    gw_catalog_ask_again(&c->catalog);
    gw_saver_restart(&c->saver);
}

static void call_off_drains(gw_coordinator *c, gw_status status, const char *why)
{
    gw_error err;
    gw_error_set(&err, status, "the drain is called off, and the job goes on: %s", why);
    for (uint32_t i = 0; i < c->members.server_count; i++)
        if (c->job.view.servers[i].state == GW_DRAINING)
            c->job.view.servers[i].state = GW_SERVING;
    gw_callers_answer_drains(&c->callers, NULL, err.status, err.text);
}

/* Lets a draining server leave once it has no partition. Returns whether it has left. */
static bool release_if_empty(gw_coordinator *c, gw_member *m)
{
    gw_job *job = &c->job;
    if (job->view.servers[m->index].state != GW_DRAINING)
        return false;
    gw_layout_counts counts = gw_layout_count(&job->view, m->index);
    if (counts.owned || counts.backed || counts.copying)
        return false;
    gw_words text = gw_member_name(m);
    bool stays = m->process == job->config.own_process && !*job->settings->server.etcd;
    gw_append(text.text, sizeof text.text, " is drained, %s",
              stays ? "but still hosts the coordinator: leave it running, or the job ends"
                    : "and has left the job");
    gw_log(job->log, GW_LOG_INFO, "%s", text.text);
    job->view.servers[m->index].state = GW_GONE;
    m->presence = GW_CLOSED;
    gw_member_dismiss(m);
    gw_callers_answer_drains(&c->callers, m, GW_OK, text.text);
    return true;
}

/*
 * Takes the next step towards the layout that the servers now call for. Unless the view has
 * `changed` already, that can wait for a checkpoint.
 */
static void rearrange(gw_coordinator *c, bool changed)
{
    c->moves.postponed = !changed && gw_save_pins_layout(&c->queue);
    if (c->moves.postponed)
        return;
    changed |= gw_layout_advance(&c->job.view, replicas(c));
    GW_EACH_SERVER (m, &c->members)
        changed |= release_if_empty(c, m);
    if (changed)
        begin_epoch(c);
}

void gw_servers_place(gw_coordinator *c)
{
    gw_job *job = &c->job;
    gw_view_place(&job->view);
    gw_layout_advance(&job->view, replicas(c));
    gw_layout_note_synced(&job->view, ALL, ALL); /* there is nothing to copy yet */
    job->view.epoch = job->view.number + 1;
    warn_if_alone(c);
}

/* ---- Joining ---- */

uint64_t gw_host_number(const char *host)
{
    uint64_t number = 0;
    for (; *host; host++)
        number = gw_mix(number + (uint8_t)*host);
    return number;
}

/* Why servers cannot come or go now, or NULL if they can. */
static const char *why_fixed(const gw_coordinator *c)
{
    if (gw_job_is_over(&c->job))
        return "the job has ended";
    if (c->job.phase != GW_RUNNING && c->job.phase != GW_LINGERING)
        return "the job has not started yet; try again once it has";
    return gw_in_rounds(&c->job)
               ? "a job with mode=rounds is resized by restoring a checkpoint on other servers"
               : NULL;
}

gw_status gw_servers_make_room(gw_coordinator *c, uint32_t engines, gw_error *err)
{
    uint32_t before = c->job.view.engine_count;
    if (why_fixed(c))
        return gw_fail(err, GW_ERR_REFUSED,
                       "the job already has its %u servers, and cannot take more: %s",
                       c->members.server_count, why_fixed(c));
    if (c->members.server_count == GW_MAX_SERVERS || before + engines > GW_PARTITIONS)
        return gw_fail(err, GW_ERR_REFUSED,
                       "a job can have %d servers and %d engines in its life; restore a "
                       "checkpoint in a new one",
                       GW_MAX_SERVERS, GW_PARTITIONS);
    if (!gw_gauges_grow(&c->gauges, engines))
        return gw_fail(err, GW_ERR_REFUSED, "the coordinator ran out of memory");
    gw_members_add_servers(&c->members, c->members.server_count + 1);
    c->job.view.engine_count += engines;
    return GW_OK;
}

void gw_servers_welcome(gw_coordinator *c, gw_member *server)
{
    gw_log(c->job.log, GW_LOG_INFO, "%s has joined, and will take its share",
           gw_member_name(server).text);
    gw_member_tell(server, &(gw_msg){.type = GW_MSG_THAW, .save.step = c->queue.next_periodic});
    gw_catalog_introduce(&c->catalog, server);
    c->job.view.cramped = false;
    rearrange(c, true);
}

/* ---- Dying ---- */

static void fail_for_lost_partitions(gw_coordinator *c, const char *cause, uint32_t lost)
{
    char then[PATH_MAX + 256] = "";
    const char *last = *c->saver.last ? c->saver.last : c->catalog.restore.path;
    if (replicas(c) > 1)
        gw_append(then, sizeof then, ", and had the only copy of %u partitions", lost);
    if (last) {
        gw_append(then, sizeof then, "; resume from the last checkpoint, with --restore ");
        gw_append_shell_word(then, sizeof then, last);
    } else if (replicas(c) > 1) {
        gw_append(then, sizeof then, "; there is no checkpoint to resume from");
    }
    c->job.outcome.server_lost = true;
    gw_fail_job(&c->members, GW_ERR_JOB, "%s%s", cause, then);
}

static void evict(gw_coordinator *c, gw_member *server, const char *cause, const char *then)
{
    gw_error eviction;
    gw_error_set(&eviction, GW_ERR_EVICTED, "this server was evicted: %s", cause);
    gw_replace_text(&server->eviction, eviction.text);
    gw_log(c->job.log, GW_LOG_WARNING, "%s; it is evicted, and %s", cause, then);
}

static void lose_before_placing(gw_coordinator *c, gw_member *server, const char *cause)
{
    if (replicas(c) > 1 && count_serving(c)) {
        evict(c, server, cause, "the job starts without it unless another joins first");
        return;
    }
    c->job.outcome.server_lost = true;
    gw_fail_job(&c->members, GW_ERR_JOB, "%s", cause);
}

void gw_servers_lose(gw_coordinator *c, gw_member *server, const char *cause)
{
    gw_job *job = &c->job;
    server->presence = GW_DEAD;
    job->view.servers[server->index].state = GW_GONE;
    if (!job->placed) {
        lose_before_placing(c, server, cause);
        return;
    }
    uint32_t owned = gw_layout_count(&job->view, server->index).owned;
    uint32_t lost = gw_layout_repair(&job->view);
    if (lost) {
        fail_for_lost_partitions(c, cause, lost);
        return;
    }
    evict(c, server, cause, owned ? "its backups take over" : "the others go on");
    gw_callers_answer_drains(&c->callers, server, GW_ERR_JOB, cause);
    if (!count_serving(c))
        call_off_drains(c, GW_ERR_JOB, cause);
    job->view.cramped = false;
    warn_if_alone(c);
    rearrange(c, true);
}

/* ---- Draining ---- */

static gw_member *find_server(gw_coordinator *c, const char *name)
{
    char *end;
    unsigned long index = strtoul(name, &end, 10);
    bool by_index = *name >= '0' && *name <= '9' && !*end;
    gw_member *found = NULL;
    GW_EACH_SERVER (m, &c->members)
        if (by_index ? m->index == index : strcmp(c->job.view.servers[m->index].address, name) == 0)
            found = m;
    return found;
}

static gw_status check_drain(const gw_coordinator *c, const gw_member *m, const char *name,
                             gw_error *err)
{
    if (why_fixed(c))
        return gw_fail(err, GW_ERR_INVALID, "cannot drain a server: %s", why_fixed(c));
    if (!m)
        return gw_fail(err, GW_ERR_INVALID,
                       "the job has no server '%.200s'; give an index or an address as `gradwire "
                       "status` shows it",
                       name);
    if (m->presence == GW_DEAD)
        return gw_fail(err, GW_ERR_INVALID, "%s has died, so there is nothing to drain",
                       gw_member_name(m).text);
    if (c->job.view.servers[m->index].state == GW_SERVING && count_serving(c) == 1)
        return gw_fail(err, GW_ERR_INVALID,
                       "%s is the last that is serving; start another before draining it",
                       gw_member_name(m).text);
    return GW_OK;
}

void gw_servers_drain(gw_coordinator *c, gw_caller *caller, const char *name)
{
    gw_member *m = find_server(c, name);
    gw_error err;
    if (check_drain(c, m, name, &err) || !m) {
        gw_caller_answer(caller, err.status, err.text);
        return;
    }
    caller->draining = m;
    if (m->presence == GW_CLOSED) {
        gw_callers_answer_drains(&c->callers, m, GW_OK, "that server has already been drained");
    } else if (c->job.view.servers[m->index].state == GW_SERVING) {
        gw_log(c->job.log, GW_LOG_INFO, "draining %s", gw_member_name(m).text);
        c->job.view.servers[m->index].state = GW_DRAINING;
        c->job.view.cramped = false;
        warn_if_alone(c);
        rearrange(c, false);
    }
}

/* ---- What engines say ---- */

static void on_synced(gw_coordinator *c, const gw_move *synced)
{
    gw_layout_counts before = gw_layout_count(&c->job.view, ALL);
    if (!before.copying)
        return;
    c->moves.fresh = (gw_fresh_backups){gw_job_request_write(&c->job),
                                        c->moves.fresh.write ? c->moves.fresh.before : before};
    gw_layout_note_synced(&c->job.view, synced->owner, synced->follower);
    if (!gw_layout_count(&c->job.view, ALL).copying)
        rearrange(c, false);
}

void gw_servers_review(gw_coordinator *c)
{
    gw_job *job = &c->job;
    if (c->moves.postponed && !gw_job_is_over(job))
        rearrange(c, false);
    if (c->moves.postponed || !c->moves.fresh.write ||
        !gw_job_has_stored(job, c->moves.fresh.write))
        return;
    c->moves.fresh.write = 0;
    gw_layout_counts counts = gw_layout_count(&job->view, ALL);
    if (!counts.copying && !job->view.cramped && job->phase != GW_ENDED)
        gw_log(job->log, GW_LOG_INFO, "the partitions are spread over %u server%s%s",
               count_serving(c), count_serving(c) == 1 ? "" : "s",
               counts.unprotected ? "" : ", and each has a backup");
}

gw_layout_counts gw_servers_count(const gw_coordinator *c)
{
    gw_layout_counts counts =
        c->job.placed ? gw_layout_count(&c->job.view, ALL) : (gw_layout_counts){0};
    if (c->moves.fresh.write) {
        counts.copying = GW_MAX(counts.copying, c->moves.fresh.before.copying);
        counts.unprotected = GW_MAX(counts.unprotected, c->moves.fresh.before.unprotected);
    }
    return counts;
}

static void on_no_room(gw_coordinator *c, gw_member *server, const gw_move *refusal)
{
    gw_error why;
    gw_error_set(&why, GW_ERR_LIMIT, "%s has no room for more partitions: %s",
                 gw_member_name(server).text, refusal->text);
    gw_log(c->job.log, GW_LOG_WARNING, "%s; nothing moves until a server joins or leaves",
           why.text);
    gw_layout_repair(&c->job.view);
    call_off_drains(c, why.status, why.text);
    c->job.view.cramped = true;
    rearrange(c, true);
}

void gw_on_move(gw_coordinator *c, gw_member *server, const gw_msg *msg)
{
    if (msg->move.epoch != c->job.view.epoch)
        return;
    if (msg->type == GW_MSG_SYNCED)
        on_synced(c, &msg->move);
    else
        on_no_room(c, server, &msg->move);
}
