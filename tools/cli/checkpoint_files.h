/* `gradwire checkpoint inspect`, `verify` and `export`, which need no running job. */
#ifndef GW_TOOLS_CLI_CHECKPOINT_FILES_H
#define GW_TOOLS_CLI_CHECKPOINT_FILES_H

#include "common/config/command.h"

extern const gw_command gw_cmd_checkpoint_inspect;
extern const gw_command gw_cmd_checkpoint_verify;
extern const gw_command gw_cmd_checkpoint_export;

#endif
