/* Starting other programs as child processes that do not outlive this one. */
#ifndef GW_COMMON_OS_CHILD_H
#define GW_COMMON_OS_CHILD_H

#include <stdio.h>
#include <sys/types.h>

#include "common/os/log.h"

enum { GW_CANNOT_RUN = 127 }; /* the exit status of a child whose program could not be executed */

typedef struct gw_child_spec {
    const char *const *argv; /* argv[0] is looked for on the PATH */
    const gw_logger *log;    /* on which the child says that it cannot run argv[0] */
    int death_signal;        /* what the child gets if this process dies */
    /* Keeps the terminal's Ctrl-C from the child, and makes its pid the id of a process group. */
    bool own_session;
    void (*prepare)(const void *context); /* runs in the child before the exec; may be NULL */
    const void *context;
} gw_child_spec;

/* If `output` is not NULL, it gets a stream that reads the child's standard output. */
gw_status gw_child_start(const gw_child_spec *spec, pid_t *pid, FILE **output, gw_error *err);

/* Reads `output` to its end, closes it, and returns whether the child then exited with status 0. */
bool gw_child_wait(pid_t pid, FILE *output);

/* Signals a child of its own session and all that it started, and wakes those that are stopped. */
void gw_child_signal(pid_t pid, int number);

/*
 * Call this when a child of its own session has ended with this wait status. It kills what the
 * child started, such as data loaders, unless the child succeeded without having been `signalled`.
 */
void gw_child_clean_up(pid_t pid, int status, bool signalled);

#endif
