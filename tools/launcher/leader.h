/*
 * The leader: `gradwire run` alone on a host, or as task 0 of srun or mpirun. It waits for the
 * other tasks (agent.h), hosts the coordinator, and runs the job once, or again after a failure if
 * `restarts` allows. Each such run is an attempt.
 */
#ifndef GW_TOOLS_LAUNCHER_LEADER_H
#define GW_TOOLS_LAUNCHER_LEADER_H

#include "common/config/arguments.h"
#include "tools/launcher/task.h"

/* Returns the exit status of the job. */
int gw_run_as_leader(gw_arguments *arguments, const gw_task_identity *self);

#endif
