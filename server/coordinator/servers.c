/* Servers that join a running job, are drained or die, and the epochs that follow from that. */
#include "server/coordinator/state.h"

#include <stdlib.h>

#include "common/base/random.h"

#define ALL UINT32_MAX

static uint32_t count_serving(const gw_coordinator *c)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < c->server_count; i++)
        count += c->view.servers[i].state == GW_SERVING;
    return count;
}

static uint32_t replicas(const gw_coordinator *c)
{
    return (uint32_t)c->settings->replicas;
}

/* ---- Epochs ---- */

static void warn_if_alone(const gw_coordinator *c)
{
    if (replicas(c) > 1 && count_serving(c) == 1)
        gw_log(c->config.log, GW_LOG_WARNING,
               "one server is serving, so partitions have no backup until another joins");
}

/* The answers that engines owed for the last epoch may never come, so they are asked again. */
static void begin_epoch(gw_coordinator *c)
{
    c->view.epoch = c->view.number + 1;
    gw_gauges_begin_epoch(c);
    gw_publish_view(c);
    for (gw_member *m = c->trainers; c->phase == GW_RUNNING && m < c->servers; m++)
        gw_send_view(m);
    gw_catalog_ask_again(c);
    gw_saver_restart(c);
}

static void answer_drains(gw_coordinator *c, const gw_member *server, gw_status status,
                          const char *text)
{
    GW_LIST_EACH (visitor, &c->visitors, gw_visitor, link)
        if (visitor->draining && (!server || visitor->draining == server))
            gw_visitor_answer(visitor, status, text);
}

static void call_off_drains(gw_coordinator *c, gw_status status, const char *why)
{
    gw_error err;
    gw_error_set(&err, status, "the drain is called off, and the job goes on: %s", why);
    for (uint32_t i = 0; i < c->server_count; i++)
        if (c->view.servers[i].state == GW_DRAINING)
            c->view.servers[i].state = GW_SERVING;
    answer_drains(c, NULL, err.status, err.text);
}

static bool release_if_empty(gw_member *m)
{
    gw_coordinator *c = m->coordinator;
    if (c->view.servers[m->index].state != GW_DRAINING)
        return false;
    gw_layout_counts counts = gw_layout_count(&c->view, m->index);
    if (counts.owned || counts.backed || counts.copying)
        return false;
    gw_words text = gw_member_name(m);
    bool stays = m->process == c->config.own_process && !*c->settings->etcd;
    gw_append(text.text, sizeof text.text, " is drained, %s",
              stays ? "but still hosts the coordinator: leave it running, or the job ends"
                    : "and has left the job");
    gw_log(c->config.log, GW_LOG_INFO, "%s", text.text);
    c->view.servers[m->index].state = GW_GONE;
    m->presence = GW_CLOSED;
    gw_member_dismiss(m);
    answer_drains(c, m, GW_OK, text.text);
    return true;
}

/*
 * Takes the next step towards the layout that the servers now call for. Unless the view has
 * `changed` already, that can wait for a checkpoint.
 */
static void rearrange(gw_coordinator *c, bool changed)
{
    c->move_postponed = !changed && gw_saver_pins_layout(c);
    if (c->move_postponed)
        return;
    changed |= gw_layout_advance(&c->view, replicas(c));
    for (gw_member *m = c->servers; m < gw_members_end(c); m++)
        changed |= release_if_empty(m);
    if (changed)
        begin_epoch(c);
}

