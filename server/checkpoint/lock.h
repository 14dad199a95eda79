/*
 * Keeps a directory of checkpoints to one job at a time, with a file lock that the kernel releases
 * when its holder dies. The processes of one job share the lock, so a coordinator can take over
 * from one that is only paused.
 */
#ifndef GW_SERVER_CHECKPOINT_LOCK_H
#define GW_SERVER_CHECKPOINT_LOCK_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/base/status.h"

/* Starts as zeros. */
typedef struct gw_ckpt_lock {
    bool held;
    int fd;
    uint64_t job;
    char path[PATH_MAX];
} gw_ckpt_lock;

/*
 * Makes `directory` if need be, and locks it for `job`; `holder` names this process to those who
 * are refused. Call it again before each use, since the directory may have been replaced. On a file
 * system that has no locks it succeeds, and `held` stays false.
 */
gw_status gw_ckpt_lock_take(gw_ckpt_lock *lock, const char *directory, uint64_t job,
                            const char *holder, gw_error *err);

void gw_ckpt_lock_release(gw_ckpt_lock *lock);

#endif
