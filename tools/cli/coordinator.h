/* `gradwire coordinator`, which runs a coordinator until its job ends. */
#ifndef GW_TOOLS_CLI_COORDINATOR_H
#define GW_TOOLS_CLI_COORDINATOR_H

#include "common/config/command.h"

extern const gw_command gw_cmd_coordinator;

#endif
