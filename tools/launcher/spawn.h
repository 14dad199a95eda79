/* Starting the processes of `gradwire run`, each in a session of its own and with the job's
 * variables. */
#ifndef GW_TOOLS_LAUNCHER_SPAWN_H
#define GW_TOOLS_LAUNCHER_SPAWN_H

#include "common/config/arguments.h"
#include "common/os/process.h"
#include "tools/launcher/message.h"

#define GW_KILL_GRACE GW_SECOND /* between SIGTERM or SIGINT and SIGKILL */

enum { GW_CANNOT_RUN = 127 }; /* the exit status of a child that never started */

typedef struct gw_spawner {
    const gw_process *process;
    const gw_arguments *arguments;
    gw_address coordinator, server_listen; /* their hosts; orders have the coordinator's port */
} gw_spawner;

/* An empty `server_host` has servers listen beyond loopback if the coordinator does. */
void gw_spawner_aim(gw_spawner *spawner, const char *coordinator_host, const char *server_host);

/* Carries out GW_ORDER_START. The child's id is also its group's. */
gw_status gw_spawn(const gw_spawner *spawner, const gw_order *order, pid_t *pid, gw_error *err);

/* Signals a child and what it started, and wakes them. */
void gw_spawned_signal(pid_t pid, int number);

/* Kills what a child started, such as data loaders, unless it ended well and of its own accord. */
void gw_spawned_ended(pid_t pid, int status, bool signalled);

#endif
