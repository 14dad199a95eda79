/* `gradwire status`, which prints a running job's status, once or every second. */
#ifndef GW_TOOLS_CLI_STATUS_H
#define GW_TOOLS_CLI_STATUS_H

#include "common/config/command.h"

extern const gw_command gw_cmd_status;

#endif
