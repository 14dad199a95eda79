/*
 * A lane: a trainer's link to one engine, which outlasts the connections that carry it. dial.h
 * opens those connections, and this closes them.
 */
#ifndef GW_CLIENT_CORE_CONNECTIONS_LANE_H
#define GW_CLIENT_CORE_CONNECTIONS_LANE_H

#include "client/core/base/member.h"

typedef struct gw_trainer_lane {
    gw_trainer *trainer;
    uint32_t server, engine;        /* `engine` counts within the server */
    bool needed;                    /* its engine owns some partition */
    gw_link parts;                  /* those with a transfer under way */
    gw_link buffers, spare_buffers; /* narrow.c's */

    gw_conn *conn; /* may be NULL */
    bool paused;   /* the engine has answered HOLD, and opens it once every trainer has resumed */
    bool open, ever_open;
    uint64_t serial;        /* counts its connections */
    uint64_t barriers_told; /* in the OPEN message */

    /* Dialling, and noticing silence. */
    gw_dial *dial;
    gw_time next_dial, heard, pinged;
    gw_time working;             /* when it was last known to work */
    uint64_t activity;           /* the connection's, at the last tick */
    unsigned failures, silences; /* in a row */
    char trouble[640];           /* why the last connection or dial failed */

    /* Under transport=auto, a lane that has lost its best rdma path keeps trying to get it back. */
    bool was_rdma;                     /* its latest connection */
    bool upgrading;                    /* its latest dial is such a try */
    gw_time upgrade_at, upgrade_delay; /* `upgrade_at` is 0 if no try is due */
    char path[128];                    /* of its last rdma connection */
    char rdma_trouble[256];            /* why that broke */
} gw_trainer_lane;

/* One past the trainer's last lane. */
static inline gw_trainer_lane *gw_lanes_end(const gw_trainer *trainer)
{
    return trainer->lanes ? trainer->lanes + trainer->view.engine_count : NULL;
}

/* The lane to the engine that owns the chunk. */
static inline gw_trainer_lane *gw_lane_of_chunk(const gw_handle *tensor, uint64_t chunk)
{
    const gw_trainer *trainer = tensor->trainer;
    return trainer->lanes + trainer->view.owners[gw_chunk_partition(&tensor->layout, chunk)];
}

/* Whether the engine has answered the OPEN message of the present connection. */
static inline bool gw_lane_is_answered(const gw_trainer_lane *lane)
{
    return lane->open || lane->paused;
}

/* Closes the connection, after which the transport touches no request's buffer. */
void gw_lane_hang_up(gw_trainer_lane *lane);

/* Hangs up every lane, and cancels their dials. */
void gw_lanes_close(gw_trainer *trainer);

/* Sends the message on every open lane. */
void gw_lanes_tell(gw_trainer *trainer, const gw_msg *msg);

#endif
