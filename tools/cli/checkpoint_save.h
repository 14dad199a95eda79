/* `gradwire checkpoint save`, which asks a running job for a checkpoint. */
#ifndef GW_TOOLS_CLI_CHECKPOINT_SAVE_H
#define GW_TOOLS_CLI_CHECKPOINT_SAVE_H

#include "common/config/command.h"

extern const gw_command gw_cmd_checkpoint_save;

#endif
