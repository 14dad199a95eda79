/* The trainers and servers of one attempt: their starts, their deadlines and their ends. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/wait.h>

#include "common/config/grace.h"
#include "tools/launcher/leader.h"

#define REPORT_GRACE (5 * GW_SECOND) /* for a process to say why it is ending */
#define EXIT_GRACE (60 * GW_SECOND)  /* for a server to give back its memory */
#define SERVERS_ECHO (100 * GW_MS)   /* for a server to report that it was signalled too */

static const gw_job_outcome *outcome_of(const gw_leader *l)
{
    return gw_coordinator_outcome(gw_leader_coordinator(l));
}

/* Under max_trainers, a process that was started by hand may hold the child's rank by now. */
static bool has_successor(const gw_leader *l, uint32_t rank)
{
    return l->arguments->settings.max_trainers &&
           gw_coordinator_incarnation(gw_leader_coordinator(l), rank) >
               l->children[rank].incarnation;
}

/* ---- Starts ---- */

static void start_child(gw_leader *l, uint32_t index)
{
    gw_child *c = &l->children[index];
    uint32_t task = l->assignment.posts[index].task;
    gw_order order = l->start;
    gw_error err;
    *c = (gw_child){.running = true};
    if (index < l->assignment.trainers) {
        gw_coordinator_trainer(gw_leader_coordinator(l), index, &c->predecessor);
        c->incarnation = gw_coordinator_incarnation(gw_leader_coordinator(l), index) + 1;
    }
    gw_assignment_describe(&l->assignment, index, &order);
    if (task) {
        gw_agent_links_tell(&l->links, task, &order);
    } else if (gw_spawn(&l->spawner, &order, &c->pid, &err)) {
        c->running = false;
        gw_coordinator_fail(gw_leader_coordinator(l), err.status, "%s", err.text);
    }
}

void gw_children_start(gw_leader *l)
{
    l->child_failed = false;
    gw_coordinator_reserve_ranks(gw_leader_coordinator(l));
    gw_coordinator_watch_trainers(gw_leader_coordinator(l));
    for (uint32_t i = 0; i < l->assignment.count && !outcome_of(l)->ended; i++)
        start_child(l, (l->assignment.trainers + i) % l->assignment.count);
}

/* ---- Ends ---- */

static void trainer_ended(gw_leader *l, uint32_t rank, gw_process_end end, bool cleanly)
{
    gw_settings *settings = &l->arguments->settings;
    gw_coordinator *coordinator = gw_leader_coordinator(l);
    const gw_job_outcome *outcome = outcome_of(l);
    uint32_t pid;
    gw_presence presence = gw_coordinator_trainer(coordinator, rank, &pid);
    bool closed = presence == GW_CLOSED;
    if (has_successor(l, rank)) {
        gw_log(&l->arguments->log, cleanly ? GW_LOG_DEBUG : GW_LOG_WARNING,
               "an earlier holder of rank %u %s", rank, end.text);
        return;
    }
    if (!closed && !gw_leader_may_restart(l) && !gw_settings_given(settings, "rejoin_wait"))
        settings->rejoin_wait = 0; /* no replacement is coming */
    gw_coordinator_trainer_exited(coordinator, rank, end);
    if (closed && !cleanly && !outcome->failure.status) {
        gw_log(&l->arguments->log, GW_LOG_ERROR, "rank %u %s after it had closed", rank, end.text);
        l->child_failed = true;
    } else if (!closed && !outcome->ending && gw_leader_may_restart(l)) {
        gw_log(&l->arguments->log, GW_LOG_WARNING,
               "restarting rank %u, which %s (restart %" PRIu64 " of %" PRIu64 ")", rank,
               presence == GW_DEAD && l->children[rank].terminated ? "was evicted" : end.text,
               ++l->start.restarts, settings->restarts);
        start_child(l, rank);
    }
}

