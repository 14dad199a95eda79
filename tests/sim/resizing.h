#ifndef GW_SIM_RESIZING_H
#define GW_SIM_RESIZING_H

#include "common/wire.h"

void sim_resizing_reset(void);

/* May have a server added or drained, about when this message arrives. */
void sim_resizing_consider(const gw_msg *msg);

/* Whether what has befallen the servers excuses a job that failed for this cause. */
bool sim_servers_may_be_lost(const char *cause);

#endif
