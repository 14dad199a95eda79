/* The course of `gradwire run`: gathering the tasks, the attempts, and the end. */
#include "tools/launcher/leader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/os/fds.h"
#include "tools/launcher/requeue.h"

enum { TOKEN_BYTES = 32, RUN_ID_BYTES = 8, TORCHRUNS_PORT = 29500 };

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

static bool launched(const gw_leader *l)
{
    return l->links.seat->tasks != 0;
}

static void run_loop(gw_leader *l, void (*on_tick)(gw_task *))
{
    l->ticker.run = on_tick;
    l->process.loop.stopping = false;
    gw_loop_run(&l->process.loop);
}

/* ---- Events ---- */

/* mpirun answers a task's death with a signal to the others, long before dead_after. */
static gw_words describe_stop(const gw_agent_links *links, int number)
{
    gw_words cause = {""};
    gw_append(cause.text, sizeof cause.text, "gradwire run was stopped by %s",
              gw_signal_name(number));
    for (uint32_t task = 1; task < links->count; task++) {
        const gw_hand *hand = &links->hands[task];
        if (hand->state != GW_HAND_PRESENT || hand->channel.conn)
            continue;
        gw_append(cause.text, sizeof cause.text,
                  ", after its task %u (host %s, pid %u) had died or been cut off", task,
                  hand->identity.host, hand->identity.pid);
        break;
    }
    return cause;
}

/* Every task passes on the signal that its launcher sent to all, and that is one request. */
static void stop(gw_leader *l, int number)
{
    gw_coordinator *coordinator = gw_leader_coordinator(l);
    gw_words cause = describe_stop(&l->links, number);
    if (!coordinator) {
        gw_error_set(&l->no_start, GW_ERR_JOB, "%s", cause.text);
        return;
    }
    if (l->signals && l->process.loop.now - l->signalled_at < GW_SIGNAL_ECHO)
        return;
    l->signalled_at = l->process.loop.now;
    l->first_signal = l->signals++ ? l->first_signal : number;
    l->ctrl_c |= number == SIGINT;
    /* Schedulers repeat their signals, so only Ctrl-C gives up the grace period or the save. */
    l->hurried |= number == SIGINT && l->signals > 1;
    gw_coordinator_let_trainers_finish(coordinator, true);
    gw_coordinator_signal(coordinator, number == SIGINT ? l->signals : GW_MIN(l->signals, 2U),
                          cause.text);
}

static void on_signal(gw_process *process, int number)
{
    gw_leader *l = GW_OWNER(process, gw_leader, process);
    if (number != SIGCHLD)
        stop(l, number);
    if (gw_leader_coordinator(l)) {
        gw_children_reap(l);
        gw_children_review(l);
    }
}

static void on_told(gw_agent_links *links, uint32_t task, const gw_order *order)
{
    gw_leader *l = GW_OWNER(links, gw_leader, links);
    if (order->verb == GW_ORDER_STOP) {
        gw_agent_links_tell(links, task, &(gw_order){.verb = GW_ORDER_STOP});
        stop(l, (int)order->number);
    } else if (order->verb == GW_ORDER_ENDED && gw_leader_coordinator(l)) {
        gw_children_ended(l, task, order);
    }
}

static void on_lost(gw_agent_links *links, uint32_t task)
{
    gw_leader *l = GW_OWNER(links, gw_leader, links);
    l->task_lost = true;
    if (gw_leader_coordinator(l))
        gw_children_lose_task(l, task);
    else if (!l->no_start.status)
        gw_error_set(&l->no_start, GW_ERR_JOB,
                     "task %u (host %s) ended or was cut off before the job had started", task,
                     links->hands[task].identity.host);
}

/* ---- Gathering ---- */

