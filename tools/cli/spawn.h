/* Starting the processes of `gradwire run`, each in a session of its own and with the job's
 * variables. */
#ifndef GW_TOOLS_SPAWN_H
#define GW_TOOLS_SPAWN_H

#include "common/net.h"
#include "common/settings.h"
#include "tools/cli/process.h"

typedef struct gw_spawner {
    const gw_process *process;
    const gw_settings *settings;
    const gw_logger *log;
    char **command;
    char coordinator[GW_ADDRESS_BYTES];
    char server_listen[GW_ADDRESS_BYTES];
    uint16_t master_port; /* for torch.distributed */
    uint64_t restarts;    /* so far */
} gw_spawner;

/* Points the children at a coordinator that listens at `door`. */
void gw_spawner_aim(gw_spawner *spawner, const gw_endpoint *door, const char *address);

/* These return the child's id, which is also its group's, or -1 with errno. */
pid_t gw_spawn_server(const gw_spawner *spawner);
pid_t gw_spawn_trainer(const gw_spawner *spawner, uint32_t rank);

#endif
