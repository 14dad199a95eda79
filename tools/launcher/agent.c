#include "tools/launcher/agent.h"

#include <stdio.h>
#include <sys/wait.h>

#include "common/config/grace.h"
#include "common/proto/session.h"
#include "common/transport/dial.h"
#include "tools/launcher/rendezvous.h"
#include "tools/launcher/spawn.h"

#define FIRST_NOTICE (10 * GW_SECOND)    /* until the log says that task 0 is awaited */
#define LEADER_GRACE (3 * GW_SECOND / 2) /* for the leader to acknowledge GW_LAUNCH_STOP */
/* The token to dial with if there is none: a refusal at least shows that task 0 is there. */
#define NO_TOKEN "(none)"

typedef struct child {
    pid_t pid;      /* 0 if the slot is free */
    uint64_t index; /* as in gw_launch_msg.child */
    bool trainer, signalled;
} child;

typedef struct agent {
    gw_process process;
    gw_arguments *arguments;
    const gw_task_identity *self;
    gw_task ticker;

    gw_rendezvous rendezvous;
    gw_settings link; /* of `session`; its coordinator is the leader */
    gw_logger quiet;
    gw_net_dialer dialer;
    gw_session session;
    uint32_t tries;
    gw_time started, next_try, next_notice;
    gw_error trouble; /* why the last try to join failed */
    char addresses[GW_SETTING_TEXT], refused_at[GW_SETTING_TEXT];

    gw_spawner spawner;
    child children[GW_MAX_SERVERS + 1];
    bool leaving, dismissed;
    gw_time answer_due; /* when LEADER_GRACE runs out, or 0 */
    gw_time left_at;
    int exit_status;
} agent;

/* ---- Children ---- */

static void signal_child(child *c, int number)
{
    gw_child_signal(c->pid, number);
    c->signalled = true;
}

static child *find_child(agent *a, pid_t pid)
{
    for (child *c = a->children; c < a->children + GW_LENGTH(a->children); c++)
        if (c->pid == pid)
            return c;
    return NULL;
}

static void send_to_leader(agent *a, const gw_launch_msg *message)
{
    if (!a->session.ended)
        gw_launch_msg_send(&a->session.channel, message);
}

static void report_end(agent *a, uint64_t index, pid_t pid, int status)
{
    send_to_leader(a, &(gw_launch_msg){.verb = GW_LAUNCH_ENDED,
                                       .child = index,
                                       .pid = (uint64_t)pid,
                                       .number = (uint64_t)status});
}

static void start(agent *a, const gw_launch_msg *message)
{
    child *c = find_child(a, 0);
    gw_error err = {.status = GW_ERR_LIMIT, .text = "this task has too many children"};
    pid_t pid;
    if (c && !gw_spawn(&a->spawner, message, &pid, &err)) {
        *c = (child){pid, message->child, message->child < message->trainers, false};
        return;
    }
    gw_failure(a->arguments, &err);
    report_end(a, message->child, 0, W_EXITCODE(GW_CANNOT_RUN, 0));
}

static void pass_on_signal(agent *a, const gw_launch_msg *message)
{
    for (child *c = a->children; c < a->children + GW_LENGTH(a->children); c++)
        if (c->pid && c->index == message->child)
            signal_child(c, (int)message->number);
}

static void reap(agent *a)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        child *c = find_child(a, pid);
        if (!c)
            continue;
        gw_child_clean_up(pid, status, c->signalled);
        c->pid = 0;
        report_end(a, c->index, pid, status);
    }
}

/* ---- The end ---- */

/* Disconnects and asks every child to end. `why` is NULL if the leader reports the cause. */
static void leave(agent *a, int exit_status, const gw_error *why)
{
    if (a->leaving)
        return;
    a->leaving = true;
    a->exit_status = exit_status;
    if (why)
        gw_failure(a->arguments, why);
    gw_session_send(&a->session, &(gw_msg){.type = GW_MSG_BYE});
    if (!a->session.ended)
        gw_session_end(&a->session, &(gw_error){.status = GW_OK, .text = ""});
    a->left_at = a->process.loop.now;
    for (child *c = a->children; c < a->children + GW_LENGTH(a->children); c++)
        if (c->pid && !c->signalled)
            signal_child(c, SIGTERM);
}

