#include "tools/launcher/assignment.h"

#include <inttypes.h>
#include <stdlib.h>

/*
 * Returns the index of the task's node, or `nodes` if it is a new one. Neighbouring tasks are
 * usually on one node, so the search starts with the last.
 */
static uint32_t find_node(const gw_assignment *assignment, uint32_t nodes,
                          const gw_agent_links *links, uint32_t task)
{
    for (uint32_t n = nodes; n--;)
        if (strcmp(links->agents[assignment->nodes[n].first_task].node, links->agents[task].node) ==
            0)
            return n;
    return nodes;
}

static uint32_t list_nodes(gw_assignment *assignment, const gw_agent_links *links)
{
    uint32_t nodes = 0;
    for (uint32_t task = 0; task < links->count; task++) {
        uint32_t n = find_node(assignment, nodes, links, task);
        gw_node *node = &assignment->nodes[n];
        if (n == nodes)
            assignment->nodes[nodes++].first_task = task;
        CPU_OR(&node->cpus, &node->cpus, &links->agents[task].cpus);
    }
    return nodes;
}

static void place_trainers(gw_assignment *assignment, uint32_t nodes, const gw_agent_links *links,
                           uint64_t each)
{
    for (uint32_t task = 0; task < links->count; task++) {
        uint32_t n = find_node(assignment, nodes, links, task);
        for (uint64_t i = 0; i < each && n < assignment->trainer_nodes; i++)
            assignment->places[assignment->count++] =
                (gw_child_place){task, n, assignment->nodes[n].trainers++};
    }
    assignment->trainers = assignment->count;
}

static void place_servers(gw_assignment *assignment, uint32_t nodes, gw_settings *settings)
{
    uint32_t first = settings->launcher.server_nodes ? assignment->trainer_nodes : 0,
             hosts = nodes - first;
    if (!settings->job.servers)
        settings->job.servers = GW_MIN(hosts, (uint32_t)GW_MAX_SERVERS);
    for (uint32_t i = 0; hosts && i < settings->job.servers; i++) {
        uint32_t n = first + i % hosts;
        gw_node *node = &assignment->nodes[n];
        assignment->places[assignment->count++] =
            (gw_child_place){node->first_task, n, node->servers++};
    }
}

static gw_status check_trainers(uint32_t trainers, const gw_settings *s, gw_error *err)
{
    if (s->job.trainers && s->job.trainers != trainers)
        return gw_fail(err, GW_ERR_INVALID,
                       "trainers=%" PRIu64 ", but the launcher started %u tasks that run one; "
                       "leave out --trainers",
                       s->job.trainers, trainers);
    if (s->job.max_trainers && s->job.max_trainers < trainers)
        return gw_fail(err, GW_ERR_INVALID,
                       "max_trainers cannot be less than the job's %u trainers", trainers);
    if (GW_MAX(s->job.min_trainers, s->job.quorum) > trainers)
        return gw_fail(err, GW_ERR_INVALID, "%s cannot be more than the job's %u trainers",
                       s->job.quorum > trainers ? "quorum" : "min_trainers", trainers);
    return GW_OK;
}

gw_status gw_assignment_make(gw_assignment *assignment, const gw_agent_links *links,
                             gw_settings *settings, gw_error *err)
{
    uint64_t each = links->self->tasks ? 1 : settings->job.trainers;
    *assignment = (gw_assignment){
        .places = calloc(links->count * each + GW_MAX_SERVERS, sizeof(gw_child_place)),
        .nodes = calloc(links->count, sizeof(gw_node))};
    if (!assignment->places || !assignment->nodes)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    uint32_t nodes = list_nodes(assignment, links);
    if (settings->launcher.server_nodes >= nodes)
        return gw_fail(err, GW_ERR_INVALID,
                       "server_nodes=%" PRIu64 " leaves no node for trainers: the job is on %u. "
                       "Start it on more, with srun or mpirun and without --trainers",
                       settings->launcher.server_nodes, nodes);
    assignment->trainer_nodes = nodes - (uint32_t)settings->launcher.server_nodes;
    place_trainers(assignment, nodes, links, each);
    place_servers(assignment, nodes, settings);
    if (check_trainers(assignment->trainers, settings, err))
        return err->status;
    settings->job.trainers = assignment->trainers;
    return GW_OK;
}

void gw_assignment_free(gw_assignment *assignment)
{
    free(assignment->places);
    free(assignment->nodes);
}

/*
 * A server works for the whole node, so it is not held to the binding of the task that starts it.
 */
void gw_assignment_describe(const gw_assignment *assignment, uint32_t child, gw_launch_msg *message)
{
    const gw_child_place *place = &assignment->places[child];
    const gw_node *node = &assignment->nodes[place->node];
    bool trainer = child < assignment->trainers;
    message->child = child;
    message->trainers = assignment->trainers;
    message->servers = assignment->count - assignment->trainers;
    message->local_rank = place->local_rank;
    message->local_size = trainer ? node->trainers : node->servers;
    message->node_rank = place->node;
    message->nodes = assignment->trainer_nodes;
    if (!trainer)
        gw_launch_msg_put_cpus(message, &node->cpus);
}