static void while_gathering(gw_task *task)
{
    gw_leader *l = GW_OWNER(task, gw_leader, ticker);
    gw_ranks awaited = gw_agent_links_list(&l->links, GW_HAND_AWAITED);
    if (awaited.count && l->process.loop.now >= l->deadline)
        gw_error_set(&l->no_start, GW_ERR_TIMEOUT,
                     "the launcher's %s did not join within join_timeout=%gs; every task must run "
                     "the same `gradwire run`, see %s and reach this host",
                     gw_ranks_text(&awaited).text, gw_seconds(l->arguments->settings.join_timeout),
                     l->rendezvous.addresses.path);
    l->process.loop.stopping = !awaited.count || l->no_start.status;
}

/* A token that the user gave is never written down. */
static gw_status gather(gw_leader *l, bool own_token, gw_error *err)
{
    const gw_settings *settings = &l->arguments->settings;
    char addresses[GW_SETTING_TEXT] = "";
    if (l->links.count > 1)
        gw_agent_links_addresses(&l->links, addresses);
    if (gw_rendezvous_init(&l->rendezvous, settings->rendezvous, l->links.seat->run, err) ||
        gw_rendezvous_publish(&l->rendezvous, addresses, own_token ? settings->token : NULL, err))
        return err->status;
    l->deadline = l->process.loop.now + settings->join_timeout;
    run_loop(l, while_gathering);
    *err = l->no_start;
    return err->status;
}

/* For trainers that are started by hand. */
static gw_status leave_token(gw_leader *l, gw_error *err)
{
    const gw_settings *settings = &l->arguments->settings;
    char name[GW_SETTING_TEXT];
    if (make_random(name, RUN_ID_BYTES, err) ||
        gw_rendezvous_init(&l->rendezvous, settings->rendezvous, name, err))
        return err->status;
    return gw_rendezvous_publish(&l->rendezvous, "", settings->token, err);
}

static gw_status prepare(gw_leader *l, gw_error *err)
{
    gw_settings *settings = &l->arguments->settings;
    bool own_token = !*settings->token;
    if (own_token && *settings->site_list)
        return gw_fail(err, GW_ERR_INVALID,
                       "--site-list needs the job's token: set GW_TOKEN or --token-file");
    if ((own_token && make_random(settings->token, TOKEN_BYTES, err)) ||
        gw_agent_links_open(&l->links, settings, err) ||
        (launched(l) && gather(l, own_token, err)) ||
        (!launched(l) && own_token && settings->max_trainers && leave_token(l, err)) ||
        gw_assignment_make(&l->assignment, &l->links, settings, err))
        return err->status;
    l->children = calloc(l->assignment.count, sizeof *l->children);
    return l->children ? GW_OK : gw_fail(err, GW_ERR_LIMIT, "out of memory");
}

/* ---- Attempts ---- */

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
static gw_status start_coordinator(gw_leader *l, gw_error *err)
{
    gw_settings *settings = &l->arguments->settings;
    gw_time time_to_prepare = GW_MAX(settings->join_timeout, settings->step_timeout);
    if (!gw_settings_given(settings, "rejoin_wait"))
        settings->rejoin_wait = gw_leader_may_restart(l) ? time_to_prepare : 0;
    if (!*settings->listen) {
        gw_address address = l->links.count > 1 ? (gw_address){"", 0} : gw_loopback_address(0);
        gw_address_format(&address, settings->listen);
    }
    if (launched(l) && make_random(settings->run_id, RUN_ID_BYTES, err))
        return err->status;
    return gw_standalone_start(&l->standalone, &l->process.loop, settings, "gradwire run", err);
}

static void aim_children(gw_leader *l)
{
    const gw_settings *settings = &l->arguments->settings;
    const gw_listener *listener = &l->standalone.listener;
    bool everywhere = gw_endpoint_is_any(&listener->at) || *settings->interface;
    char text[GW_ADDRESS_BYTES];
    gw_address local;
    gw_error ignored;
    gw_listener_local_address(listener, text);
    gw_address_parse(text, &local, &ignored);
    gw_spawner_aim(&l->spawner, local.host, everywhere ? "" : local.host);
    l->start.port = local.port;
    l->start.master_port = free_port();
    snprintf(l->start.master, sizeof l->start.master, "%s",
             *l->links.reached_at ? l->links.reached_at : "127.0.0.1");
    memcpy(l->start.run_id, settings->run_id, sizeof l->start.run_id);
}

