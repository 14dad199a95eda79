/*
 * `gradwire run`, which starts and supervises a whole job. Under srun or mpirun, task 0 is the
 * leader (leader.h) and every other task is an agent (agent.h).
 */
#ifndef GW_TOOLS_LAUNCHER_RUN_H
#define GW_TOOLS_LAUNCHER_RUN_H

#include "common/config/command.h"

extern const gw_command gw_cmd_run;

#endif
