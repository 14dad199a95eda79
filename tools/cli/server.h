/* `gradwire server`, which runs a server until its job ends. */
#ifndef GW_TOOLS_CLI_SERVER_H
#define GW_TOOLS_CLI_SERVER_H

#include "common/config/command.h"

extern const gw_command gw_cmd_server;

#endif
