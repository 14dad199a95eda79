#include "tools/launcher/agent.h"

#include <stdio.h>
#include <sys/wait.h>

#include "common/config/grace.h"
#include "common/proto/session.h"
#include "common/transport/dial.h"
#include "tools/launcher/rendezvous.h"
#include "tools/launcher/spawn.h"

#define FIRST_NOTICE (10 * GW_SECOND)
#define LEADER_GRACE (3 * GW_SECOND / 2) /* to answer the news of a signal */
#define NO_TOKEN "(none)" /* to dial with, since only an answer shows that task 0 is there */

typedef struct ward {
    pid_t pid; /* 0 if the slot is free */
    uint64_t child;
    bool trainer, signalled;
} ward;

typedef struct follower {
    gw_process process;
    gw_arguments *arguments;
    const gw_seat *seat;
    gw_task ticker;

    gw_rendezvous rendezvous;
    gw_settings link;
    gw_logger quiet;
    gw_net_dialer dialer;
    gw_session session;
    uint32_t tries;
    gw_time started, next_try, next_notice;
    gw_error trouble; /* of the last try */
    char addresses[GW_SETTING_TEXT], refused_at[GW_SETTING_TEXT];

    gw_spawner spawner;
    ward wards[GW_MAX_SERVERS + 1];
    bool leaving, dismissed;
    gw_time answer_due; /* from the leader, or 0 */
    gw_time left_at;
    int exit_status;
} follower;

/* ---- Children ---- */

static void signal_ward(ward *w, int number)
{
    gw_spawned_signal(w->pid, number);
    w->signalled = true;
}

static ward *find_ward(follower *f, pid_t pid)
{
    for (ward *w = f->wards; w < f->wards + GW_LENGTH(f->wards); w++)
        if (w->pid == pid)
            return w;
    return NULL;
}

static void tell(follower *f, const gw_order *order)
{
    if (!f->session.ended)
        gw_order_send(&f->session.channel, order);
}

static void report_end(follower *f, uint64_t child, pid_t pid, int status)
{
    tell(f, &(gw_order){.verb = GW_ORDER_ENDED,
                        .child = child,
                        .pid = (uint64_t)pid,
                        .number = (uint64_t)status});
}

static void start(follower *f, const gw_order *order)
{
    ward *w = find_ward(f, 0);
    gw_error err = {GW_ERR_LIMIT, "this task has too many children"};
    pid_t pid;
    if (w && !gw_spawn(&f->spawner, order, &pid, &err)) {
        *w = (ward){pid, order->child, order->child < order->trainers, false};
        return;
    }
    gw_failure(f->arguments, &err);
    report_end(f, order->child, 0, W_EXITCODE(GW_CANNOT_RUN, 0));
}

static void pass_on_signal(follower *f, const gw_order *order)
{
    for (ward *w = f->wards; w < f->wards + GW_LENGTH(f->wards); w++)
        if (w->pid && w->child == order->child)
            signal_ward(w, (int)order->number);
}

static void reap(follower *f)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        ward *w = find_ward(f, pid);
        if (!w)
            continue;
        gw_spawned_ended(pid, status, w->signalled);
        w->pid = 0;
        report_end(f, w->child, pid, status);
    }
}

/* ---- The end ---- */

/* `why` is NULL if it is the leader's to say. */
static void leave(follower *f, int exit_status, const gw_error *why)
{
    if (f->leaving)
        return;
    f->leaving = true;
    f->exit_status = exit_status;
    if (why)
        gw_failure(f->arguments, why);
    gw_session_send(&f->session, &(gw_msg){.type = GW_MSG_BYE});
    if (!f->session.ended)
        gw_session_end(&f->session, &(gw_error){GW_OK, ""});
    f->left_at = f->process.loop.now;
    for (ward *w = f->wards; w < f->wards + GW_LENGTH(f->wards); w++)
        if (w->pid && !w->signalled)
            signal_ward(w, SIGTERM);
}

