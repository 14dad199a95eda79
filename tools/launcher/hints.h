/*
 * Logs command lines that a user can paste to reach the job of `gradwire run`. `address` is the
 * coordinator's. `token_file` holds the job's token, and is empty if GW_TOKEN has it.
 */
#ifndef GW_TOOLS_LAUNCHER_HINTS_H
#define GW_TOOLS_LAUNCHER_HINTS_H

#include "common/config/arguments.h"

/* The `gradwire status` command for this job. */
void gw_hint_status(const gw_arguments *arguments, const char *address, const char *token_file);

/* The variables with which a trainer that is started by hand joins it. */
void gw_hint_join(const gw_arguments *arguments, const char *address, const char *token_file);

#endif
