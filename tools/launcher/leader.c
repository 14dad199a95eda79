#include "tools/launcher/leader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/os/fds.h"
#include "tools/launcher/children.h"
#include "tools/launcher/hints.h"
#include "tools/launcher/rendezvous.h"
#include "tools/launcher/requeue.h"
#include "tools/launcher/standalone.h"

enum { TOKEN_BYTES = 32, RUN_ID_BYTES = 8, TORCHRUNS_PORT = 29500 };

typedef struct leader {
    gw_process process;
    gw_arguments *arguments;
    gw_agent_links links;
    gw_rendezvous rendezvous;
    gw_task ticker;
    gw_time deadline;  /* of the wait for the agents to join, or to leave */
    gw_error no_start; /* why the wait for them to join was given up */
    gw_standalone standalone;
    gw_children children;
    gw_stop stop;
} leader;

static gw_status make_random(char out[GW_SETTING_TEXT], size_t bytes, gw_error *err)
{
    uint8_t secret[TOKEN_BYTES];
    if (gw_random(secret, bytes, err))
        return err->status;
    *out = '\0';
    for (size_t i = 0; i < bytes; i++)
        gw_append(out, GW_SETTING_TEXT, "%02x", secret[i]);
    return GW_OK;
}

/* Whether the job spans the tasks of srun, mpirun or Kubernetes. */
static bool launched(const leader *l)
{
    return l->links.self->tasks != 0;
}

static void run_loop(leader *l, void (*on_tick)(gw_task *))
{
    l->ticker.run = on_tick;
    l->process.loop.stopping = false;
    gw_loop_run(&l->process.loop);
}

/* ---- Events ---- */

/*
 * Names a signal as the cause of the job's end. mpirun answers one task's death with a signal to
 * the others, long before dead_after, so an agent that has disconnected is named too.
 */
static gw_words describe_stop(const gw_agent_links *links, int number)
{
    gw_words cause = {""};
    gw_append(cause.text, sizeof cause.text, "gradwire run was stopped by %s",
              gw_signal_name(number));
    for (uint32_t task = 1; task < links->count; task++) {
        const gw_agent_link *agent = &links->agents[task];
        if (agent->state != GW_AGENT_PRESENT || agent->channel.conn)
            continue;
        gw_append(cause.text, sizeof cause.text,
                  ", after its task %u (host %s, pid %u) had died or been cut off", task,
                  agent->identity.host, agent->identity.pid);
        break;
    }
    return cause;
}

/* Handles a signal that the leader got, or that an agent passed on. */
static void stop(leader *l, int number)
{
    gw_coordinator *coordinator = l->children.coordinator;
    gw_words cause = describe_stop(&l->links, number);
    if (!coordinator) {
        gw_error_set(&l->no_start, GW_ERR_JOB, "%s", cause.text);
        return;
    }
    if (!gw_stop_note(&l->stop, number, l->process.loop.now))
        return;
    gw_coordinator_let_trainers_finish(coordinator, true);
    gw_coordinator_signal(
        coordinator, number == SIGINT ? l->stop.signals : GW_MIN(l->stop.signals, 2U), cause.text);
}

static void on_signal(gw_process *process, int number)
{
    leader *l = GW_OWNER(process, leader, process);
    if (number != SIGCHLD)
        stop(l, number);
    if (l->children.coordinator) {
        gw_children_reap(&l->children);
        gw_children_review(&l->children);
    }
}

static void on_agent_message(gw_agent_links *links, uint32_t task, const gw_launch_msg *message)
{
    leader *l = GW_OWNER(links, leader, links);
    if (message->verb == GW_LAUNCH_STOP) {
        gw_agent_links_send(links, task, &(gw_launch_msg){.verb = GW_LAUNCH_STOP});
        stop(l, (int)message->number);
    } else if (message->verb == GW_LAUNCH_ENDED && l->children.coordinator) {
        gw_children_ended(&l->children, task, message);
    }
}

