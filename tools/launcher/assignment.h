/* Which task starts each trainer and each server. */
#ifndef GW_TOOLS_LAUNCHER_ASSIGNMENT_H
#define GW_TOOLS_LAUNCHER_ASSIGNMENT_H

#include "tools/launcher/agent_links.h"

/* Where one trainer or server runs. */
typedef struct gw_child_place {
    uint32_t task, node;
    uint32_t local_rank; /* among its node's trainers, or among its node's servers */
} gw_child_place;

typedef struct gw_node {
    uint32_t first_task, trainers, servers;
    cpu_set_t cpus; /* the union of its tasks' CPUs */
} gw_node;

typedef struct gw_assignment {
    gw_child_place *places; /* trainers by rank, then servers */
    gw_node *nodes;         /* ordered by first_task; those with trainers come first */
    uint32_t trainers, count, trainer_nodes;
} gw_assignment;

/*
 * Spreads the trainers and servers over the tasks in `links`, and fills in `settings->job.trainers`
 * and `settings->job.servers`. gw_assignment_free() must follow, even after a failure.
 */
gw_status gw_assignment_make(gw_assignment *assignment, const gw_agent_links *links,
                             gw_settings *settings, gw_error *err);
void gw_assignment_free(gw_assignment *assignment);

/* Adds a child's ranks, and a server's CPUs, to the GW_LAUNCH_START that starts it. */
void gw_assignment_describe(const gw_assignment *assignment, uint32_t child,
                            gw_launch_msg *message);

#endif