static void review_end(agent *a)
{
    bool any_left = false;
    gw_time now = a->process.loop.now;
    if (a->answer_due && now >= a->answer_due)
        leave(a, GW_EXIT_FAILED, NULL);
    for (child *c = a->children; c < a->children + GW_LENGTH(a->children); c++) {
        any_left |= c->pid != 0;
        if (c->pid && a->leaving &&
            now - a->left_at >= (c->trainer ? gw_grace_period() : GW_KILL_GRACE))
            signal_child(c, SIGKILL);
    }
    a->process.loop.stopping = a->leaving && !any_left;
}

static void on_signal(gw_process *process, int number)
{
    agent *a = GW_OWNER(process, agent, process);
    if (number != SIGCHLD && !a->session.job) {
        gw_error why;
        gw_error_set(&why, GW_ERR_JOB, "task %u was stopped by %s before it had joined",
                     a->self->task, gw_signal_name(number));
        leave(a, GW_EXIT_FAILED, &why);
    } else if (number != SIGCHLD) {
        send_to_leader(a, &(gw_launch_msg){.verb = GW_LAUNCH_STOP, .number = (uint64_t)number});
        if (!*a->arguments->settings.job.checkpoint_dir && !a->answer_due)
            a->answer_due = process->loop.now + LEADER_GRACE;
    }
    reap(a);
    review_end(a);
}

/* ---- The link to the leader ---- */

static void on_admitted(gw_session *session)
{
    agent *a = GW_OWNER(session, agent, session);
    gw_launch_msg here = {.verb = GW_LAUNCH_HELLO};
    cpu_set_t cpus;
    memcpy(a->arguments->settings.net.token, a->link.net.token, sizeof a->link.net.token);
    gw_spawner_set_hosts(&a->spawner, session->coordinator_at.host, "");
    memcpy(here.node, a->self->node, sizeof here.node);
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        gw_launch_msg_put_cpus(&here, &cpus);
    send_to_leader(a, &here);
}

static void on_message(gw_session *session, const gw_msg *msg)
{
    agent *a = GW_OWNER(session, agent, session);
    gw_launch_msg message;
    if (!gw_launch_msg_read(msg, &message))
        return;
    a->dismissed |= message.verb == GW_LAUNCH_EXIT;
    if (message.verb == GW_LAUNCH_START)
        start(a, &message);
    else if (message.verb == GW_LAUNCH_SIGNAL)
        pass_on_signal(a, &message);
    else if (message.verb == GW_LAUNCH_STOP)
        a->answer_due = 0;
    else if (message.verb == GW_LAUNCH_EXIT)
        leave(a, (int)message.number, NULL);
}

/*
 * Gives up at the second refusal from one address. By then the rendezvous files have been read
 * again and the other addresses tried, so the cause is not a stale file.
 */
static void on_refused(agent *a, const gw_error *refusal)
{
    gw_error why;
    if (!*a->refused_at) {
        memcpy(a->refused_at, a->link.net.coordinator, sizeof a->refused_at);
    } else if (strcmp(a->refused_at, a->link.net.coordinator) == 0) {
        gw_error_set(&why, GW_ERR_REFUSED,
                     "task %u cannot join task 0: %s. Every task needs the same GW_ variables, "
                     "and Open MPI passes on only those that are named, as in `mpirun -x GW_TOKEN "
                     "-x GW_TLS`",
                     a->self->task,
                     strcmp(a->link.net.token, NO_TOKEN) == 0
                         ? "task 0 was given a token, and this task has none"
                         : refusal->text);
        leave(a, GW_EXIT_FAILED, &why);
    }
}

static void on_ended(gw_session *session, const gw_error *why)
{
    agent *a = GW_OWNER(session, agent, session);
    bool authenticated = session->coordinator_at.port;
    a->trouble = *why;
    if (session->job)
        leave(a, GW_EXIT_FAILED, why);
    else if (why->status == GW_ERR_REFUSED && !authenticated)
        on_refused(a, why);
}

/*
 * Points the link at the next of the leader's addresses, which `list` has with spaces between them.
 * Returns how many times every address has been tried.
 */
