/*
 * What the subcommands that start or talk to a job share: their settings, from flags and then the
 * environment, their logger, and how they report an error.
 */
#ifndef GW_COMMON_CONFIG_ARGUMENTS_H
#define GW_COMMON_CONFIG_ARGUMENTS_H

#include "common/config/command.h"

typedef struct gw_arguments {
    gw_settings settings;
    gw_row_set flagged; /* the settings that came from flags */
    gw_logger log;
    char **operands; /* ends with NULL */
    int exit_status;
} gw_arguments;

/*
 * Parses argv into `arguments`, and the command's own options into `options`, which may be NULL if
 * it has none. Returns false after printing --help or a mistake; the command should then end with
 * `arguments->exit_status`.
 */
bool gw_arguments_read(gw_arguments *arguments, const gw_command *command, int argc, char **argv,
                       void *options);

/* Whether the setting came from a flag, rather than from the environment or its default. */
bool gw_arguments_has_flag(const gw_arguments *arguments, const char *setting);

/* Warns of each flag whose setting has none of these GW_FOR_ roles. */
void gw_arguments_warn_unused(const gw_arguments *arguments, uint32_t roles);

/* ---- These print what is wrong, and return the exit status ---- */

/* Checks that the checkpoint settings fit together. */
int gw_arguments_check_job(const gw_arguments *arguments);

/* Checks that too, and that the job has a number of servers and of trainers. */
int gw_arguments_need_job(const gw_arguments *arguments);

int gw_usage_error(const gw_arguments *arguments, const char *format, ...) GW_PRINTF(2, 3);

/* GW_ERR_INVALID counts as wrong usage, and any other status as a failure. */
int gw_failure(const gw_arguments *arguments, const gw_error *err);

#endif
