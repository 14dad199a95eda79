/* `gradwire run` in any task but the first: starts and watches the processes that it is told to. */
#ifndef GW_TOOLS_LAUNCHER_AGENT_H
#define GW_TOOLS_LAUNCHER_AGENT_H

#include "common/config/arguments.h"
#include "tools/launcher/task.h"

/* Returns the exit status, which is the whole job's. */
int gw_run_as_follower(gw_arguments *arguments, const gw_seat *seat);

#endif
