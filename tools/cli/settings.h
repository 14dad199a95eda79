/* `gradwire settings`, which prints the reference of all settings. */
#ifndef GW_TOOLS_CLI_SETTINGS_H
#define GW_TOOLS_CLI_SETTINGS_H

#include "common/config/command.h"

extern const gw_command gw_cmd_settings;

#endif
