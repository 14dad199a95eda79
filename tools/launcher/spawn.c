#include "tools/launcher/spawn.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

void gw_spawner_aim(gw_spawner *spawner, const char *coordinator_host, const char *server_host)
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
    setenv("GW_TOKEN", settings->token, 1);
    /* These are the coordinator's, and a child may start one of its own. */
    unsetenv("GW_LISTEN");
    unsetenv("GW_RESTORE");
    unsetenv("GW_RESUME");
}

static void export_job(const gw_order *order, const char *coordinator)
{
    bool opens_its_node = order->child >= order->trainers && !order->local_rank;
    setenv("GW_COORDINATOR", coordinator, 1);
    export_number("GW_TRAINERS", order->trainers);
    export_number("GW_SERVERS", order->servers);
    if (*order->run_id)
        setenv("GW_RUN_ID", order->run_id, 1);
    if (!order->node_rank || !opens_its_node) /* on the first node, the coordinator has the port */
        unsetenv("GW_METRICS");
}

static void export_torchruns(const gw_settings *settings, const gw_order *order)
{
    export_number("RANK", order->child);
    export_number("ROLE_RANK", order->child);
    export_number("WORLD_SIZE", order->trainers);
    export_number("ROLE_WORLD_SIZE", order->trainers);
    export_number("LOCAL_RANK", order->local_rank);
    export_number("LOCAL_WORLD_SIZE", order->local_size);
    export_number("GROUP_RANK", order->node_rank);
    export_number("GROUP_WORLD_SIZE", order->nodes);
    setenv("MASTER_ADDR", order->master, 1);
    export_number("MASTER_PORT", order->master_port);
    export_number("TORCHELASTIC_RUN_ID", order->pid);
    export_number("TORCHELASTIC_RESTART_COUNT", order->restarts);
    export_number("TORCHELASTIC_MAX_RESTARTS", settings->restarts);
}

static _Noreturn void execute(const gw_spawner *spawner, char **command)
{
    execvp(command[0], command);
    gw_log(&spawner->arguments->log, GW_LOG_ERROR, "cannot run '%s': %s", command[0],
           gw_errno_text(errno));
    gw_log_flush(GW_KILL_GRACE);
    _exit(GW_CANNOT_RUN);
}

static _Noreturn void become_server(const gw_spawner *spawner, const gw_order *order,
                                    char *coordinator)
{
    char self[PATH_MAX] = "", listen[GW_ADDRESS_BYTES];
    cpu_set_t cpus;
    gw_order_get_cpus(order, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus); /* the kernel keeps it within the cpuset */
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 || access(self, X_OK))
        snprintf(self, sizeof self, "/proc/self/exe"); /* the file has been replaced since */
    gw_address_format(&spawner->server_listen, listen);
    execute(spawner, (char *[]){self, "server", "--coordinator", coordinator,
                                *spawner->server_listen.host ? "--listen" : NULL, listen, NULL});
}

/*
 * Slurm's warning goes to every process. A trainer that lives on lets the save fall between steps.
 */
static _Noreturn void become_trainer(const gw_spawner *spawner, const gw_order *order)
{
    const gw_settings *settings = &spawner->arguments->settings;
    if (*settings->checkpoint_dir)
        signal(SIGUSR1, SIG_IGN);
    export_number("GW_RANK", order->child);
    export_torchruns(settings, order);
    execute(spawner, spawner->arguments->operands);
}

/* A session keeps Ctrl-C for the launcher, and lets it signal a child's descendants too. */
static _Noreturn void become_child(const gw_spawner *spawner, const gw_order *order, pid_t parent)
{
    gw_address address = spawner->coordinator;
    char coordinator[GW_ADDRESS_BYTES];
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    gw_process_restore(spawner->process);
    address.port = (uint16_t)order->port;
    gw_address_format(&address, coordinator);
    export_settings(&spawner->arguments->settings);
    export_job(order, coordinator);
    if (order->child < order->trainers)
        become_trainer(spawner, order);
    become_server(spawner, order, coordinator);
}

/* ---- In the parent ---- */

gw_status gw_spawn(const gw_spawner *spawner, const gw_order *order, pid_t *pid, gw_error *err)
{
    const gw_logger *log = &spawner->arguments->log;
    pid_t parent = getpid();
    if ((*pid = fork()) < 0)
        return gw_fail(err, GW_ERR_SYSTEM, "cannot start a process: %s", gw_errno_text(errno));
    if (!*pid)
        become_child(spawner, order, parent);
    if (order->child < order->trainers)
        gw_log(log, GW_LOG_INFO, "started rank %" PRIu64 ", pid %d", order->child, *pid);
    else
        gw_log(log, GW_LOG_INFO, "started a server, pid %d", *pid);
    return GW_OK;
}

/* The group does not exist until the child has made it. */
void gw_spawned_signal(pid_t pid, int number)
{
    pid_t target = kill(-pid, 0) ? pid : -pid;
    kill(target, number);
    kill(target, SIGCONT);
}

void gw_spawned_ended(pid_t pid, int status, bool signalled)
{
    if (status || signalled)
        kill(-pid, SIGKILL);
}
