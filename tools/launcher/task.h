/* Which task of srun, mpirun or a Kubernetes Job this process is. */
#ifndef GW_TOOLS_LAUNCHER_TASK_H
#define GW_TOOLS_LAUNCHER_TASK_H

#include "common/config/settings.h"
#include "common/os/identity.h"

typedef struct gw_seat {
    uint32_t task, tasks;
    bool repeated; /* a job on this host, of which a launcher starts several */
    bool used_pmi;
    gw_identity identity;
    char node[GW_SETTING_TEXT];
    char run[GW_SETTING_TEXT]; /* the same in all these tasks, and in no others */
} gw_seat;

/* With --servers and --trainers, or with no launcher, `tasks` is 0: the job is on this host. */
gw_status gw_seat_find(const gw_settings *settings, gw_seat *seat, gw_error *err);

/*
 * Tells the launcher that this task's exit is no reason to kill the others. That holds once every
 * task has been told to exit; before, those that wait for this one are better killed.
 */
void gw_seat_leave(const gw_seat *seat);

#endif
