/*
 * The messages between the leader of `gradwire run` and its agents. Each travels as the text
 * "name=value ..." in a GW_MSG_LAUNCHER.
 */
#ifndef GW_TOOLS_LAUNCHER_MESSAGE_H
#define GW_TOOLS_LAUNCHER_MESSAGE_H

#include <sched.h>

#include "common/proto/channel.h"

typedef enum {
    GW_LAUNCH_HELLO,  /* to the leader, once: the agent's `node` and `cpus` */
    GW_LAUNCH_ENDED,  /* to the leader: `child`, `pid`, and its wait status in `number` */
    GW_LAUNCH_STOP,   /* to the leader: the agent got signal `number`; echoed as a receipt */
    GW_LAUNCH_START,  /* to an agent: start `child`; uses all but `number` and `node` */
    GW_LAUNCH_SIGNAL, /* to an agent: send `child` the signal `number` */
    GW_LAUNCH_EXIT    /* to an agent: exit with the status `number` */
} gw_launch_verb;

typedef struct gw_launch_msg {
    uint64_t verb;
    uint64_t child; /* a trainer's rank, or `trainers` plus a server's index */
    uint64_t number;
    uint64_t pid; /* the child's, or in GW_LAUNCH_START the leader's */

    uint64_t trainers, servers, restarts;
    uint64_t local_rank, local_size, node_rank, nodes; /* among the trainers, or the servers */
    uint64_t port, master_port;                        /* the coordinator's, torch.distributed's */
    char master[GW_SETTING_TEXT];                      /* torch.distributed's MASTER_ADDR */
    char run_id[GW_SETTING_TEXT];
    char node[GW_SETTING_TEXT];
    char cpus[GW_SETTING_TEXT]; /* see gw_launch_msg_put_cpus(); empty leaves the affinity alone */
} gw_launch_msg;

void gw_launch_msg_send(gw_channel *channel, const gw_launch_msg *message);

/* Returns false unless `msg` is a well-formed GW_MSG_LAUNCHER. */
bool gw_launch_msg_read(const gw_msg *msg, gw_launch_msg *message);

/* These convert between a CPU set and `message->cpus`. */
void gw_launch_msg_put_cpus(gw_launch_msg *message, const cpu_set_t *cpus);
void gw_launch_msg_get_cpus(const gw_launch_msg *message, cpu_set_t *cpus);

/*
 * Derives the settings of the link between an agent and the leader, which uses the same session
 * protocol as a member and its coordinator. `run` is gw_task_identity.run.
 */
void gw_launch_link_settings(const gw_settings *job, const char *run, gw_settings *link);

#endif