void gw_servers_place(gw_coordinator *c)
{
    gw_view_place(&c->view);
    gw_layout_advance(&c->view, replicas(c));
    gw_layout_note_synced(&c->view, ALL, ALL); /* there is nothing to copy yet */
    c->view.epoch = c->view.number + 1;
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

static const char *why_fixed(const gw_coordinator *c)
{
    if (gw_job_is_over(c))
        return "the job has ended";
    if (c->phase != GW_RUNNING && c->phase != GW_LINGERING)
        return "the job has not started yet; try again once it has";
    return gw_in_rounds(c)
               ? "a job with mode=rounds is resized by restoring a checkpoint on other servers"
               : NULL;
}

void gw_servers_extend(gw_coordinator *c, uint32_t count)
{
    for (uint32_t i = c->server_count; i < count; i++)
        c->servers[i] = (gw_member){.coordinator = c, .role = GW_ROLE_SERVER, .index = i};
    c->view.server_count = c->server_count = count;
}

gw_status gw_servers_make_room(gw_coordinator *c, uint32_t engines, gw_error *err)
{
    uint32_t before = c->view.engine_count;
    if (why_fixed(c))
        return gw_fail(err, GW_ERR_REFUSED,
                       "the job already has its %u servers, and cannot take more: %s",
                       c->server_count, why_fixed(c));
    if (c->server_count == GW_MAX_SERVERS || before + engines > GW_PARTITIONS)
        return gw_fail(err, GW_ERR_REFUSED,
                       "a job can have %d servers and %d engines in its life; restore a "
                       "checkpoint in a new one",
                       GW_MAX_SERVERS, GW_PARTITIONS);
    gw_report *reports = realloc(c->reports, (before + engines) * sizeof *reports);
    c->reports = reports ? reports : c->reports;
    if (!reports || !gw_gauges_grow(c, engines))
        return gw_fail(err, GW_ERR_REFUSED, "the coordinator ran out of memory");
    memset(reports + before, 0, engines * sizeof *reports);
    gw_servers_extend(c, c->server_count + 1);
    c->view.engine_count += engines;
    return GW_OK;
}

/* It has been sent a view in which it has nothing. */
void gw_servers_welcome(gw_member *server)
{
    gw_coordinator *c = server->coordinator;
    gw_log(c->config.log, GW_LOG_INFO, "%s has joined, and will take its share",
           gw_member_name(server).text);
    gw_member_tell(server, &(gw_msg){.type = GW_MSG_THAW, .save.step = c->saver.gate});
    gw_catalog_introduce(server);
    c->view.cramped = false;
    rearrange(c, true);
}

/* ---- Dying ---- */

static void fail_for_lost_partitions(gw_coordinator *c, const char *cause, uint32_t lost)
{
    char then[PATH_MAX + 256] = "";
    const char *last = *c->saver.last ? c->saver.last : c->restore_path;
    if (replicas(c) > 1)
        gw_append(then, sizeof then, ", and had the only copy of %u partitions", lost);
    if (last) {
        gw_append(then, sizeof then, "; resume from the last checkpoint, with --restore ");
        gw_append_shell_word(then, sizeof then, last);
    } else if (replicas(c) > 1) {
        gw_append(then, sizeof then, "; there is no checkpoint to resume from");
    }
    c->outcome.server_lost = true;
    gw_coordinator_fail(c, GW_ERR_JOB, "%s%s", cause, then);
}

static void evict(gw_member *server, const char *cause, const char *then)
{
    gw_error fate;
    gw_error_set(&fate, GW_ERR_EVICTED, "this server was evicted: %s", cause);
    gw_replace_text(&server->fate, fate.text);
    gw_log(server->coordinator->config.log, GW_LOG_WARNING, "%s; it is evicted, and %s", cause,
           then);
}

static void lose_before_placing(gw_member *server, const char *cause)
{
    gw_coordinator *c = server->coordinator;
    if (replicas(c) > 1 && count_serving(c)) {
        evict(server, cause, "the job starts without it unless another joins first");
        return;
    }
    c->outcome.server_lost = true;
    gw_coordinator_fail(c, GW_ERR_JOB, "%s", cause);
}

void gw_servers_lose(gw_member *server, const char *cause)
{
    gw_coordinator *c = server->coordinator;
    server->presence = GW_DEAD;
    c->view.servers[server->index].state = GW_GONE;
    if (!c->reports) {
        lose_before_placing(server, cause);
        return;
    }
    uint32_t owned = gw_layout_count(&c->view, server->index).owned;
    uint32_t lost = gw_layout_repair(&c->view);
    if (lost) {
        fail_for_lost_partitions(c, cause, lost);
        return;
    }
    evict(server, cause, owned ? "its backups take over" : "the others go on");
    answer_drains(c, server, GW_ERR_JOB, cause);
    if (!count_serving(c))
        call_off_drains(c, GW_ERR_JOB, cause);
    c->view.cramped = false;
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
    for (gw_member *m = c->servers; m < gw_members_end(c); m++)
        if (by_index ? m->index == index : strcmp(c->view.servers[m->index].address, name) == 0)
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
    if (c->view.servers[m->index].state == GW_SERVING && count_serving(c) == 1)
        return gw_fail(err, GW_ERR_INVALID,
                       "%s is the last that is serving; start another before draining it",
                       gw_member_name(m).text);
    return GW_OK;
}

void gw_servers_drain(gw_visitor *visitor, const char *name)
{
    gw_coordinator *c = visitor->coordinator;
    gw_member *m = find_server(c, name);
    gw_error err;
    if (check_drain(c, m, name, &err) || !m) {
        gw_visitor_answer(visitor, err.status, err.text);
        return;
    }
    visitor->draining = m;
    if (m->presence == GW_CLOSED) {
        answer_drains(c, m, GW_OK, "that server has already been drained");
    } else if (c->view.servers[m->index].state == GW_SERVING) {
        gw_log(c->config.log, GW_LOG_INFO, "draining %s", gw_member_name(m).text);
        c->view.servers[m->index].state = GW_DRAINING;
        c->view.cramped = false;
        warn_if_alone(c);
        rearrange(c, false);
    }
}

void gw_servers_end_drains(gw_coordinator *c)
{
    const gw_error *failure = &c->outcome.failure;
    answer_drains(c, NULL, failure->status,
                  failure->status ? failure->text : "the job finished before the drain did");
}

/* ---- What engines say ---- */

static void on_synced(gw_coordinator *c, const gw_move *synced)
{
    gw_layout_counts before = gw_layout_count(&c->view, ALL);
    if (!before.copying)
        return;
    c->fresh = (gw_fresh_backups){gw_journal_mark(c), c->fresh.mark ? c->fresh.before : before};
    gw_layout_note_synced(&c->view, synced->owner, synced->follower);
    if (!gw_layout_count(&c->view, ALL).copying)
        rearrange(c, false);
}

void gw_servers_review(gw_coordinator *c)
{
    if (c->move_postponed && !gw_job_is_over(c))
        rearrange(c, false);
    if (c->move_postponed || !c->fresh.mark || !gw_journal_passed(c, c->fresh.mark))
        return;
    c->fresh.mark = 0;
    gw_layout_counts counts = gw_layout_count(&c->view, ALL);
    if (!counts.copying && !c->view.cramped && c->phase != GW_ENDED)
        gw_log(c->config.log, GW_LOG_INFO, "the partitions are spread over %u server%s%s",
               count_serving(c), count_serving(c) == 1 ? "" : "s",
               counts.unprotected ? "" : ", and each has a backup");
}

gw_layout_counts gw_servers_count(const gw_coordinator *c)
{
    gw_layout_counts counts = c->reports ? gw_layout_count(&c->view, ALL) : (gw_layout_counts){0};
    if (c->fresh.mark) {
        counts.copying = GW_MAX(counts.copying, c->fresh.before.copying);
        counts.unprotected = GW_MAX(counts.unprotected, c->fresh.before.unprotected);
    }
    return counts;
}

static void on_no_room(gw_member *server, const gw_move *refusal)
{
    gw_coordinator *c = server->coordinator;
    gw_error why;
    gw_error_set(&why, GW_ERR_LIMIT, "%s has no room for more partitions: %s",
                 gw_member_name(server).text, refusal->text);
    gw_log(c->config.log, GW_LOG_WARNING, "%s; nothing moves until a server joins or leaves",
           why.text);
    gw_layout_repair(&c->view);
    call_off_drains(c, why.status, why.text);
    c->view.cramped = true;
    rearrange(c, true);
}

void gw_on_move(gw_member *server, const gw_msg *msg)
{
    if (msg->move.epoch != server->coordinator->view.epoch)
        return;
    if (msg->type == GW_MSG_SYNCED)
        on_synced(server->coordinator, &msg->move);
    else
        on_no_room(server, &msg->move);
}
