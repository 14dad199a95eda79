/*
 * The descriptors that gradwire has open. A forked child closes them all at once: a copy left in
 * a data loader would keep a dead trainer's connections alive.
 */
#ifndef GW_COMMON_OS_FDS_H
#define GW_COMMON_OS_FDS_H

#include <stdint.h>

#include "common/base/status.h"

/*
 * Open a descriptor between these two calls, so that no fork can come before it is tracked.
 * gw_fds_unlock() tracks `opened`, returns it and keeps errno.
 */
void gw_fds_lock(void);
int gw_fds_unlock(int opened);

/* Tracks a further descriptor while the lock is held. Ignores -1. */
void gw_fds_note(int opened);

/* Stops tracking a descriptor that a library is about to close. */
void gw_fd_forget(int fd);

/* Closes a tracked descriptor. Ignores -1, and keeps errno. */
void gw_fd_close(int fd);

/* How many forks lie between this process and the one that first opened a descriptor. */
unsigned gw_fork_depth(void);

/* Checks that the process may open `count` more files, which are for `purpose`. */
gw_status gw_fds_reserve(uint64_t count, const char *purpose, gw_error *err);

#endif
