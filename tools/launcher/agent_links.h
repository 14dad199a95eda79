/* The leading task's side of its links to the others. follower.c is the other side. */
#ifndef GW_TOOLS_LAUNCHER_AGENT_LINKS_H
#define GW_TOOLS_LAUNCHER_AGENT_LINKS_H

#include "common/transport/listener.h"
#include "tools/launcher/message.h"
#include "tools/launcher/task.h"

typedef enum { GW_HAND_AWAITED, GW_HAND_PRESENT, GW_HAND_GONE } gw_hand_state;

/* One task. The first is the leader itself, and has no link. */
typedef struct gw_hand {
    struct gw_crew *crew;
    gw_hand_state state;
    gw_identity identity;
    char node[GW_HOST_BYTES];
    cpu_set_t cpus;
    gw_channel channel;
    gw_time heard;
} gw_hand;

typedef struct gw_crew {
    /* Set by the owner. */
    gw_loop *loop;
    const gw_seat *seat;
    void (*told)(struct gw_crew *crew, uint32_t task, const gw_order *order);
    void (*lost)(struct gw_crew *crew, uint32_t task);

    gw_hand *hands;
    uint32_t count;
    char reached_at[GW_HOST_BYTES]; /* this host, as another knows it; empty if there is none */
    gw_settings settings;
    gw_logger log;
    gw_door door;
    gw_link callers;
    gw_task ticker;
    gw_time next_beat;
} gw_crew;

/* Listens only if there are other tasks. gw_crew_close() must follow, after a failure too. */
gw_status gw_crew_open(gw_crew *crew, const gw_settings *settings, gw_error *err);
void gw_crew_close(gw_crew *crew);

/* Where the others might reach this task, the likeliest first, with spaces between. */
void gw_crew_addresses(const gw_crew *crew, char out[GW_SETTING_TEXT]);

/* The tasks other than the leader that are in this state. */
gw_ranks gw_crew_list(const gw_crew *crew, gw_hand_state state);

void gw_crew_tell(gw_crew *crew, uint32_t task, const gw_order *order);

#endif