/* Adds nothing if the value is empty. */
static void add_flag(char line[GW_ERROR_BYTES], const char *flag, const char *value)
{
    if (!*value)
        return;
    gw_append(line, GW_ERROR_BYTES, " %s", flag);
    gw_append_shell_word(line, GW_ERROR_BYTES, value);
}

static const char *file_with_token(const gw_leader *l)
{
    const char *variable = getenv("GW_TOKEN");
    if (l->rendezvous.token.fd >= 0)
        return l->rendezvous.token.path;
    const char *token = l->arguments->settings.token;
    bool variable_won = variable && gw_trim(&variable) == strlen(token) &&
                        strncmp(variable, token, strlen(token)) == 0;
    return variable_won ? "" : l->arguments->settings.token_file;
}

static void format_own_address(const gw_leader *l, char text[GW_ADDRESS_BYTES])
{
    gw_address address = {.port = (uint16_t)l->start.port};
    bool one_address = !gw_endpoint_is_any(&l->standalone.listener.at);
    snprintf(address.host, sizeof address.host, "%s",
             one_address            ? l->spawner.coordinator.host
             : *l->links.reached_at ? l->links.reached_at
                                    : l->links.seat->identity.host);
    gw_address_format(&address, text);
}

static void say_how_to_look(const gw_leader *l)
{
    const gw_settings *settings = &l->arguments->settings;
    char text[GW_ADDRESS_BYTES], flags[GW_ERROR_BYTES] = "";
    format_own_address(l, text);
    add_flag(flags, "--coordinator ", text);
    add_flag(flags, "--token-file ", file_with_token(l));
    add_flag(flags, "--tls-cert ", settings->tls_cert);
    add_flag(flags, "--tls-key ", settings->tls_key);
    add_flag(flags, "--tls-ca ", settings->tls_ca);
    gw_log(&l->arguments->log, GW_LOG_INFO, "to see this job: gradwire status%s%s", flags,
           settings->tls && !*settings->tls_cert ? " --tls" : "");
}

static void say_how_to_join(const gw_leader *l)
{
    const gw_settings *settings = &l->arguments->settings;
    char text[GW_ADDRESS_BYTES], variables[GW_ERROR_BYTES] = "";
    format_own_address(l, text);
    add_flag(variables, "GW_COORDINATOR=", text);
    add_flag(variables, "GW_TOKEN_FILE=", file_with_token(l));
    add_flag(variables, "GW_TLS=", settings->tls && !*settings->tls_cert ? "true" : "");
    add_flag(variables, "GW_TLS_CERT=", settings->tls_cert);
    add_flag(variables, "GW_TLS_KEY=", settings->tls_key);
    add_flag(variables, "GW_TLS_CA=", settings->tls_ca);
    gw_log(&l->arguments->log, GW_LOG_INFO, "to add a trainer%s:%s COMMAND...",
           *file_with_token(l) ? "" : ", with this job's GW_TOKEN", variables);
}

static void while_running(gw_task *task)
{
    gw_children_review(GW_OWNER(task, gw_leader, ticker));
}

/* The job's `first` attempt fills in `at_first`, once it has checkpoint_dir to itself. */
static gw_status attempt(gw_leader *l, bool first, gw_newest *at_first, gw_job_outcome *outcome,
                         gw_error *err)
{
    if (start_coordinator(l, err))
        return err->status;
    if (first) {
        *at_first = gw_requeue_newest(&l->arguments->settings);
        gw_requeue_note(&l->arguments->settings, &l->arguments->log, at_first);
    }
    aim_children(l);
    if (launched(l) || l->arguments->settings.max_trainers)
        say_how_to_look(l);
    if (l->arguments->settings.max_trainers)
        say_how_to_join(l);
    gw_children_start(l);
    run_loop(l, while_running);
    gw_standalone_stop(&l->standalone, outcome);
    return GW_OK;
}