/* A job that outlives a server is none the worse, and a new one joins it as any other would. */
static void server_ended(gw_leader *l, uint32_t index, uint32_t pid, gw_process_end end,
                         bool cleanly)
{
    gw_coordinator *coordinator = gw_leader_coordinator(l);
    const char *host = l->links.hands[l->assignment.posts[index].task].identity.host;
    gw_coordinator_server_exited(coordinator, host, pid, end);
    gw_presence presence = gw_coordinator_server(coordinator, host, pid);
    if (presence == GW_DEAD && !outcome_of(l)->ending && gw_leader_may_restart(l)) {
        gw_log(&l->arguments->log, GW_LOG_WARNING,
               "starting a server in place of pid %u (restart %" PRIu64 " of %" PRIu64 ")", pid,
               ++l->start.restarts, l->arguments->settings.restarts);
        start_child(l, index);
    } else if (presence == GW_LIVE && !cleanly && !outcome_of(l)->failure.status) {
        gw_log(&l->arguments->log, GW_LOG_ERROR, "a server (pid %u) %s after the job had finished",
               pid, end.text);
        l->child_failed = true;
    }
}

static bool runs_under(const gw_leader *l, uint64_t index, uint32_t task)
{
    return index < l->assignment.count && l->children[index].running &&
           l->assignment.posts[index].task == task;
}

void gw_children_ended(gw_leader *l, uint32_t task, const gw_order *ended)
{
    int status = (int)ended->number;
    char how[64];
    if (!runs_under(l, ended->child, task))
        return;
    if (WIFSIGNALED(status))
        snprintf(how, sizeof how, "was killed by %s", gw_signal_name(WTERMSIG(status)));
    else
        snprintf(how, sizeof how, "exited with status %d", WEXITSTATUS(status));
    gw_process_end end = {WIFSIGNALED(status) ? WTERMSIG(status) : 0, how};
    l->children[ended->child].running = false;
    if (ended->child < l->assignment.trainers)
        trainer_ended(l, (uint32_t)ended->child, end, !status);
    else
        server_ended(l, (uint32_t)ended->child, (uint32_t)ended->pid, end, !status);
}

void gw_children_reap(gw_leader *l)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        uint32_t i = 0;
        while (i < l->assignment.count && !(runs_under(l, i, 0) && l->children[i].pid == pid))
            i++;
        if (i == l->assignment.count)
            continue;
        gw_spawned_ended(pid, status, l->children[i].terminated);
        gw_children_ended(
            l, 0, &(gw_order){.child = i, .pid = (uint64_t)pid, .number = (uint64_t)status});
    }
}

/* Its children die with it, or are ended by it once it finds itself cut off. */
void gw_children_lose_task(gw_leader *l, uint32_t task)
{
    char how[160];
    snprintf(how, sizeof how, "was lost with task %u of gradwire run on host %s", task,
             l->links.hands[task].identity.host);
    for (uint32_t i = 0; i < l->assignment.count; i++) {
        if (!runs_under(l, i, task))
            continue;
        l->children[i].running = false;
        if (i < l->assignment.trainers)
            trainer_ended(l, i, (gw_process_end){SIGKILL, how}, false);
        else if (l->arguments->settings.replicas == 1) /* or else its silence will tell */
            gw_coordinator_fail(gw_leader_coordinator(l), GW_ERR_JOB, "a server %s", how);
    }
}

/* ---- Deadlines ---- */

static void end_within(gw_leader *l, gw_child *c, gw_time grace)
{
    gw_time deadline = l->process.loop.now + grace;
    c->deadline = c->deadline ? GW_MIN(c->deadline, deadline) : deadline;
}

static void signal_child(gw_leader *l, uint32_t index, int number)
{
    uint32_t task = l->assignment.posts[index].task;
    if (task)
        gw_agent_links_tell(
            &l->links, task,
            &(gw_order){.verb = GW_ORDER_SIGNAL, .child = index, .number = (uint64_t)number});
    else
        gw_spawned_signal(l->children[index].pid, number);
}

/*
 * A signal that reached the servers too was sent to every process, and a second one would interrupt
 * a trainer's save. Trainers ignore SIGUSR1, and those that train on have not had the signal.
 */
