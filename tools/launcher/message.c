#include "tools/launcher/message.h"

#include <stdio.h>
#include <string.h>

#include "common/base/list.h"

#define ROW(field, kind)                                                                           \
    {                                                                                              \
        .name = #field, .type = GW_TYPE_##kind, .offset = offsetof(gw_order, field),               \
        .max = UINT32_MAX                                                                          \
    }

static const gw_setting rows[] = {
    ROW(verb, COUNT),        ROW(child, COUNT),     ROW(number, COUNT),   ROW(pid, COUNT),
    ROW(trainers, COUNT),    ROW(servers, COUNT),   ROW(restarts, COUNT), ROW(local_rank, COUNT),
    ROW(local_size, COUNT),  ROW(node_rank, COUNT), ROW(nodes, COUNT),    ROW(port, COUNT),
    ROW(master_port, COUNT), ROW(master, TEXT),     ROW(run_id, TEXT),    ROW(node, TEXT),
    ROW(cpus, TEXT)};

static const gw_schema table = {rows, GW_LENGTH(rows)};

void gw_order_send(gw_channel *channel, const gw_order *order)
{
    static const gw_order blank;
    char text[2 * sizeof *order];
    gw_schema_format(&table, order, gw_schema_diff(&table, order, &blank), text, sizeof text);
    gw_channel_send(channel, &(gw_msg){.type = GW_MSG_ORDER, .outcome.text = text});
}

bool gw_order_read(const gw_msg *msg, gw_order *order)
{
    gw_row_set named = 0;
    gw_error ignored;
    *order = (gw_order){0};
    return msg->type == GW_MSG_ORDER &&
           !gw_schema_parse(&table, order, msg->outcome.text, &named, &ignored);
}

/* One letter from a to p for every four CPUs. */
void gw_order_put_cpus(gw_order *order, const cpu_set_t *cpus)
{
    memset(order->cpus, 'a', CPU_SETSIZE / 4);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus))
            order->cpus[cpu / 4] = (char)(order->cpus[cpu / 4] + (1 << cpu % 4));
}

void gw_order_get_cpus(const gw_order *order, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    for (size_t cpu = 0; cpu < CPU_SETSIZE && order->cpus[cpu / 4]; cpu++)
        if ((unsigned)(order->cpus[cpu / 4] - 'a') >> cpu % 4 & 1)
            CPU_SET(cpu, cpus);
}

/* Twice as patient as the job, so that the coordinator is the first to name a silent host. */
void gw_order_link_settings(const gw_settings *job, const char *run, gw_settings *link)
{
    *link = *job;
    link->dead_after = 2 * job->dead_after;
    snprintf(link->run_id, sizeof link->run_id, "%s", run);
}
