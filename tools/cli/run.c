/* `gradwire run`: hosts the coordinator, starts everyone else, and tells it when one of them ends.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/random.h"
#include "tools/cli/arguments.h"
#include "tools/cli/coordinator.h"
#include "tools/cli/spawn.h"

#define REPORT_GRACE (5 * GW_SECOND) /* for a process to say why it is ending */
#define EXIT_GRACE (60 * GW_SECOND)  /* for a server to give back its memory */
#define KILL_GRACE GW_SECOND         /* between SIGTERM and SIGKILL */

static const gw_usage usage = {
    "run",
    "usage: gradwire run --servers N --trainers M [SETTINGS] -- COMMAND...\n\n"
    "Starts a whole job on this host: a coordinator, N servers and M copies of COMMAND. Each copy\n"
    "gets GW_COORDINATOR, GW_RANK, GW_TRAINERS and GW_TOKEN, and torchrun's variables.\n",
    GW_FOR_LAUNCHER | GW_FOR_COORDINATOR | GW_FOR_SERVER, NULL, GW_COMMAND_OPERANDS};

typedef struct child {
    pid_t pid;        /* 0 once it has ended */
    gw_time deadline; /* for its next signal, or 0 */
    bool terminated;
} child;

typedef struct launcher {
    gw_process process;
    gw_arguments arguments;
    gw_standalone standalone;
    gw_spawner spawner;
    gw_task ticker;
    child *children; /* trainers by rank, then servers */
    uint32_t trainers, count;
    bool interrupted, child_failed;
} launcher;

static gw_coordinator *coordinator_of(const launcher *l)
{
    return l->standalone.service.coordinator;
}

/* ---- Children ---- */

static void start_child(launcher *l, uint32_t index)
{
    bool trainer = index < l->trainers;
    pid_t pid = trainer ? gw_spawn_trainer(&l->spawner, index) : gw_spawn_server(&l->spawner);
    l->children[index] = (child){.pid = GW_MAX(pid, 0)};
    if (pid < 0)
        gw_coordinator_fail(coordinator_of(l), GW_ERR_SYSTEM, "cannot start a process: %s",
                            gw_errno_text(errno));
    else if (trainer)
        gw_log(&l->arguments.log, GW_LOG_INFO, "started rank %u, pid %d", index, pid);
    else
        gw_log(&l->arguments.log, GW_LOG_INFO, "started a server, pid %d", pid);
}

/* The group does not exist until the child has made it. */
static void signal_child(const child *c, int number)
{
    if (kill(-c->pid, number))
        kill(c->pid, number);
}

static void end_within(launcher *l, child *c, gw_time grace)
{
    gw_time deadline = l->process.loop.now + grace;
    if (!c->deadline || (deadline < c->deadline && !c->terminated))
        c->deadline = deadline;
}

static void enforce_deadline(launcher *l, child *c)
{
    if (!c->deadline || l->process.loop.now < c->deadline)
        return;
    signal_child(c, c->terminated ? SIGKILL : SIGTERM);
    signal_child(c, SIGCONT);
    c->terminated = true;
    c->deadline = l->process.loop.now + KILL_GRACE;
}

static bool may_restart(const launcher *l)
{
    return l->spawner.restarts < l->arguments.settings.restarts && !l->interrupted;
}

static void trainer_ended(launcher *l, uint32_t rank, const char *how, bool cleanly)
{
    gw_settings *settings = &l->arguments.settings;
    gw_coordinator *coordinator = coordinator_of(l);
    const gw_job_outcome *outcome = gw_coordinator_outcome(coordinator);
    uint32_t pid;
    gw_presence presence = gw_coordinator_trainer(coordinator, rank, &pid);
    bool closed = presence == GW_CLOSED;
    if (!closed && !may_restart(l) && !gw_settings_given(settings, "rejoin_wait"))
        settings->rejoin_wait = 0; /* no replacement is coming */
    gw_coordinator_trainer_exited(coordinator, rank, how);
    if (closed && !cleanly && !outcome->failure.status) {
        gw_log(&l->arguments.log, GW_LOG_ERROR, "rank %u %s after it had closed", rank, how);
        l->child_failed = true;
    } else if (!closed && !outcome->ended && may_restart(l)) {
        gw_log(&l->arguments.log, GW_LOG_WARNING,
               "restarting rank %u, which %s (restart %" PRIu64 " of %" PRIu64 ")", rank,
               presence == GW_DEAD && l->children[rank].terminated ? "was evicted" : how,
               ++l->spawner.restarts, settings->restarts);
        start_child(l, rank);
    }
}

