/* The list of the subcommands of `gradwire`. */
#ifndef GW_TOOLS_CLI_COMMANDS_H
#define GW_TOOLS_CLI_COMMANDS_H

#include "common/config/command.h"

/* In the order in which --help and the man page show them. Ends with NULL. */
extern const gw_command *const gw_commands[];

#endif
