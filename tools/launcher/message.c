#include "tools/launcher/message.h"

#include <stdio.h>
#include <string.h>

#include "common/base/list.h"

#define ROW(field, kind)                                                                           \
    {                                                                                              \
        .name = #field, .type = GW_TYPE_##kind, .offset = offsetof(gw_launch_msg, field),          \
        .max = UINT32_MAX                                                                          \
    }

static const gw_setting rows[] = {
    ROW(verb, COUNT),        ROW(child, COUNT),     ROW(number, COUNT),   ROW(pid, COUNT),
    ROW(trainers, COUNT),    ROW(servers, COUNT),   ROW(restarts, COUNT), ROW(local_rank, COUNT),
    ROW(local_size, COUNT),  ROW(node_rank, COUNT), ROW(nodes, COUNT),    ROW(port, COUNT),
    ROW(master_port, COUNT), ROW(master, TEXT),     ROW(run_id, TEXT),    ROW(node, TEXT),
    ROW(cpus, TEXT)};

static const gw_schema table = {rows, GW_LENGTH(rows)};

void gw_launch_msg_send(gw_channel *channel, const gw_launch_msg *message)
{
    static const gw_launch_msg blank;
    char text[2 * sizeof *message];
    gw_schema_format(&table, message, gw_schema_diff(&table, message, &blank), text, sizeof text);
    gw_channel_send(channel, &(gw_msg){.type = GW_MSG_LAUNCHER, .outcome.text = text});
}

bool gw_launch_msg_read(const gw_msg *msg, gw_launch_msg *message)
{
    gw_row_set named = 0;
    gw_error ignored;
    *message = (gw_launch_msg){0};
    return msg->type == GW_MSG_LAUNCHER &&
           !gw_schema_parse(&table, message, msg->outcome.text, &named, &ignored);
}

/* Each letter, from a to p, holds the bits of four CPUs. */
void gw_launch_msg_put_cpus(gw_launch_msg *message, const cpu_set_t *cpus)
{
    memset(message->cpus, 'a', CPU_SETSIZE / 4);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus))
            message->cpus[cpu / 4] = (char)(message->cpus[cpu / 4] + (1 << cpu % 4));
}

void gw_launch_msg_get_cpus(const gw_launch_msg *message, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    for (size_t cpu = 0; cpu < CPU_SETSIZE && message->cpus[cpu / 4]; cpu++)
        if ((unsigned)(message->cpus[cpu / 4] - 'a') >> cpu % 4 & 1)
            CPU_SET(cpu, cpus);
}

/* The link has twice the job's dead_after, so that the coordinator names a silent host first. */
void gw_launch_link_settings(const gw_settings *job, const char *run, gw_settings *link)
{
    *link = *job;
    link->job.dead_after = 2 * job->job.dead_after;
    snprintf(link->job.run_id, sizeof link->job.run_id, "%s", run);
}