static bool trainers_seem_signalled(const gw_leader *l)
{
    return outcome_of(l)->server_signalled && !outcome_of(l)->trains_on && l->signals &&
           l->first_signal != SIGUSR1;
}

static void enforce_deadline(gw_leader *l, uint32_t index)
{
    gw_child *c = &l->children[index];
    gw_time now = l->process.loop.now;
    bool trainer = index < l->assignment.trainers, may_save = trainer && l->signals && !l->hurried;
    int request = trainer && l->ctrl_c ? SIGINT : SIGTERM;
    if (!c->deadline || now < c->deadline || c->killed)
        return;
    if (!c->terminated || c->passed_over) {
        c->passed_over = trainer && trainers_seem_signalled(l);
        if (!c->passed_over)
            signal_child(l, index, request);
        if (!c->terminated && trainer && !l->signals && outcome_of(l)->halted)
            gw_log(&l->arguments->log, GW_LOG_WARNING,
                   "ending rank %u, which has not exited after the job's failure", index);
        c->terminated_at = c->terminated ? c->terminated_at : now;
        c->terminated = true;
    }
    if (now - c->terminated_at < (may_save ? gw_grace_period() : GW_KILL_GRACE))
        return;
    if (may_save)
        gw_log(&l->arguments->log, GW_LOG_WARNING,
               "killing rank %u, which has not exited within %gs of %s", index,
               gw_seconds(gw_grace_period()), gw_signal_name(request));
    signal_child(l, index, SIGKILL);
    c->killed = true;
}

/*
 * Trainers are signalled once the last checkpoint is over. One that finished its work may take as
 * long as it likes over whatever follows.
 */
static void review_trainer(gw_leader *l, uint32_t rank)
{
    const gw_job_outcome *outcome = outcome_of(l);
    gw_child *c = &l->children[rank];
    uint32_t pid;
    bool evicted = gw_coordinator_trainer(gw_leader_coordinator(l), rank, &pid) == GW_DEAD &&
                   !has_successor(l, rank);
    if (l->signals && (outcome->ended || outcome->failure.status))
        end_within(l, c, l->ctrl_c ? 0 : SERVERS_ECHO);
    else if (evicted && l->arguments->settings.restarts && pid != c->predecessor && !l->signals)
        end_within(l, c, GW_KILL_GRACE);
    else if (outcome->halted)
        end_within(l, c, evicted ? REPORT_GRACE : gw_grace_period());
    else if ((evicted && outcome->ended) || (outcome->everyone_knows && outcome->failure.status))
        end_within(l, c, REPORT_GRACE);
}

/* One that is evicted and lives on is stopped or stuck. */
static void review_server(gw_leader *l, gw_child *c)
{
    const gw_job_outcome *outcome = outcome_of(l);
    const char *host = l->links.hands->identity.host;
    if (c->pid && !outcome->failure.status &&
        gw_coordinator_server(gw_leader_coordinator(l), host, (uint32_t)c->pid) == GW_DEAD)
        end_within(l, c, REPORT_GRACE);
    if (l->signals && outcome->ended && outcome->failure.status)
        end_within(l, c, GW_KILL_GRACE / 4);
    else if (outcome->everyone_knows)
        end_within(l, c, outcome->failure.status ? REPORT_GRACE : EXIT_GRACE);
}

void gw_children_review(gw_leader *l)
{
    bool any_left = false, any_trainer = false;
    for (uint32_t i = 0; i < l->assignment.count; i++) {
        if (!l->children[i].running)
            continue;
        any_left = true;
        any_trainer |= i < l->assignment.trainers;
        if (i < l->assignment.trainers)
            review_trainer(l, i);
        else
            review_server(l, &l->children[i]);
        enforce_deadline(l, i);
    }
    if (!any_trainer) /* those that were started by hand get no signal */
        gw_coordinator_let_trainers_finish(gw_leader_coordinator(l), false);
    l->process.loop.stopping = !any_left;
}
