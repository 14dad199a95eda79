/* The command line of a benchmark. */
#ifndef GW_PERF_FLAGS_H
#define GW_PERF_FLAGS_H

#include "common/settings.h"

#define GW_PERF_ROW(owner, field, type, ...)                                                       \
    {                                                                                              \
#field, GW_TYPE_##type, 0, offsetof(owner, field), __VA_ARGS__                             \
    }

typedef struct gw_perf_command {
    const char *name;  /* "step" */
    const char *about; /* what --help prints before the options */
    gw_table options;  /* a row without help is for the benchmark's own processes */
} gw_perf_command;

/*
 * Sets `values` to their defaults and reads the flags into them, and into `job` unless it is NULL.
 * Returns false, with the exit status in `*status`, after --help or a mistake.
 */
bool gw_perf_read_flags(const gw_perf_command *command, int argc, char **argv, void *values,
                        gw_settings *job, int *status);

/* Prints an error. Returns the exit status: wrong usage for GW_ERR_INVALID, otherwise failure. */
int gw_perf_failed(const gw_perf_command *command, const gw_error *err);

#endif
