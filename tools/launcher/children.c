#include "tools/launcher/children.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "common/config/grace.h"

#define REPORT_GRACE (5 * GW_SECOND) /* for a process to say why it is ending */
#define EXIT_GRACE (60 * GW_SECOND)  /* for a server to give back its memory */
#define SERVERS_ECHO (100 * GW_MS)   /* for a server to report that it was signalled too */

typedef struct gw_child {
    bool running;
    bool terminated;  /* its deadline has passed, and it has been asked to end */
    bool passed_over; /* that request was not sent, since it seems to have had its own signal */
    bool killed;
    pid_t pid;            /* 0 unless the leader is its parent */
    uint32_t predecessor; /* the pid of the process that had its rank before */
    uint32_t incarnation; /* that its rank will have once it has joined */
    gw_time deadline;     /* for asking it to end, or 0 */
    gw_time terminated_at;
} gw_child;

gw_status gw_children_assign(gw_children *children, gw_error *err)
{
    if (gw_assignment_make(&children->assignment, children->links, &children->arguments->settings,
                           err))
        return err->status;
    children->list = calloc(children->assignment.count, sizeof *children->list);
    return children->list ? GW_OK : gw_fail(err, GW_ERR_LIMIT, "out of memory");
}

void gw_children_free(gw_children *children)
{
    gw_assignment_free(&children->assignment);
    free(children->list);
}

bool gw_children_may_restart(const gw_children *children)
{
    return children->start.restarts < children->arguments->settings.launcher.restarts &&
           !children->stop->signals && !children->task_lost;
}

static const gw_job_outcome *outcome_of(const gw_children *children)
{
    return gw_coordinator_outcome(children->coordinator);
}

/* Under max_trainers, a process that was started by hand may hold the child's rank by now. */
static bool has_successor(const gw_children *children, uint32_t rank)
{
    return children->arguments->settings.job.max_trainers &&
           gw_coordinator_incarnation(children->coordinator, rank) >
               children->list[rank].incarnation;
}

/* ---- Starts ---- */

static void start_child(gw_children *children, uint32_t index)
{
    gw_child *c = &children->list[index];
    uint32_t task = children->assignment.places[index].task;
    gw_launch_msg message = children->start;
    gw_error err;
    *c = (gw_child){.running = true};
    if (index < children->assignment.trainers) {
        gw_coordinator_trainer(children->coordinator, index, &c->predecessor);
        c->incarnation = gw_coordinator_incarnation(children->coordinator, index) + 1;
    }
    gw_assignment_describe(&children->assignment, index, &message);
    if (task) {
        gw_agent_links_send(children->links, task, &message);
    } else if (gw_spawn(&children->spawner, &message, &c->pid, &err)) {
        c->running = false;
        gw_coordinator_fail(children->coordinator, err.status, "%s", err.text);
    }
}

void gw_children_start(gw_children *children, gw_coordinator *coordinator)
{
    children->coordinator = coordinator;
    children->failed = false;
    gw_coordinator_reserve_ranks(children->coordinator);
    gw_coordinator_watch_trainers(children->coordinator);
    for (uint32_t i = 0; i < children->assignment.count && !outcome_of(children)->ended; i++)
        start_child(children, (children->assignment.trainers + i) % children->assignment.count);
}

/* ---- Ends ---- */

static void trainer_ended(gw_children *children, uint32_t rank, gw_process_end end, bool cleanly)
{
    gw_settings *settings = &children->arguments->settings;
    gw_coordinator *coordinator = children->coordinator;
    const gw_job_outcome *outcome = outcome_of(children);
    uint32_t pid;
    gw_presence presence = gw_coordinator_trainer(coordinator, rank, &pid);
    bool closed = presence == GW_CLOSED;
    if (has_successor(children, rank)) {
        gw_log(&children->arguments->log, cleanly ? GW_LOG_DEBUG : GW_LOG_WARNING,
               "an earlier holder of rank %u %s", rank, end.text);
        return;
    }
    if (!closed && !gw_children_may_restart(children) &&
        !gw_settings_given(settings, "rejoin_wait"))
        settings->job.rejoin_wait = 0; /* no replacement is coming */
    gw_coordinator_trainer_exited(coordinator, rank, end);
    if (closed && !cleanly && !outcome->failure.status) {
        gw_log(&children->arguments->log, GW_LOG_ERROR, "rank %u %s after it had closed", rank,
               end.text);
        children->failed = true;
    } else if (!closed && !outcome->ending && gw_children_may_restart(children)) {
        gw_log(&children->arguments->log, GW_LOG_WARNING,
               "restarting rank %u, which %s (restart %" PRIu64 " of %" PRIu64 ")", rank,
               presence == GW_DEAD && children->list[rank].terminated ? "was evicted" : end.text,
               ++children->start.restarts, settings->launcher.restarts);
        start_child(children, rank);
    }
}

