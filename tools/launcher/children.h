/*
 * The leader's supervision of a job's trainers and servers, whichever task is their parent:
 * starting them, restarting those that die, and ending those that outstay the job.
 */
#ifndef GW_TOOLS_LAUNCHER_CHILDREN_H
#define GW_TOOLS_LAUNCHER_CHILDREN_H

#include "server/coordinator/coordinator.h"
#include "tools/launcher/assignment.h"
#include "tools/launcher/spawn.h"
#include "tools/launcher/stop.h"

typedef struct gw_children {
    /* Set by the owner. */
    gw_process *process;
    gw_arguments *arguments;
    gw_agent_links *links;
    const gw_stop *stop;
    gw_spawner spawner;
    gw_launch_msg
        start;      /* the fields that all children of an attempt share; it counts the restarts */
    bool task_lost; /* an agent is gone, so nothing is restarted any more */

    gw_assignment assignment;
    struct gw_child *list;       /* in the order of `assignment.places` */
    gw_coordinator *coordinator; /* of the current attempt, or NULL */
    bool failed;                 /* a child exited badly, although the job had succeeded */
} gw_children;

/* Assigns the children to the tasks that have joined. gw_children_free() must follow. */
gw_status gw_children_assign(gw_children *children, gw_error *err);
void gw_children_free(gw_children *children);

/* Whether the setting `restarts` allows one more, and nothing has ruled restarts out. */
bool gw_children_may_restart(const gw_children *children);

/* Begins an attempt: starts the servers and then the trainers, as members of `coordinator`. */
void gw_children_start(gw_children *children, gw_coordinator *coordinator);

/* ---- During an attempt ---- */

/* Signals the children that are overdue to end. Stops the loop once no child is left. */
void gw_children_review(gw_children *children);

/* Collects those of the leader's own children that have ended. Call it after SIGCHLD. */
void gw_children_reap(gw_children *children);

/* Takes an agent's GW_LAUNCH_ENDED. */
void gw_children_ended(gw_children *children, uint32_t task, const gw_launch_msg *ended);

/* Counts all children of a lost agent as ended. */
void gw_children_lose_task(gw_children *children, uint32_t task);

#endif
