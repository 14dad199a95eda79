/*
 * Starts a trainer or a server for `gradwire run`, in a session of its own and with the job's
 * variables in its environment.
 */
#ifndef GW_TOOLS_LAUNCHER_SPAWN_H
#define GW_TOOLS_LAUNCHER_SPAWN_H

#include "common/config/arguments.h"
#include "common/os/child.h"
#include "common/os/process.h"
#include "tools/launcher/message.h"

#define GW_KILL_GRACE GW_SECOND /* between SIGTERM or SIGINT and SIGKILL */

typedef struct gw_spawner {
    const gw_process *process;
    const gw_arguments *arguments;
    gw_address coordinator, server_listen; /* hosts only; the port comes in GW_LAUNCH_START */
} gw_spawner;

/*
 * Sets where children find the coordinator, and where servers listen. With an empty `server_host`,
 * servers listen beyond loopback if the coordinator does.
 */
void gw_spawner_set_hosts(gw_spawner *spawner, const char *coordinator_host,
                          const char *server_host);

/* Carries out a GW_LAUNCH_START. The child's pid is also the id of its process group. */
gw_status gw_spawn(const gw_spawner *spawner, const gw_launch_msg *message, pid_t *pid,
                   gw_error *err);

#endif