/* With replicas the job can outlive a server. Its replacement then joins like any new server. */
static void server_ended(gw_children *children, uint32_t index, uint32_t pid, gw_process_end end,
                         bool cleanly)
{
    gw_coordinator *coordinator = children->coordinator;
    const char *host =
        children->links->agents[children->assignment.places[index].task].identity.host;
    gw_coordinator_server_exited(coordinator, host, pid, end);
    gw_presence presence = gw_coordinator_server(coordinator, host, pid);
    if (presence == GW_DEAD && !outcome_of(children)->ending && gw_children_may_restart(children)) {
        gw_log(&children->arguments->log, GW_LOG_WARNING,
               "starting a server in place of pid %u (restart %" PRIu64 " of %" PRIu64 ")", pid,
               ++children->start.restarts, children->arguments->settings.launcher.restarts);
        start_child(children, index);
    } else if (presence == GW_LIVE && !cleanly && !outcome_of(children)->failure.status) {
        gw_log(&children->arguments->log, GW_LOG_ERROR,
               "a server (pid %u) %s after the job had finished", pid, end.text);
        children->failed = true;
    }
}

static bool runs_under(const gw_children *children, uint64_t index, uint32_t task)
{
    return index < children->assignment.count && children->list[index].running &&
           children->assignment.places[index].task == task;
}

void gw_children_ended(gw_children *children, uint32_t task, const gw_launch_msg *ended)
{
    int status = (int)ended->number;
    char how[64];
    if (!runs_under(children, ended->child, task))
        return;
    if (WIFSIGNALED(status))
        snprintf(how, sizeof how, "was killed by %s", gw_signal_name(WTERMSIG(status)));
    else
        snprintf(how, sizeof how, "exited with status %d", WEXITSTATUS(status));
    gw_process_end end = {WIFSIGNALED(status) ? WTERMSIG(status) : 0, how};
    children->list[ended->child].running = false;
    if (ended->child < children->assignment.trainers)
        trainer_ended(children, (uint32_t)ended->child, end, !status);
    else
        server_ended(children, (uint32_t)ended->child, (uint32_t)ended->pid, end, !status);
}

void gw_children_reap(gw_children *children)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        uint32_t i = 0;
        while (i < children->assignment.count &&
               !(runs_under(children, i, 0) && children->list[i].pid == pid))
            i++;
        if (i == children->assignment.count)
            continue;
        gw_child_clean_up(pid, status, children->list[i].terminated);
        gw_children_ended(
            children, 0,
            &(gw_launch_msg){.child = i, .pid = (uint64_t)pid, .number = (uint64_t)status});
    }
}

/*
 * An agent's children die with it, or the agent ends them once it finds itself cut off. A lost
 * server fails the job at once, unless it has backups: then the coordinator evicts it for silence.
 */
void gw_children_lose_task(gw_children *children, uint32_t task)
{
    char how[160];
    snprintf(how, sizeof how, "was lost with task %u of gradwire run on host %s", task,
             children->links->agents[task].identity.host);
    for (uint32_t i = 0; i < children->assignment.count; i++) {
        if (!runs_under(children, i, task))
            continue;
        children->list[i].running = false;
        if (i < children->assignment.trainers)
            trainer_ended(children, i, (gw_process_end){SIGKILL, how}, false);
        else if (children->arguments->settings.job.replicas == 1)
            gw_coordinator_fail(children->coordinator, GW_ERR_JOB, "a server %s", how);
    }
}

/* ---- Deadlines ---- */

static void end_within(gw_children *children, gw_child *c, gw_time grace)
{
    gw_time deadline = children->process->loop.now + grace;
    c->deadline = c->deadline ? GW_MIN(c->deadline, deadline) : deadline;
}

static void signal_child(gw_children *children, uint32_t index, int number)
{
    uint32_t task = children->assignment.places[index].task;
    if (task)
        gw_agent_links_send(
            children->links, task,
            &(gw_launch_msg){.verb = GW_LAUNCH_SIGNAL, .child = index, .number = (uint64_t)number});
    else
        gw_child_signal(children->list[index].pid, number);
}

