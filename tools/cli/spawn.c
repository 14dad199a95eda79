#include "tools/cli/spawn.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "common/fds.h"

static uint16_t free_port(const char *host)
{
    gw_address address = {"", 0};
    gw_error ignored;
    int fd;
    snprintf(address.host, sizeof address.host, "%s", host);
    if (gw_socket_listen(&address, &fd, &ignored))
        return 29500; /* torchrun's own default */
    gw_endpoint at = gw_socket_local(fd);
    gw_fd_close(fd);
    return gw_endpoint_address(&at).port;
}

void gw_spawner_aim(gw_spawner *spawner, const gw_endpoint *door, const char *address)
{
    gw_address listen = gw_endpoint_address(door);
    listen.port = 0;
    if (gw_endpoint_is_any(door) || *spawner->settings->interface)
        *listen.host = '\0';
    gw_address_format(&listen, spawner->server_listen);
    snprintf(spawner->coordinator, sizeof spawner->coordinator, "%s", address);
    spawner->master_port = free_port("127.0.0.1");
}

static void export_number(const char *variable, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    setenv(variable, text, 1);
}

static void export_settings(const gw_spawner *spawner)
{
    const gw_table *table = &gw_settings_table;
    for (const gw_setting *row = table->rows; row < table->rows + table->count; row++) {
        char variable[64], value[GW_SETTING_TEXT];
        gw_setting_variable(row, variable);
        gw_setting_format(row, spawner->settings, value);
        if (spawner->settings->given & gw_table_bit(table, row))
            setenv(variable, value, 1);
    }
    setenv("GW_COORDINATOR", spawner->coordinator, 1);
    setenv("GW_TOKEN", spawner->settings->token, 1);
    unsetenv("GW_METRICS");
    unsetenv("GW_LISTEN");
    unsetenv(
        "GW_RESTORE"); /* these two are the coordinator's, and a child may start one of its own */
}

/* A session keeps Ctrl-C for the launcher, and lets it signal a child's descendants too. */
static pid_t fork_child(const gw_spawner *spawner)
{
    pid_t parent = getpid(), pid = fork();
    if (pid)
        return pid;
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    gw_process_restore(spawner->process);
    export_settings(spawner);
    return 0;
}

static _Noreturn void execute(const gw_spawner *spawner, char **command)
{
    execvp(command[0], command);
    gw_log(spawner->log, GW_LOG_ERROR, "cannot run '%s': %s", command[0], gw_errno_text(errno));
    _exit(127);
}

pid_t gw_spawn_server(const gw_spawner *spawner)
{
    pid_t pid = fork_child(spawner);
    if (pid)
        return pid;
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 || access(self, X_OK))
        snprintf(self, sizeof self, "/proc/self/exe"); /* the file has been replaced since */
    execute(spawner, (char *[]){self, "server", "--coordinator", (char *)spawner->coordinator,
                                "--listen", (char *)spawner->server_listen, NULL});
}

pid_t gw_spawn_trainer(const gw_spawner *spawner, uint32_t rank)
{
    static const char *const ranks[] = {"GW_RANK", "RANK", "LOCAL_RANK", "ROLE_RANK"};
    static const char *const sizes[] = {"GW_TRAINERS", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
                                        "ROLE_WORLD_SIZE"};
    pid_t pid = fork_child(spawner);
    if (pid)
        return pid;
    for (size_t i = 0; i < GW_LENGTH(ranks); i++) {
        export_number(ranks[i], rank);
        export_number(sizes[i], spawner->settings->trainers);
    }
    export_number("GROUP_RANK", 0);
    export_number("GROUP_WORLD_SIZE", 1);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    export_number("MASTER_PORT", spawner->master_port);
    export_number("TORCHELASTIC_RUN_ID", (uint64_t)getppid());
    export_number("TORCHELASTIC_RESTART_COUNT", spawner->restarts);
    export_number("TORCHELASTIC_MAX_RESTARTS", spawner->settings->restarts);
    execute(spawner, spawner->command);
}