static void child_ended(launcher *l, uint32_t index, int status)
{
    const gw_job_outcome *outcome = gw_coordinator_outcome(coordinator_of(l));
    child ended = l->children[index];
    char how[64];
    if (WIFSIGNALED(status))
        snprintf(how, sizeof how, "was killed by %s", gw_signal_name(WTERMSIG(status)));
    else
        snprintf(how, sizeof how, "exited with status %d", WEXITSTATUS(status));
    if (status || ended.terminated)
        kill(-ended.pid, SIGKILL); /* what it started, such as data loaders */
    l->children[index].pid = 0;
    if (index < l->trainers) {
        trainer_ended(l, index, how, !status);
        return;
    }
    char host[68] = "";
    gethostname(host, sizeof host - 1);
    gw_coordinator_server_exited(coordinator_of(l), host, (uint32_t)ended.pid, how);
    if (status && !outcome->failure.status) {
        gw_log(&l->arguments.log, GW_LOG_ERROR, "a server (pid %d) %s after the job had finished",
               ended.pid, how);
        l->child_failed = true;
    }
}

/* ---- The loop ---- */

/* A trainer that finished its work may take as long as it likes over whatever follows. */
static void review_trainer(launcher *l, uint32_t rank)
{
    child *c = &l->children[rank];
    uint32_t pid;
    bool evicted = gw_coordinator_trainer(coordinator_of(l), rank, &pid) == GW_DEAD;
    if (evicted && l->arguments.settings.restarts && pid && getpgid((pid_t)pid) == c->pid)
        end_within(l, c, KILL_GRACE);
    if (evicted && gw_coordinator_outcome(coordinator_of(l))->ended)
        end_within(l, c, REPORT_GRACE);
}

static void review(launcher *l)
{
    const gw_job_outcome *outcome = gw_coordinator_outcome(coordinator_of(l));
    bool any_left = false;
    for (uint32_t i = 0; i < l->count; i++) {
        child *c = &l->children[i];
        if (!c->pid)
            continue;
        any_left = true;
        if (i < l->trainers)
            review_trainer(l, i);
        if (l->interrupted)
            end_within(l, c, i < l->trainers ? 0 : KILL_GRACE / 4);
        else if (outcome->everyone_knows && (outcome->failure.status || i >= l->trainers))
            end_within(l, c, outcome->failure.status ? REPORT_GRACE : EXIT_GRACE);
        enforce_deadline(l, c);
    }
    l->process.loop.stopping = !any_left;
}

static void on_tick(gw_task *task)
{
    review(GW_OWNER(task, launcher, ticker));
}

static void on_signal(gw_process *process, int number)
{
    launcher *l = GW_OWNER(process, launcher, process);
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (uint32_t i = 0; i < l->count; i++)
            if (l->children[i].pid == pid)
                child_ended(l, i, status);
    if (number != SIGCHLD) {
        char cause[64];
        snprintf(cause, sizeof cause, "gradwire run was stopped by %s", gw_signal_name(number));
        if (*l->arguments.settings.checkpoint_dir &&
            !gw_coordinator_outcome(coordinator_of(l))->lingering)
            gw_log(&l->arguments.log, GW_LOG_WARNING,
                   "ending at once, with no checkpoint; SIGTERM to a server would save one first");
        l->interrupted = true;
        if (gw_coordinator_outcome(coordinator_of(l))->lingering)
            gw_coordinator_stop(coordinator_of(l), cause);
        else
            gw_coordinator_fail(coordinator_of(l), GW_ERR_JOB, "%s", cause);
    }
    review(l);
}

/* ---- Attempts ---- */

static gw_status listen_on_loopback(launcher *l, gw_error *err)
{
    gw_settings *settings = &l->arguments.settings;
    gw_endpoint source;
    if (!*settings->listen)
        snprintf(settings->listen, sizeof settings->listen, "%s",
                 gw_route_source(&(gw_address){"127.0.0.1", GW_DEFAULT_PORT}, &source)
                     ? "127.0.0.1:0"
                     : "[::1]:0");
    return gw_standalone_start(&l->standalone, &l->process.loop, settings, "gradwire run", err);
}

