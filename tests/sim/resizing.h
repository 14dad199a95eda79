/* An operator who adds servers and drains them, and which losses of servers a job must survive. */
#ifndef GW_SIM_RESIZING_H
#define GW_SIM_RESIZING_H

#include "tests/sim/world.h"

void sim_resizing_reset(void);

/* May have a server added or drained, about when this message arrives. */
void sim_resizing_consider(const gw_msg *msg);

bool sim_server_was_drained(const sim_process *server);

/* Whether what has befallen the servers excuses a job that failed for the loss of one. */
bool sim_servers_may_be_lost(void);

#endif
