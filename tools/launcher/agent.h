/*
 * An agent: `gradwire run` in any task of srun or mpirun but task 0. It connects to the leader
 * (leader.h), starts and signals the processes that the leader names, and reports when they end.
 */
#ifndef GW_TOOLS_LAUNCHER_AGENT_H
#define GW_TOOLS_LAUNCHER_AGENT_H

#include "common/config/arguments.h"
#include "tools/launcher/task.h"

/* Returns the exit status of the whole job, which the leader sends. */
int gw_run_as_agent(gw_arguments *arguments, const gw_task_identity *self);

#endif