static void review_end(follower *f)
{
    bool any_left = false;
    gw_time now = f->process.loop.now;
    if (f->answer_due && now >= f->answer_due)
        leave(f, GW_EXIT_FAILED, NULL);
    for (ward *w = f->wards; w < f->wards + GW_LENGTH(f->wards); w++) {
        any_left |= w->pid != 0;
        if (w->pid && f->leaving &&
            now - f->left_at >= (w->trainer ? gw_grace_period() : GW_KILL_GRACE))
            signal_ward(w, SIGKILL);
    }
    f->process.loop.stopping = f->leaving && !any_left;
}

static void on_signal(gw_process *process, int number)
{
    follower *f = GW_OWNER(process, follower, process);
    if (number != SIGCHLD && !f->session.job) {
        gw_error why;
        gw_error_set(&why, GW_ERR_JOB, "task %u was stopped by %s before it had joined",
                     f->seat->task, gw_signal_name(number));
        leave(f, GW_EXIT_FAILED, &why);
    } else if (number != SIGCHLD) {
        tell(f, &(gw_order){.verb = GW_ORDER_STOP, .number = (uint64_t)number});
        if (!*f->arguments->settings.checkpoint_dir && !f->answer_due)
            f->answer_due = process->loop.now + LEADER_GRACE;
    }
    reap(f);
    review_end(f);
}

/* ---- The link ---- */

static void on_admitted(gw_session *session)
{
    follower *f = GW_OWNER(session, follower, session);
    gw_order here = {.verb = GW_ORDER_HERE};
    cpu_set_t cpus;
    memcpy(f->arguments->settings.token, f->link.token, sizeof f->link.token);
    gw_spawner_aim(&f->spawner, session->coordinator_at.host, "");
    memcpy(here.node, f->seat->node, sizeof here.node);
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        gw_order_put_cpus(&here, &cpus);
    tell(f, &here);
}

static void on_message(gw_session *session, const gw_msg *msg)
{
    follower *f = GW_OWNER(session, follower, session);
    gw_order order;
    if (!gw_order_read(msg, &order))
        return;
    f->dismissed |= order.verb == GW_ORDER_EXIT;
    if (order.verb == GW_ORDER_START)
        start(f, &order);
    else if (order.verb == GW_ORDER_SIGNAL)
        pass_on_signal(f, &order);
    else if (order.verb == GW_ORDER_STOP)
        f->answer_due = 0;
    else if (order.verb == GW_ORDER_EXIT)
        leave(f, (int)order.number, NULL);
}

/* By the second refusal at one address, the files have been read again and the others tried. */
static void on_refused(follower *f, const gw_error *refusal)
{
    gw_error why;
    if (!*f->refused_at) {
        memcpy(f->refused_at, f->link.coordinator, sizeof f->refused_at);
    } else if (strcmp(f->refused_at, f->link.coordinator) == 0) {
        gw_error_set(&why, GW_ERR_REFUSED,
                     "task %u cannot join task 0: %s. Every task needs the same GW_ variables, "
                     "and Open MPI passes on only those that are named, as in `mpirun -x GW_TOKEN "
                     "-x GW_TLS`",
                     f->seat->task,
                     strcmp(f->link.token, NO_TOKEN) == 0
                         ? "task 0 was given a token, and this task has none"
                         : refusal->text);
        leave(f, GW_EXIT_FAILED, &why);
    }
}

static void on_ended(gw_session *session, const gw_error *why)
{
    follower *f = GW_OWNER(session, follower, session);
    bool shook_hands = session->coordinator_at.port;
    f->trouble = *why;
    if (session->job)
        leave(f, GW_EXIT_FAILED, why);
    else if (why->status == GW_ERR_REFUSED && !shook_hands)
        on_refused(f, why);
}

