/* A server process: a real session and real engines, joined by mailboxes as threads would be. */
#ifndef GW_TESTS_SIM_SERVER_H
#define GW_TESTS_SIM_SERVER_H

#include "server/engine/engine.h"
#include "tests/sim/world.h"

void sim_server_start(uint32_t index);

/* As SIGTERM does. */
void sim_server_stop(sim_process *process);

/* Whether the trainer knows of an epoch that some engine of the server does not. */
bool sim_server_is_behind(const sim_process *process, const sim_process *trainer);

/* Whether the update is to a backup copy of a chunk. */
bool sim_update_is_a_followers(const gw_update *update);

/* Confirms in the ledger the versions that owners hold, which they may have made as followers. */
void sim_servers_publish(void);

#endif
