/* The leader's side of its links to the agents. agent.h is the other side. */
#ifndef GW_TOOLS_LAUNCHER_AGENT_LINKS_H
#define GW_TOOLS_LAUNCHER_AGENT_LINKS_H

#include "common/transport/listener.h"
#include "tools/launcher/message.h"
#include "tools/launcher/task.h"

typedef enum { GW_AGENT_AWAITED, GW_AGENT_PRESENT, GW_AGENT_GONE } gw_agent_state;

/* The leader's record of one task. Task 0 is the leader itself, so its channel is unused. */
typedef struct gw_agent_link {
    struct gw_agent_links *links;
    gw_agent_state state;
    gw_identity identity;
    char node[GW_HOST_BYTES];
    cpu_set_t cpus;
    gw_channel channel;
    gw_time heard;
} gw_agent_link;

typedef struct gw_agent_links {
    /* Set by the owner. */
    gw_loop *loop;
    const gw_task_identity *self;
    void (*received)(struct gw_agent_links *links, uint32_t task, const gw_launch_msg *message);
    void (*lost)(struct gw_agent_links *links, uint32_t task);

    gw_agent_link *agents; /* by task */
    uint32_t count;
    char reached_at[GW_HOST_BYTES]; /* this host's address as an agent dialled it, or empty */
    gw_settings settings;
    gw_logger log;
    gw_listener listener;
    gw_link unjoined; /* connections that have yet to say which task they are */
    gw_task ticker;
    gw_time next_beat;
} gw_agent_links;

/* Listens if the job has other tasks. gw_agent_links_close() must follow, even after a failure. */
gw_status gw_agent_links_open(gw_agent_links *links, const gw_settings *settings, gw_error *err);
void gw_agent_links_close(gw_agent_links *links);

/* Lists the addresses at which agents might reach the leader: likeliest first, with spaces. */
void gw_agent_links_addresses(const gw_agent_links *links, char out[GW_SETTING_TEXT]);

/* The agents that are in this state, by task. */
gw_ranks gw_agent_links_list(const gw_agent_links *links, gw_agent_state state);

/*
 * Sends a message, or keeps it until the agent has reconnected. Does nothing if the agent is gone.
 */
void gw_agent_links_send(gw_agent_links *links, uint32_t task, const gw_launch_msg *message);

#endif