/* Takes the addresses in turn, and returns how many times it has been through them all. */
static uint32_t choose_address(follower *f, char *list)
{
    const char *addresses[GW_SETTING_TEXT / 2] = {""};
    uint32_t count = 0;
    for (char *rest, *word = strtok_r(list, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        addresses[count++] = word;
    count = GW_MAX(count, 1U);
    snprintf(f->link.coordinator, sizeof f->link.coordinator, "%s", addresses[f->tries % count]);
    return f->tries++ / count;
}

/* The files are read again for every try, since they may be those of a job that was killed. */
static void try_to_join(follower *f)
{
    static const gw_session_events events = {on_admitted, on_message, on_ended};
    gw_loop *loop = &f->process.loop;
    char list[GW_SETTING_TEXT];
    gw_address address;
    f->next_try = loop->now + GW_MIN((loop->now - f->started) / 8, GW_SECOND);
    if (gw_rendezvous_read(&f->rendezvous, list,
                           *f->arguments->settings.token ? NULL : f->link.token, &f->trouble))
        return;
    if (!*f->link.token)
        snprintf(f->link.token, sizeof f->link.token, NO_TOKEN);
    if (strcmp(f->addresses, list) != 0)
        *f->refused_at = '\0';
    snprintf(f->addresses, sizeof f->addresses, "%s", list);
    f->link.join_timeout = (2 + choose_address(f, list)) * GW_SECOND;
    if (gw_address_parse(f->link.coordinator, &address, &f->trouble))
        return;
    f->session = (gw_session){
        .context = {&f->link, &f->quiet, &loop->now, &f->dialer.dialer, f->seat->identity},
        .events = &events,
        .rank = f->seat->task};
    gw_session_start(&f->session);
}

static void seek_leader(follower *f)
{
    gw_time now = f->process.loop.now, limit = f->arguments->settings.join_timeout;
    gw_error why;
    if (!f->session.ended && f->session.failures) {
        gw_error_set(&why, GW_ERR_TRANSPORT, "%s: %s", f->link.coordinator, f->session.trouble);
        gw_session_end(&f->session, &why);
    }
    if (now - f->started >= limit) {
        gw_error_set(&why, GW_ERR_TIMEOUT,
                     "task %u could not reach task 0 within join_timeout=%gs: %s", f->seat->task,
                     gw_seconds(limit), f->trouble.text);
        leave(f, GW_EXIT_FAILED, &why);
    } else if (now >= f->next_notice) {
        f->next_notice = now + 60 * GW_SECOND;
        gw_log(&f->arguments->log, GW_LOG_INFO, "task %u is waiting for task 0: %s", f->seat->task,
               f->trouble.text);
    } else if (f->session.ended && now >= f->next_try) {
        try_to_join(f);
    }
}

static void on_tick(gw_task *task)
{
    follower *f = GW_OWNER(task, follower, ticker);
    if (!f->session.ended)
        gw_session_tick(&f->session);
    if (!f->session.job && !f->leaving)
        seek_leader(f);
    review_end(f);
}

int gw_run_as_follower(gw_arguments *arguments, const gw_seat *seat)
{
    static follower f = {.ticker.run = on_tick, .session.ended = true};
    gw_loop *loop = &f.process.loop;
    gw_error err;
    if (gw_rendezvous_init(&f.rendezvous, arguments->settings.rendezvous, seat->run, &err) ||
        gw_process_init(&f.process, on_signal, &err))
        return gw_failure(arguments, &err);
    f.arguments = arguments;
    f.seat = seat;
    f.spawner = (gw_spawner){.process = &f.process, .arguments = arguments};
    f.started = loop->now;
    f.next_notice = loop->now + FIRST_NOTICE;
    gw_order_link_settings(&arguments->settings, seat->run, &f.link);
    gw_net_dialer_init(&f.dialer, loop, &f.link);
    gw_loop_every_tick(loop, &f.ticker);
    gw_loop_run(loop);
    gw_process_destroy(&f.process);
    gw_net_dialer_close(&f.dialer);
    if (f.dismissed)
        gw_seat_leave(seat);
    return f.exit_status;
}
