/* The leading task's side of its links to the others. follower.c is the other side. */
#ifndef GW_TOOLS_LAUNCHER_AGENT_LINKS_H
#define GW_TOOLS_LAUNCHER_AGENT_LINKS_H

#include "common/transport/listener.h"
#include "tools/launcher/message.h"
#include "tools/launcher/task.h"

typedef enum { GW_HAND_AWAITED, GW_HAND_PRESENT, GW_HAND_GONE } gw_hand_state;

/* One task. The first is the leader itself, and has no link. */
typedef struct gw_hand {
    struct gw_agent_links *links;
    gw_hand_state state;
    gw_identity identity;
    char node[GW_HOST_BYTES];
    cpu_set_t cpus;
    gw_channel channel;
    gw_time heard;
} gw_hand;

typedef struct gw_agent_links {
    /* Set by the owner. */
    gw_loop *loop;
    const gw_seat *seat;
    void (*told)(struct gw_agent_links *links, uint32_t task, const gw_order *order);
    void (*lost)(struct gw_agent_links *links, uint32_t task);

    gw_hand *hands;
    uint32_t count;
    char reached_at[GW_HOST_BYTES]; /* this host, as another knows it; empty if there is none */
    gw_settings settings;
    gw_logger log;
    gw_listener listener;
    gw_link callers;
    gw_task ticker;
    gw_time next_beat;
} gw_agent_links;

/* Listens only if there are other tasks. gw_agent_links_close() must follow, after a failure too.
 */
gw_status gw_agent_links_open(gw_agent_links *links, const gw_settings *settings, gw_error *err);
void gw_agent_links_close(gw_agent_links *links);

/* Where the others might reach this task, the likeliest first, with spaces between. */
void gw_agent_links_addresses(const gw_agent_links *links, char out[GW_SETTING_TEXT]);

/* The tasks other than the leader that are in this state. */
gw_ranks gw_agent_links_list(const gw_agent_links *links, gw_hand_state state);

void gw_agent_links_tell(gw_agent_links *links, uint32_t task, const gw_order *order);

#endif
