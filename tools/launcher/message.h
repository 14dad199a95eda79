/* What the tasks of one `gradwire run` say to each other. Task 0 leads, and the others follow. */
#ifndef GW_TOOLS_LAUNCHER_MESSAGE_H
#define GW_TOOLS_LAUNCHER_MESSAGE_H

#include <sched.h>

#include "common/proto/channel.h"

typedef enum {
    GW_ORDER_HERE,   /* to the leader, first: `node` and `cpus` */
    GW_ORDER_ENDED,  /* to the leader: `child`, `pid`, and its wait status in `number` */
    GW_ORDER_STOP,   /* to the leader: this task got the signal `number`; back: heard */
    GW_ORDER_START,  /* `child`, the leader's `pid`, and all from `trainers` on but `node` */
    GW_ORDER_SIGNAL, /* send `child` the signal `number` */
    GW_ORDER_EXIT    /* with the status `number` */
} gw_order_verb;

typedef struct gw_order {
    uint64_t verb;
    uint64_t child; /* trainers by rank, then servers */
    uint64_t number, pid;

    uint64_t trainers, servers, restarts;
    uint64_t local_rank, local_size, node_rank, nodes; /* among the trainers, or the servers */
    uint64_t port, master_port;                        /* the coordinator's, torch.distributed's */
    char master[GW_SETTING_TEXT];
    char run_id[GW_SETTING_TEXT];
    char node[GW_SETTING_TEXT];
    char cpus[GW_SETTING_TEXT]; /* empty if they are not to change */
} gw_order;

void gw_order_send(gw_channel *channel, const gw_order *order);
bool gw_order_read(const gw_msg *msg, gw_order *order);

void gw_order_put_cpus(gw_order *order, const cpu_set_t *cpus);
void gw_order_get_cpus(const gw_order *order, cpu_set_t *cpus);

/* The settings of the link between tasks, which is the same as a member's with its coordinator. */
void gw_order_link_settings(const gw_settings *job, const char *run, gw_settings *link);

#endif
