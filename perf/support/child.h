/* Programs that a benchmark starts, and the JSON that they print. */
#ifndef GW_PERF_SUPPORT_CHILD_H
#define GW_PERF_SUPPORT_CHILD_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "common/base/status.h"

typedef struct gw_child {
    pid_t pid;
    FILE *output;
} gw_child;

/* Looks for argv[0] on the PATH. The child gets SIGTERM if this process dies. */
gw_status gw_child_start(gw_child *child, const char *const *argv, gw_error *err);

/* Returns whether it exited with status 0. */
bool gw_child_wait(gw_child *child);

/* Runs a program that must succeed and print one JSON value. `what` names it in errors. */
gw_status gw_child_json(const char *what, const char *const *argv, json_t **value, gw_error *err);

#endif
