/* `gradwire perf step`, which times whole synchronous steps of a real job on this machine. */
#ifndef GW_PERF_STEP_COMMAND_H
#define GW_PERF_STEP_COMMAND_H

#include "common/config/command.h"

extern const gw_command gw_cmd_perf_step;

#endif