static void on_agent_lost(gw_agent_links *links, uint32_t task)
{
    leader *l = GW_OWNER(links, leader, links);
    l->children.task_lost = true;
    if (l->children.coordinator)
        gw_children_lose_task(&l->children, task);
    else if (!l->no_start.status)
        gw_error_set(&l->no_start, GW_ERR_JOB,
                     "task %u (host %s) ended or was cut off before the job had started", task,
                     links->agents[task].identity.host);
}

/* ---- Waiting for the agents ---- */

static void while_gathering(gw_task *task)
{
    leader *l = GW_OWNER(task, leader, ticker);
    gw_ranks awaited = gw_agent_links_list(&l->links, GW_AGENT_AWAITED);
    if (awaited.count && l->process.loop.now >= l->deadline)
        gw_error_set(&l->no_start, GW_ERR_TIMEOUT,
                     "the launcher's %s did not join within join_timeout=%gs; every task must run "
                     "the same `gradwire run`, see %s and reach this host",
                     gw_ranks_text(&awaited).text,
                     gw_seconds(l->arguments->settings.job.join_timeout),
                     l->rendezvous.addresses.path);
    l->process.loop.stopping = !awaited.count || l->no_start.status;
}

/*
 * Publishes the rendezvous files, and waits until every agent has joined. The token is written down
 * only if the leader made it up (`own_token`).
 */
static gw_status gather(leader *l, bool own_token, gw_error *err)
{
    const gw_settings *settings = &l->arguments->settings;
    char addresses[GW_SETTING_TEXT] = "";
    if (l->links.count > 1)
        gw_agent_links_addresses(&l->links, addresses);
    if (gw_rendezvous_init(&l->rendezvous, settings->launcher.rendezvous, l->links.self->run,
                           err) ||
        gw_rendezvous_publish(&l->rendezvous, addresses, own_token ? settings->net.token : NULL,
                              err))
        return err->status;
    l->deadline = l->process.loop.now + settings->job.join_timeout;
    run_loop(l, while_gathering);
    *err = l->no_start;
    return err->status;
}

/* Writes the made-up token to a private file, for trainers that are started by hand. */
static gw_status publish_token(leader *l, gw_error *err)
{
    const gw_settings *settings = &l->arguments->settings;
    char name[GW_SETTING_TEXT];
    if (make_random(name, RUN_ID_BYTES, err) ||
        gw_rendezvous_init(&l->rendezvous, settings->launcher.rendezvous, name, err))
        return err->status;
    return gw_rendezvous_publish(&l->rendezvous, "", settings->net.token, err);
}

static gw_status prepare(leader *l, gw_error *err)
{
    gw_settings *settings = &l->arguments->settings;
    bool own_token = !*settings->net.token;
    if (own_token && *settings->server.site_list)
        return gw_fail(err, GW_ERR_INVALID,
                       "--site-list needs the job's token: set GW_TOKEN or --token-file");
    if ((own_token && make_random(settings->net.token, TOKEN_BYTES, err)) ||
        gw_agent_links_open(&l->links, settings, err) ||
        (launched(l) && gather(l, own_token, err)) ||
        (!launched(l) && own_token && settings->job.max_trainers && publish_token(l, err)))
        return err->status;
    return gw_children_assign(&l->children, err);
}

/* ---- Attempts ---- */

/* Finds a port for torch.distributed's MASTER_PORT. */
static uint16_t free_port(void)
{
    gw_error ignored;
    int fd;
    if (gw_socket_listen(&(gw_address){"", 0}, &fd, &ignored))
        return TORCHRUNS_PORT;
    gw_endpoint at = gw_socket_local(fd);
    gw_fd_close(fd);
    return gw_endpoint_address(&at).port;
}

