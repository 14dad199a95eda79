/* What the `gradwire perf` commands share: reading their command line, running other programs, and
 * reporting a failure. */
#ifndef GW_PERF_SUPPORT_BENCHMARK_H
#define GW_PERF_SUPPORT_BENCHMARK_H

#include "common/config/flags.h"
#include "common/os/child.h"

#include <jansson.h>

/*
 * Runs gw_flags_parse(). Returns false after printing --help or a mistake, with the exit status in
 * `*status`.
 */
bool gw_perf_read_flags(const gw_command *command, int argc, char **argv, gw_command_line *line,
                        int *status);

/* Sets one of the job's settings to a formatted value, whatever it was before. */
gw_status gw_perf_set(gw_settings *job, const char *name, gw_error *err, const char *format, ...)
    GW_PRINTF(4, 5);

/* Prints an error. Returns the exit status: wrong usage for GW_ERR_INVALID, otherwise failure. */
int gw_perf_failed(const gw_command *command, const gw_error *err);

/* Starts a program whose standard output is read through `*output`. See gw_child_start(). */
gw_status gw_perf_start(const char *const *argv, pid_t *pid, FILE **output, gw_error *err);

/* Runs a program that must succeed and print one JSON value. `what` names it in errors. */
gw_status gw_perf_run_for_json(const char *what, const char *const *argv, json_t **value,
                               gw_error *err);

#endif
