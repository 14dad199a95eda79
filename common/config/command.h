/*
 * The description of a subcommand of `gradwire`. The flag parser (flags.h), --help, the man page
 * and the shell completion are all made from it.
 */
#ifndef GW_COMMON_CONFIG_COMMAND_H
#define GW_COMMON_CONFIG_COMMAND_H

#include "common/config/settings.h"

enum { GW_EXIT_OK = 0, GW_EXIT_FAILED = 1, GW_EXIT_USAGE = 2 };

/*
 * A command's own options are rows of a schema. The low byte of a row's `flags` is its one-letter
 * spelling, or 0. A row without help is accepted but not listed. If a GW_TYPE_CHOICE row has a
 * `max`, completion offers only that many choices, and the rest are aliases.
 */
enum { GW_OPTION_LETTER = 0xff, GW_OPTION_BARE = 0x100 };

#define GW_SHORT_OPTION(owner, letter, field, type, ...)                                           \
    {                                                                                              \
#field, GW_TYPE_##type, letter, offsetof(owner, field), __VA_ARGS__                        \
    }
#define GW_LONG_OPTION(owner, ...) GW_SHORT_OPTION(owner, 0, __VA_ARGS__)

/* A switch that never takes the next word as its value, so that "--json 1" leaves an operand. */
#define GW_BARE_OPTION(owner, field, help)                                                         \
    GW_SHORT_OPTION(owner, GW_OPTION_BARE, field, BOOL, NULL, help, .min = 0)

/* A flag of a tool that a benchmark imitates, such as perftest, which has no counterpart here. */
typedef struct gw_foreign_flag {
    char letter; /* or 0 */
    const char *name;
    enum { GW_REFUSED, GW_IGNORED } treatment;
    const char *reason;
    const char *harmless; /* a value with which a refused flag is accepted, or NULL */
} gw_foreign_flag;

/* One way to call a command. */
typedef struct gw_synopsis {
    const char *line;   /* "gradwire doctor PEER" */
    const char *remark; /* may be NULL */
} gw_synopsis;

enum { GW_MAX_SYNOPSES = 4 };

/* As `max_operands`: the first operand starts another program's command line, flags and all. */
enum { GW_COMMAND_OPERANDS = -1 };

typedef struct gw_command {
    const char *name;                          /* "status", or with a verb: "checkpoint save" */
    const char *summary;                       /* one line, for the list of commands */
    gw_synopsis synopses[GW_MAX_SYNOPSES + 1]; /* ends with a NULL line */
    const char *about;                         /* what --help prints before the options */
    gw_schema options;
    const gw_foreign_flag *foreign; /* ends with a NULL name; may be NULL */
    uint32_t roles;                 /* GW_FOR_ flags: --help lists the settings that have any */
    bool runs_a_job; /* it takes the settings of `gradwire run`, but --help does not list them */
    int max_operands;
    /* argv[0] is the last word of `name`. Returns the exit status. */
    int (*run)(const struct gw_command *command, int argc, char **argv);
} gw_command;

enum { GW_FLAG_BYTES = 64 };

/* Spells a setting's name as a flag: dead_after becomes "--dead-after". */
void gw_flag_spell(const char *name, char out[GW_FLAG_BYTES]);

/* Whether the command's help lists this row of gw_settings_table. */
bool gw_command_lists(const gw_command *command, const gw_setting *setting);

/* The length of the first sentence of a row's help. */
int gw_help_summary_length(const gw_setting *row);

/* Prints the text of --help on standard output. */
void gw_command_print_help(const gw_command *command);

/* Prints a mistake and the command's synopsis on standard error. Returns GW_EXIT_USAGE. */
int gw_command_refuse(const gw_command *command, const gw_error *err);

#endif