/* A new run_id keeps out the processes of earlier attempts, which may have the same token. */
static gw_status start_coordinator(leader *l, gw_error *err)
{
    gw_settings *settings = &l->arguments->settings;
    gw_time time_to_prepare = GW_MAX(settings->job.join_timeout, settings->job.step_timeout);
    if (!gw_settings_given(settings, "rejoin_wait"))
        settings->job.rejoin_wait = gw_children_may_restart(&l->children) ? time_to_prepare : 0;
    if (!*settings->net.listen) {
        gw_address address = l->links.count > 1 ? (gw_address){"", 0} : gw_loopback_address(0);
        gw_address_format(&address, settings->net.listen);
    }
    if (launched(l) && make_random(settings->job.run_id, RUN_ID_BYTES, err))
        return err->status;
    return gw_standalone_start(&l->standalone, &l->process.loop, settings, "gradwire run", err);
}

static void prepare_start_message(leader *l)
{
    const gw_settings *settings = &l->arguments->settings;
    const gw_listener *listener = &l->standalone.listener;
    bool everywhere = gw_endpoint_is_any(&listener->at) || *settings->net.interface;
    char text[GW_ADDRESS_BYTES];
    gw_address local;
    gw_error ignored;
    gw_listener_local_address(listener, text);
    gw_address_parse(text, &local, &ignored);
    gw_spawner_set_hosts(&l->children.spawner, local.host, everywhere ? "" : local.host);
    l->children.start.port = local.port;
    l->children.start.master_port = free_port();
    snprintf(l->children.start.master, sizeof l->children.start.master, "%s",
             *l->links.reached_at ? l->links.reached_at : "127.0.0.1");
    memcpy(l->children.start.run_id, settings->job.run_id, sizeof l->children.start.run_id);
}

/* The path of a file that holds the token, or "" if the token came from GW_TOKEN. */
static const char *file_with_token(const leader *l)
{
    const char *variable = getenv("GW_TOKEN");
    if (l->rendezvous.token.fd >= 0)
        return l->rendezvous.token.path;
    const char *token = l->arguments->settings.net.token;
    bool variable_won = variable && gw_trim(&variable) == strlen(token) &&
                        strncmp(variable, token, strlen(token)) == 0;
    return variable_won ? "" : l->arguments->settings.net.token_file;
}

static void format_own_address(const leader *l, char text[GW_ADDRESS_BYTES])
{
    gw_address address = {.port = (uint16_t)l->children.start.port};
    bool one_address = !gw_endpoint_is_any(&l->standalone.listener.at);
    snprintf(address.host, sizeof address.host, "%s",
             one_address            ? l->children.spawner.coordinator.host
             : *l->links.reached_at ? l->links.reached_at
                                    : l->links.self->identity.host);
    gw_address_format(&address, text);
}

static void log_hints(const leader *l)
{
    const gw_arguments *arguments = l->arguments;
    char address[GW_ADDRESS_BYTES];
    format_own_address(l, address);
    if (launched(l) || arguments->settings.job.max_trainers)
        gw_hint_status(arguments, address, file_with_token(l));
    if (arguments->settings.job.max_trainers)
        gw_hint_join(arguments, address, file_with_token(l));
}

static void while_running(gw_task *task)
{
    gw_children_review(&GW_OWNER(task, leader, ticker)->children);
}

/*
 * Runs the job once. The `first` attempt notes in `at_first` which checkpoint is the newest, after
 * its coordinator has locked checkpoint_dir.
 */
static gw_status attempt(leader *l, bool first, gw_newest_checkpoint *at_first,
                         gw_job_outcome *outcome, gw_error *err)
{
    if (start_coordinator(l, err))
        return err->status;
    if (first) {
        *at_first = gw_requeue_newest(&l->arguments->settings);
        gw_requeue_note(&l->arguments->settings, &l->arguments->log, at_first);
    }
    prepare_start_message(l);
    log_hints(l);
    gw_children_start(&l->children, l->standalone.service.coordinator);
    run_loop(l, while_running);
    l->children.coordinator = NULL;
    gw_standalone_stop(&l->standalone, outcome);
    return GW_OK;
}