static bool prepare_restart(gw_leader *l, const gw_newest *at_first, const gw_job_outcome *outcome)
{
    gw_settings *settings = &l->arguments->settings;
    if (!(outcome->server_lost || outcome->stopped_cleanly) || !gw_leader_may_restart(l))
        return false;
    if (!*settings->checkpoint_dir) {
        gw_log(&l->arguments->log, GW_LOG_WARNING,
               "not restarting: after a dead server that needs --checkpoint-dir");
        return false;
    }
    gw_requeue_follow(settings, at_first);
    gw_log(&l->arguments->log, GW_LOG_WARNING,
           "restarting the job from %s (restart %" PRIu64 " of %" PRIu64 ")",
           settings->resume ? "its newest checkpoint, if it has one" : settings->restore,
           ++l->start.restarts, settings->restarts);
    return true;
}

static int run_job(gw_leader *l)
{
    gw_settings *settings = &l->arguments->settings;
    gw_job_outcome outcome = {0};
    gw_newest at_first;
    gw_error err;
    bool first = !gw_requeue_recall(settings, &at_first);
    if (!first && gw_requeue_follow(settings, &at_first))
        gw_log(&l->arguments->log, GW_LOG_INFO, "Slurm requeued this job, so it resumes from %s",
               settings->checkpoint_dir);
    do {
        if (attempt(l, first, &at_first, &outcome, &err))
            return gw_failure(l->arguments, &err);
        first = false;
    } while (prepare_restart(l, &at_first, &outcome));
    if (!outcome.failure.status)
        return l->child_failed ? GW_EXIT_FAILED : GW_EXIT_OK;
    outcome.failure.status = GW_ERR_JOB; /* said once more, below whatever the children printed */
    return gw_failure(l->arguments, &outcome.failure);
}

/* ---- The end ---- */

static void while_dismissing(gw_task *task)
{
    gw_leader *l = GW_OWNER(task, gw_leader, ticker);
    l->process.loop.stopping = !gw_agent_links_list(&l->links, GW_HAND_PRESENT).count ||
                               l->process.loop.now >= l->deadline;
}

/* No task exits before this, or its launcher would kill the others before they had said why. */
static void dismiss(gw_leader *l, int exit_status)
{
    for (uint32_t task = 1; task < l->links.count; task++)
        gw_agent_links_tell(&l->links, task,
                            &(gw_order){.verb = GW_ORDER_EXIT, .number = (uint64_t)exit_status});
    l->deadline =
        l->process.loop.now + (l->signals ? GW_KILL_GRACE / 2 : l->arguments->settings.dead_after);
    if (l->links.count > 1)
        run_loop(l, while_dismissing);
    if (l->links.count && !gw_agent_links_list(&l->links, GW_HAND_AWAITED).count)
        gw_seat_leave(l->links.seat);
}

int gw_run_as_leader(gw_arguments *arguments, const gw_seat *seat)
{
    static gw_leader l = {.rendezvous = {.addresses.fd = -1, .token.fd = -1}};
    gw_error err;
    if (gw_process_init(&l.process, on_signal, &err))
        return gw_failure(arguments, &err);
    l.arguments = arguments;
    l.links =
        (gw_agent_links){.loop = &l.process.loop, .seat = seat, .told = on_told, .lost = on_lost};
    l.spawner = (gw_spawner){.process = &l.process, .arguments = arguments};
    l.start = (gw_order){.verb = GW_ORDER_START, .pid = seat->identity.pid};
    gw_loop_every_tick(&l.process.loop, &l.ticker);
    int exit_status = prepare(&l, &err) ? gw_failure(arguments, &err) : run_job(&l);
    gw_rendezvous_withdraw(&l.rendezvous);
    dismiss(&l, exit_status);
    gw_agent_links_close(&l.links);
    gw_process_destroy(&l.process);
    gw_assignment_free(&l.assignment);
    free(l.children);
    return exit_status;
}
