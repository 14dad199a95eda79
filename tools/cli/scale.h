/* `gradwire scale`, which asks a running job to move its partitions off one server. */
#ifndef GW_TOOLS_CLI_SCALE_H
#define GW_TOOLS_CLI_SCALE_H

#include "common/config/command.h"

extern const gw_command gw_cmd_scale;

#endif