static uint32_t choose_address(agent *a, char *list)
{
    const char *addresses[GW_SETTING_TEXT / 2] = {""};
    uint32_t count = 0;
    for (char *rest, *word = strtok_r(list, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        addresses[count++] = word;
    count = GW_MAX(count, 1U);
    snprintf(a->link.net.coordinator, sizeof a->link.net.coordinator, "%s",
             addresses[a->tries % count]);
    return a->tries++ / count;
}

/* The rendezvous files are read again for every try, since a killed job may have left them. */
static void try_to_join(agent *a)
{
    static const gw_session_events events = {on_admitted, on_message, on_ended};
    gw_loop *loop = &a->process.loop;
    char list[GW_SETTING_TEXT];
    gw_address address;
    a->next_try = loop->now + GW_MIN((loop->now - a->started) / 8, GW_SECOND);
    if (gw_rendezvous_read(&a->rendezvous, list,
                           *a->arguments->settings.net.token ? NULL : a->link.net.token,
                           &a->trouble))
        return;
    if (!*a->link.net.token)
        snprintf(a->link.net.token, sizeof a->link.net.token, NO_TOKEN);
    if (strcmp(a->addresses, list) != 0)
        *a->refused_at = '\0';
    snprintf(a->addresses, sizeof a->addresses, "%s", list);
    a->link.job.join_timeout = (2 + choose_address(a, list)) * GW_SECOND;
    if (gw_address_parse(a->link.net.coordinator, &address, &a->trouble))
        return;
    a->session = (gw_session){
        .context = {&a->link, &a->quiet, &loop->now, &a->dialer.dialer, a->self->identity},
        .events = &events,
        .rank = a->self->task};
    gw_session_start(&a->session);
}

static void seek_leader(agent *a)
{
    gw_time now = a->process.loop.now, limit = a->arguments->settings.job.join_timeout;
    gw_error why;
    if (!a->session.ended && a->session.failures) {
        gw_error_set(&why, GW_ERR_TRANSPORT, "%s: %s", a->link.net.coordinator, a->session.trouble);
        gw_session_end(&a->session, &why);
    }
    if (now - a->started >= limit) {
        gw_error_set(&why, GW_ERR_TIMEOUT,
                     "task %u could not reach task 0 within join_timeout=%gs: %s", a->self->task,
                     gw_seconds(limit), a->trouble.text);
        leave(a, GW_EXIT_FAILED, &why);
    } else if (now >= a->next_notice) {
        a->next_notice = now + 60 * GW_SECOND;
        gw_log(&a->arguments->log, GW_LOG_INFO, "task %u is waiting for task 0: %s", a->self->task,
               a->trouble.text);
    } else if (a->session.ended && now >= a->next_try) {
        try_to_join(a);
    }
}

static void on_tick(gw_task *task)
{
    agent *a = GW_OWNER(task, agent, ticker);
    if (!a->session.ended)
        gw_session_tick(&a->session);
    if (!a->session.job && !a->leaving)
        seek_leader(a);
    review_end(a);
}

int gw_run_as_agent(gw_arguments *arguments, const gw_task_identity *self)
{
    static agent a = {.ticker.run = on_tick, .session.ended = true};
    gw_loop *loop = &a.process.loop;
    gw_error err;
    if (gw_rendezvous_init(&a.rendezvous, arguments->settings.launcher.rendezvous, self->run,
                           &err) ||
        gw_process_init(&a.process, on_signal, &err))
        return gw_failure(arguments, &err);
    a.arguments = arguments;
    a.self = self;
    a.spawner = (gw_spawner){.process = &a.process, .arguments = arguments};
    a.started = loop->now;
    a.next_notice = loop->now + FIRST_NOTICE;
    gw_launch_link_settings(&arguments->settings, self->run, &a.link);
    gw_net_dialer_init(&a.dialer, loop, &a.link);
    gw_loop_every_tick(loop, &a.ticker);
    gw_loop_run(loop);
    gw_process_destroy(&a.process);
    gw_net_dialer_close(&a.dialer);
    if (a.dismissed)
        gw_task_leave(self);
    return a.exit_status;
}