static gw_status attempt(launcher *l, gw_job_outcome *outcome, gw_error *err)
{
    gw_settings *settings = &l->arguments.settings;
    char address[GW_ADDRESS_BYTES];
    if (!gw_settings_given(settings, "rejoin_wait"))
        settings->rejoin_wait = may_restart(l) ? settings->join_timeout : 0;
    uint64_t spared = l->standalone.service.retention.spare; /* by the attempt before */
    if (listen_on_loopback(l, err))
        return err->status;
    if (l->spawner.restarts)
        l->standalone.service.retention.spare = spared;
    gw_door_local_address(&l->standalone.door, address);
    gw_spawner_aim(&l->spawner, &l->standalone.door.at, address);
    for (uint32_t i = 0; i < l->count && !gw_coordinator_outcome(coordinator_of(l))->ended; i++)
        start_child(l, (l->trainers + i) % l->count);
    l->process.loop.stopping = l->child_failed = false;
    gw_loop_run(&l->process.loop);
    gw_standalone_stop(&l->standalone, outcome);
    return GW_OK;
}

/* Only a checkpoint of this run is resumed from: the directory may hold another job's. */
static bool prepare_restart(launcher *l, const gw_job_outcome *outcome)
{
    gw_settings *settings = &l->arguments.settings;
    if (!(outcome->server_lost || outcome->stopped_cleanly) || !may_restart(l))
        return false;
    if (!*settings->checkpoint_dir) {
        gw_log(&l->arguments.log, GW_LOG_WARNING,
               "not restarting: after a dead server that needs --checkpoint-dir");
        return false;
    }
    if (*outcome->checkpoint)
        snprintf(settings->restore, sizeof settings->restore, "%s", settings->checkpoint_dir);
    gw_log(&l->arguments.log, GW_LOG_WARNING,
           "restarting the job from %s (restart %" PRIu64 " of %" PRIu64 ")",
           *outcome->checkpoint ? outcome->checkpoint
           : *settings->restore ? settings->restore
                                : "its beginning",
           ++l->spawner.restarts, settings->restarts);
    return true;
}

static gw_status make_token(gw_settings *settings, gw_error *err)
{
    uint8_t secret[32];
    if (*settings->token)
        return GW_OK;
    if (gw_random(secret, sizeof secret, err))
        return err->status;
    for (size_t i = 0; i < sizeof secret; i++)
        gw_append(settings->token, sizeof settings->token, "%02x", secret[i]);
    return GW_OK;
}

static int launch(launcher *l)
{
    gw_job_outcome outcome = {0};
    gw_error err;
    if (make_token(&l->arguments.settings, &err) || gw_process_init(&l->process, on_signal, &err))
        return gw_failure(&l->arguments, &err);
    gw_loop_every_tick(&l->process.loop, &l->ticker);
    gw_status status;
    while (!(status = attempt(l, &outcome, &err)) && prepare_restart(l, &outcome))
        continue;
    gw_process_destroy(&l->process);
    if (status)
        return gw_failure(&l->arguments, &err);
    if (!outcome.failure.status)
        return l->child_failed ? GW_EXIT_FAILED : GW_EXIT_OK;
    outcome.failure.status = GW_ERR_JOB; /* said once more, below whatever the children printed */
    return gw_failure(&l->arguments, &outcome.failure);
}

int gw_cmd_run(int argc, char **argv)
{
    static launcher l = {.ticker.run = on_tick};
    const gw_settings *settings = &l.arguments.settings;
    if (!gw_arguments_read(&l.arguments, &usage, argc, argv))
        return l.arguments.exit_status;
    if (gw_arguments_need_job(&l.arguments))
        return GW_EXIT_USAGE;
    if (!*l.arguments.operands)
        return gw_usage_error(&l.arguments, "name the trainers' command, after --");
    if (gw_arguments_has_flag(&l.arguments, "coordinator"))
        return gw_usage_error(&l.arguments,
                              "run hosts the coordinator itself; choose its address with --listen");
    l.trainers = (uint32_t)settings->trainers;
    l.count = l.trainers + (uint32_t)settings->servers;
    l.children = calloc(l.count, sizeof *l.children);
    l.spawner = (gw_spawner){.process = &l.process,
                             .settings = settings,
                             .log = &l.arguments.log,
                             .command = l.arguments.operands};
    int status = l.children ? launch(&l)
                            : gw_failure(&l.arguments, &(gw_error){GW_ERR_LIMIT, "out of memory"});
    free(l.children);
    return status;
}
