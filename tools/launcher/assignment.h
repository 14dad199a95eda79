/* Which task starts each trainer and each server. */
#ifndef GW_TOOLS_LAUNCHER_ASSIGNMENT_H
#define GW_TOOLS_LAUNCHER_ASSIGNMENT_H

#include "tools/launcher/agent_links.h"

typedef struct gw_post {
    uint32_t task, node;
    uint32_t local_rank; /* among its node's trainers, or servers */
} gw_post;

typedef struct gw_node {
    uint32_t first_task, trainers, servers;
    cpu_set_t cpus; /* of all its tasks */
} gw_node;

typedef struct gw_assignment {
    gw_post *posts; /* trainers by rank, then servers */
    gw_node *nodes; /* by their first tasks, and so those with trainers first */
    uint32_t trainers, count, trainer_nodes;
} gw_assignment;

/* Fills in the settings' `trainers` and `servers`. gw_assignment_free() must follow. */
gw_status gw_assignment_make(gw_assignment *assignment, const gw_agent_links *links,
                             gw_settings *settings, gw_error *err);
void gw_assignment_free(gw_assignment *assignment);

/* Adds a child's place to the order that starts it. */
void gw_assignment_describe(const gw_assignment *assignment, uint32_t child, gw_order *order);

#endif
