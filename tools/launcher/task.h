/* Which task of srun, mpirun or a Kubernetes Job this process is. */
#ifndef GW_TOOLS_LAUNCHER_TASK_H
#define GW_TOOLS_LAUNCHER_TASK_H

#include "common/config/settings.h"
#include "common/os/identity.h"

typedef struct gw_task_identity {
    uint32_t task, tasks;
    bool repeated; /* the launcher started several tasks, each with a whole job */
    bool used_pmi;
    gw_identity identity;
    char node[GW_SETTING_TEXT];
    char run[GW_SETTING_TEXT]; /* names the launch: the same in all its tasks, and in no others */
} gw_task_identity;

/*
 * Reads the variables of srun, mpirun or Kubernetes. Without those, or with both --servers and
 * --trainers, `tasks` is 0: the whole job is on this host.
 */
gw_status gw_task_identify(const gw_settings *settings, gw_task_identity *self, gw_error *err);

/*
 * Tells the launcher that this task's exit is no reason to kill the others. That holds once every
 * task has been told to exit; before, those that wait for this one are better killed.
 */
void gw_task_leave(const gw_task_identity *self);

#endif
