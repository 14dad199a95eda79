#include "tools/launcher/spawn.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void gw_spawner_set_hosts(gw_spawner *spawner, const char *coordinator_host,
                          const char *server_host)
{
    snprintf(spawner->coordinator.host, GW_HOST_BYTES, "%s", coordinator_host);
    snprintf(spawner->server_listen.host, GW_HOST_BYTES, "%s", server_host);
}

/* ---- In the child ---- */

static void export_number(const char *variable, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    setenv(variable, text, 1);
}

static void export_settings(const gw_settings *settings)
{
    const gw_schema *table = &gw_settings_table;
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        char variable[64], value[GW_SETTING_TEXT];
        gw_setting_variable(row, variable);
        gw_setting_format(row, settings, value);
        if (settings->given & gw_schema_bit(table, row))
            setenv(variable, value, 1);
    }
    setenv("GW_TOKEN", settings->net.token, 1);
    /* These are the coordinator's, and a child may start one of its own. */
    unsetenv("GW_LISTEN");
    unsetenv("GW_RESTORE");
    unsetenv("GW_RESUME");
}

static void export_job(const gw_launch_msg *message, const char *coordinator)
{
    bool first_server_on_node = message->child >= message->trainers && !message->local_rank;
    setenv("GW_COORDINATOR", coordinator, 1);
    export_number("GW_TRAINERS", message->trainers);
    export_number("GW_SERVERS", message->servers);
    if (*message->run_id)
        setenv("GW_RUN_ID", message->run_id, 1);
    /* one process on a node has the port; on node 0, the coordinator */
    if (!message->node_rank || !first_server_on_node)
        unsetenv("GW_METRICS");
}

static void export_torchrun_variables(const gw_settings *settings, const gw_launch_msg *message)
{
    export_number("RANK", message->child);
    export_number("ROLE_RANK", message->child);
    export_number("WORLD_SIZE", message->trainers);
    export_number("ROLE_WORLD_SIZE", message->trainers);
    export_number("LOCAL_RANK", message->local_rank);
    export_number("LOCAL_WORLD_SIZE", message->local_size);
    export_number("GROUP_RANK", message->node_rank);
    export_number("GROUP_WORLD_SIZE", message->nodes);
    setenv("MASTER_ADDR", message->master, 1);
    export_number("MASTER_PORT", message->master_port);
    export_number("TORCHELASTIC_RUN_ID", message->pid);
    export_number("TORCHELASTIC_RESTART_COUNT", message->restarts);
    export_number("TORCHELASTIC_MAX_RESTARTS", settings->launcher.restarts);
}

/* What prepare_child() is given. */
typedef struct launch {
    const gw_spawner *spawner;
    const gw_launch_msg *message;
    char coordinator[GW_ADDRESS_BYTES];
} launch;

/*
 * Slurm sends its warning, SIGUSR1, to every process. A trainer that ignores it trains on, so that
 * the last checkpoint can fall between two steps.
 */
static void prepare_trainer(const gw_settings *settings, const gw_launch_msg *message)
{
    if (*settings->job.checkpoint_dir)
        signal(SIGUSR1, SIG_IGN);
    export_number("GW_RANK", message->child);
    export_torchrun_variables(settings, message);
}

static void prepare_server(const gw_launch_msg *message)
{
    cpu_set_t cpus;
    gw_launch_msg_get_cpus(message, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus); /* the kernel keeps it within the cpuset */
}

static void prepare_child(const void *context)
{
    const launch *l = context;
    const gw_settings *settings = &l->spawner->arguments->settings;
    gw_process_restore(l->spawner->process);
    export_settings(settings);
    export_job(l->message, l->coordinator);
    if (l->message->child < l->message->trainers)
        prepare_trainer(settings, l->message);
    else
        prepare_server(l->message);
}

/* ---- In the parent ---- */

static gw_status start(const launch *l, const char *const *argv, pid_t *pid, gw_error *err)
{
    const gw_child_spec spec = {.argv = argv,
                                .log = &l->spawner->arguments->log,
                                .death_signal = SIGKILL,
                                .own_session = true,
                                .prepare = prepare_child,
                                .context = l};
    return gw_child_start(&spec, pid, NULL, err);
}

static gw_status start_server(const launch *l, pid_t *pid, gw_error *err)
{
    const gw_address *at = &l->spawner->server_listen;
    char self[PATH_MAX] = "", listen[GW_ADDRESS_BYTES];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 || access(self, X_OK))
        snprintf(self, sizeof self, "/proc/self/exe"); /* this program's file has been replaced */
    gw_address_format(at, listen);
    const char *argv[] = {
        self,   "server", "--coordinator", l->coordinator, *at->host ? "--listen" : NULL,
        listen, NULL};
    return start(l, argv, pid, err);
}

gw_status gw_spawn(const gw_spawner *spawner, const gw_launch_msg *message, pid_t *pid,
                   gw_error *err)
{
    const gw_arguments *arguments = spawner->arguments;
    bool trainer = message->child < message->trainers;
    launch l = {.spawner = spawner, .message = message};
    gw_address coordinator = spawner->coordinator;
    coordinator.port = (uint16_t)message->port;
    gw_address_format(&coordinator, l.coordinator);
    if (trainer ? start(&l, (const char *const *)arguments->operands, pid, err)
                : start_server(&l, pid, err))
        return err->status;
    if (trainer)
        gw_log(&arguments->log, GW_LOG_INFO, "started rank %" PRIu64 ", pid %d", message->child,
               *pid);
    else
        gw_log(&arguments->log, GW_LOG_INFO, "started a server, pid %d", *pid);
    return GW_OK;
}
