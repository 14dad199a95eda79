/*
 * `gradwire run` alone on a host, or as the first task of a launcher. It hosts the coordinator and
 * decides when each process starts and ends, whichever task is its parent.
 */
#ifndef GW_TOOLS_LAUNCHER_LEADER_H
#define GW_TOOLS_LAUNCHER_LEADER_H

#include "tools/launcher/assignment.h"
#include "tools/launcher/rendezvous.h"
#include "tools/launcher/spawn.h"
#include "tools/launcher/standalone.h"

typedef struct gw_child {
    bool running, terminated, killed;
    bool passed_over;     /* it was not sent the signal, since it seems to have had its own */
    pid_t pid;            /* of the leader's own children */
    uint32_t predecessor; /* the id of the process that had its rank before */
    uint32_t incarnation; /* of its rank, once it has joined */
    gw_time deadline;     /* for asking it to end, or 0 */
    gw_time terminated_at;
} gw_child;

typedef struct gw_leader {
    gw_process process;
    gw_arguments *arguments;
    gw_agent_links links;
    gw_rendezvous rendezvous;
    gw_task ticker;
    gw_time deadline;  /* of the wait for the other tasks */
    gw_error no_start; /* why that wait was given up */

    gw_assignment assignment;
    gw_child *children; /* as in the assignment */
    gw_standalone standalone;
    gw_spawner spawner;
    gw_order start;   /* what all children of this attempt are told; counts the restarts */
    bool ctrl_c;      /* trainers get SIGINT in place of SIGTERM */
    unsigned signals; /* that have asked it to stop */
    int first_signal;
    gw_time signalled_at;
    bool hurried; /* by another Ctrl-C: trainers get no grace period */
    bool task_lost, child_failed;
} gw_leader;

/* NULL before and between attempts. */
static inline gw_coordinator *gw_leader_coordinator(const gw_leader *l)
{
    return l->standalone.service.coordinator;
}

static inline bool gw_leader_may_restart(const gw_leader *l)
{
    return l->start.restarts < l->arguments->settings.restarts && !l->signals && !l->task_lost;
}

/* leader.c. Returns the exit status. */
int gw_run_as_leader(gw_arguments *arguments, const gw_seat *seat);

/* children.c, while there is a coordinator. A review stops the loop once no child is left. */
void gw_children_start(gw_leader *l);
void gw_children_review(gw_leader *l);
void gw_children_reap(gw_leader *l);
void gw_children_ended(gw_leader *l, uint32_t task, const gw_order *ended);
void gw_children_lose_task(gw_leader *l, uint32_t task);

#endif
