/* Reading a subcommand's flags. Each setting is one: dead_after is --dead-after. */
#ifndef GW_TOOLS_ARGUMENTS_H
#define GW_TOOLS_ARGUMENTS_H

#include "common/config/settings.h"
#include "tools/cli/commands.h"

typedef struct gw_usage {
    const char *name; /* for the log */
    const char *text; /* what --help prints above the settings */
    uint32_t roles;   /* GW_FOR_ flags: the settings that matter to it */
    const char *flag; /* one more, whose value is the operand if there is one; may be NULL */
    enum { GW_NO_OPERANDS, GW_OPTIONAL_OPERAND, GW_COMMAND_OPERANDS } operands;
} gw_usage;

typedef struct gw_arguments {
    gw_settings settings; /* from flags, then the environment */
    gw_row_set flagged;   /* those from flags */
    gw_logger log;
    bool flag;
    char **operands; /* ends with NULL */
    int exit_status;
} gw_arguments;

/* False if the command should end with arguments->exit_status; the reason has been printed. */
bool gw_arguments_read(gw_arguments *arguments, const gw_usage *usage, int argc, char **argv);

bool gw_arguments_has_flag(const gw_arguments *arguments, const char *setting);

/* Warns of flags that mean nothing to these roles. */
void gw_arguments_warn_unused(const gw_arguments *arguments, uint32_t roles);

/* Checks what a coordinator needs. Like the next three, prints and returns an exit status. */
int gw_arguments_need_job(const gw_arguments *arguments);
int gw_arguments_check_job(const gw_arguments *arguments); /* all but its size */
int gw_usage_error(const gw_arguments *arguments, const char *format, ...) GW_PRINTF(2, 3);
int gw_failure(const gw_arguments *arguments, const gw_error *err);

/* "--dead-after" */
void gw_setting_flag(const gw_setting *row, char out[64]);

#endif