static bool prepare_restart(leader *l, const gw_newest_checkpoint *at_first,
                            const gw_job_outcome *outcome)
{
    gw_settings *settings = &l->arguments->settings;
    if (!(outcome->server_lost || outcome->stopped_cleanly) ||
        !gw_children_may_restart(&l->children))
        return false;
    if (!*settings->job.checkpoint_dir) {
        gw_log(&l->arguments->log, GW_LOG_WARNING,
               "not restarting: after a dead server that needs --checkpoint-dir");
        return false;
    }
    gw_requeue_follow(settings, at_first);
    gw_log(&l->arguments->log, GW_LOG_WARNING,
           "restarting the job from %s (restart %" PRIu64 " of %" PRIu64 ")",
           settings->job.resume ? "its newest checkpoint, if it has one" : settings->job.restore,
           ++l->children.start.restarts, settings->launcher.restarts);
    return true;
}

static int run_job(leader *l)
{
    gw_settings *settings = &l->arguments->settings;
    gw_job_outcome outcome = {0};
    gw_newest_checkpoint at_first;
    gw_error err;
    bool first = !gw_requeue_recall(settings, &at_first);
    if (!first && gw_requeue_follow(settings, &at_first))
        gw_log(&l->arguments->log, GW_LOG_INFO, "Slurm requeued this job, so it resumes from %s",
               settings->job.checkpoint_dir);
    do {
        if (attempt(l, first, &at_first, &outcome, &err))
            return gw_failure(l->arguments, &err);
        first = false;
    } while (prepare_restart(l, &at_first, &outcome));
    if (!outcome.failure.status)
        return l->children.failed ? GW_EXIT_FAILED : GW_EXIT_OK;
    outcome.failure.status = GW_ERR_JOB; /* repeated, below all that the children printed */
    return gw_failure(l->arguments, &outcome.failure);
}

/* ---- The end ---- */

static void while_dismissing(gw_task *task)
{
    leader *l = GW_OWNER(task, leader, ticker);
    l->process.loop.stopping = !gw_agent_links_list(&l->links, GW_AGENT_PRESENT).count ||
                               l->process.loop.now >= l->deadline;
}

/*
 * Tells every agent to exit, and waits until they have. None exits sooner, or srun or mpirun would
 * kill the other tasks before they had printed the cause.
 */
static void dismiss(leader *l, int exit_status)
{
    for (uint32_t task = 1; task < l->links.count; task++)
        gw_agent_links_send(
            &l->links, task,
            &(gw_launch_msg){.verb = GW_LAUNCH_EXIT, .number = (uint64_t)exit_status});
    l->deadline = l->process.loop.now +
                  (l->stop.signals ? GW_KILL_GRACE / 2 : l->arguments->settings.job.dead_after);
    if (l->links.count > 1)
        run_loop(l, while_dismissing);
    if (l->links.count && !gw_agent_links_list(&l->links, GW_AGENT_AWAITED).count)
        gw_task_leave(l->links.self);
}

int gw_run_as_leader(gw_arguments *arguments, const gw_task_identity *self)
{
    static leader l = {.rendezvous = {.addresses.fd = -1, .token.fd = -1}};
    gw_error err;
    if (gw_process_init(&l.process, on_signal, &err))
        return gw_failure(arguments, &err);
    l.arguments = arguments;
    l.links = (gw_agent_links){
        .loop = &l.process.loop, .self = self, .received = on_agent_message, .lost = on_agent_lost};
    l.children = (gw_children){.process = &l.process,
                               .arguments = arguments,
                               .links = &l.links,
                               .stop = &l.stop,
                               .spawner = {.process = &l.process, .arguments = arguments},
                               .start = {.verb = GW_LAUNCH_START, .pid = self->identity.pid}};
    gw_loop_every_tick(&l.process.loop, &l.ticker);
    int exit_status = prepare(&l, &err) ? gw_failure(arguments, &err) : run_job(&l);
    gw_rendezvous_withdraw(&l.rendezvous);
    dismiss(&l, exit_status);
    gw_agent_links_close(&l.links);
    gw_process_destroy(&l.process);
    gw_children_free(&l.children);
    return exit_status;
}
