/*
 * The parser of every subcommand's command line. Each of a command's options is a flag, and so is
 * each setting: dead_after is --dead-after or --dead_after. Flags cannot be abbreviated, so that a
 * new setting never breaks a script.
 */
#ifndef GW_COMMON_CONFIG_FLAGS_H
#define GW_COMMON_CONFIG_FLAGS_H

#include "common/config/command.h"

typedef struct gw_command_line {
    /* Set by the caller. */
    void *options;         /* the struct that the command's option rows describe */
    gw_settings *settings; /* already initialized; NULL if the command takes none */

    char **operands; /* points into argv, and ends with NULL */
    bool help;       /* --help was given, and what follows it was not read */
} gw_command_line;

/*
 * Gives `line->options` its defaults, and reads argv, which it rearranges. Every failure is
 * GW_ERR_INVALID. It uses getopt_long(), so only one thread may call it at a time.
 */
gw_status gw_flags_parse(const gw_command *command, int argc, char **argv, gw_command_line *line,
                         gw_error *err);

#endif
