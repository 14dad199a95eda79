/* `gradwire token issue` and `gradwire token withdraw`, which edit the list of site tokens. */
#ifndef GW_TOOLS_CLI_TOKEN_H
#define GW_TOOLS_CLI_TOKEN_H

#include "common/config/command.h"

extern const gw_command gw_cmd_token_issue;
extern const gw_command gw_cmd_token_withdraw;

#endif
