/* Taking signals and raising limits. Only commands may do that, and the library never does. */
#ifndef GW_COMMON_OS_PROCESS_H
#define GW_COMMON_OS_PROCESS_H

#include <signal.h>
#include <sys/resource.h>

#include "common/os/loop.h"

#define GW_SIGNAL_ECHO GW_SECOND /* signals this close together count as one */

typedef struct gw_process {
    gw_loop loop;
    /* SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGCHLD arrive here, on the loop. */
    void (*on_signal)(struct gw_process *process, int number);
    gw_watch signals;
    gw_time deaf_until;
    sigset_t mask_before;
    struct rlimit files_before;
} gw_process;

/* Also raises the soft limits on open files and locked memory as far as it may. */
gw_status gw_process_init(gw_process *process, void (*on_signal)(gw_process *, int), gw_error *err);
void gw_process_destroy(gw_process *process);

/* For a forked child, before exec: restores the signal mask and the limit on open files. */
void gw_process_restore(const gw_process *process);

/* "SIGTERM", in a buffer that the next call reuses. */
const char *gw_signal_name(int number);

#endif