/*
 * Whether the trainers seem to have had the user's signal directly. One that reached the servers
 * too was sent to every process, and a second would interrupt a trainer's own save. But trainers
 * ignore SIGUSR1, and those that train on have had no signal.
 */
static bool trainers_seem_signalled(const gw_children *children)
{
    return outcome_of(children)->server_signalled && !outcome_of(children)->trains_on &&
           children->stop->signals && children->stop->first_signal != SIGUSR1;
}

/* Asks a child to end once its deadline has passed, and kills it after a further grace period. */
static void enforce_deadline(gw_children *children, uint32_t index)
{
    gw_child *c = &children->list[index];
    gw_time now = children->process->loop.now;
    bool trainer = index < children->assignment.trainers,
         may_save = trainer && children->stop->signals && !children->stop->hurried;
    int request = trainer && children->stop->ctrl_c ? SIGINT : SIGTERM;
    if (!c->deadline || now < c->deadline || c->killed)
        return;
    if (!c->terminated || c->passed_over) {
        c->passed_over = trainer && trainers_seem_signalled(children);
        if (!c->passed_over)
            signal_child(children, index, request);
        if (!c->terminated && trainer && !children->stop->signals && outcome_of(children)->halted)
            gw_log(&children->arguments->log, GW_LOG_WARNING,
                   "ending rank %u, which has not exited after the job's failure", index);
        c->terminated_at = c->terminated ? c->terminated_at : now;
        c->terminated = true;
    }
    if (now - c->terminated_at < (may_save ? gw_grace_period() : GW_KILL_GRACE))
        return;
    if (may_save)
        gw_log(&children->arguments->log, GW_LOG_WARNING,
               "killing rank %u, which has not exited within %gs of %s", index,
               gw_seconds(gw_grace_period()), gw_signal_name(request));
    signal_child(children, index, SIGKILL);
    c->killed = true;
}

/*
 * Sets the deadline by which a trainer is asked to end. After a signal, that waits for the last
 * checkpoint. A trainer whose job succeeded gets no deadline, since it may have more to do.
 */
static void review_trainer(gw_children *children, uint32_t rank)
{
    const gw_job_outcome *outcome = outcome_of(children);
    gw_child *c = &children->list[rank];
    uint32_t pid;
    bool evicted = gw_coordinator_trainer(children->coordinator, rank, &pid) == GW_DEAD &&
                   !has_successor(children, rank);
    if (children->stop->signals && (outcome->ended || outcome->failure.status))
        end_within(children, c, children->stop->ctrl_c ? 0 : SERVERS_ECHO);
    else if (evicted && children->arguments->settings.launcher.restarts && pid != c->predecessor &&
             !children->stop->signals)
        end_within(children, c, GW_KILL_GRACE);
    else if (outcome->halted)
        end_within(children, c, evicted ? REPORT_GRACE : gw_grace_period());
    else if ((evicted && outcome->ended) || (outcome->everyone_knows && outcome->failure.status))
        end_within(children, c, REPORT_GRACE);
}

/* Sets the deadline by which a server is asked to end. An evicted one that lives on is stuck. */
static void review_server(gw_children *children, gw_child *c)
{
    const gw_job_outcome *outcome = outcome_of(children);
    const char *host = children->links->agents->identity.host;
    if (c->pid && !outcome->failure.status &&
        gw_coordinator_server(children->coordinator, host, (uint32_t)c->pid) == GW_DEAD)
        end_within(children, c, REPORT_GRACE);
    if (children->stop->signals && outcome->ended && outcome->failure.status)
        end_within(children, c, GW_KILL_GRACE / 4);
    else if (outcome->everyone_knows)
        end_within(children, c, outcome->failure.status ? REPORT_GRACE : EXIT_GRACE);
}

void gw_children_review(gw_children *children)
{
    bool any_left = false, any_trainer = false;
    for (uint32_t i = 0; i < children->assignment.count; i++) {
        if (!children->list[i].running)
            continue;
        any_left = true;
        any_trainer |= i < children->assignment.trainers;
        if (i < children->assignment.trainers)
            review_trainer(children, i);
        else
            review_server(children, &children->list[i]);
        enforce_deadline(children, i);
    }
    if (!any_trainer) /* any that were started by hand get no signal, so do not wait for them */
        gw_coordinator_let_trainers_finish(children->coordinator, false);
    children->process->loop.stopping = !any_left;
}
