/* The command line of a benchmark. */
#ifndef GW_PERF_SUPPORT_FLAGS_H
#define GW_PERF_SUPPORT_FLAGS_H

#include "common/config/settings.h"

/* A row's flags hold its one-letter spelling, if it has one. */
#define GW_PERF_FLAG(owner, letter, field, type, ...)                                              \
    {                                                                                              \
#field, GW_TYPE_##type, letter, offsetof(owner, field), __VA_ARGS__                        \
    }
#define GW_PERF_ROW(owner, ...) GW_PERF_FLAG(owner, 0, __VA_ARGS__)

/* A flag of the tool that a benchmark imitates, which does nothing here. */
typedef struct gw_foreign_flag {
    char letter;
    const char *name;
    enum { GW_REFUSED, GW_IGNORED } treatment;
    const char *reason;
    const char *harmless; /* a value with which a refused flag is accepted */
} gw_foreign_flag;

typedef struct gw_perf_command {
    const char *name;               /* "step" */
    const char *about;              /* what --help prints before the options */
    gw_schema options;              /* a row without help is for the benchmark's own processes */
    const gw_foreign_flag *foreign; /* ends with a NULL name; may be NULL */
    const char *operand;            /* the row that takes a word without a flag; may be NULL */
} gw_perf_command;

/*
 * Sets `values` to their defaults and reads the flags into them, and into `job` unless it is NULL.
 * Returns false, with the exit status in `*status`, after --help or a mistake.
 */
bool gw_perf_read_flags(const gw_perf_command *command, int argc, char **argv, void *values,
                        gw_settings *job, int *status);

/* Sets one of the job's settings, whatever it was. */
gw_status gw_perf_set(gw_settings *job, const char *name, gw_error *err, const char *format, ...)
    GW_PRINTF(4, 5);

/* Prints an error. Returns the exit status: wrong usage for GW_ERR_INVALID, otherwise failure. */
int gw_perf_failed(const gw_perf_command *command, const gw_error *err);

#endif
