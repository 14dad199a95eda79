/*
 * A lane: one connection from a trainer, with the requests that are ready to use it. What must
 * outlast the connection is in gw_peer and gw_rank_state.
 */
#ifndef GW_SERVER_ENGINE_CORE_LANE_H
#define GW_SERVER_ENGINE_CORE_LANE_H

#include "server/engine/core/context.h"
#include "server/engine/core/rank.h"
#include "server/engine/core/shard.h"

enum {
    GW_PULL_WINDOW = 8, /* blocks that one lane may be sending */
    GW_LOOPBACK_WINDOW = 4
};

struct gw_lane {
    gw_engine *engine;
    gw_conn *conn;
    gw_link in_engine;
    gw_link ready, awaiting_buffer; /* in the work queues */

    /* Who is at the other end: see lanes.h. */
    gw_time arrived;
    gw_open open;
    bool asked;           /* it has sent `open` */
    bool follower;        /* in FOLLOW, and not in OPEN */
    struct gw_peer *peer; /* NULL until it is opened */
    bool suspended;       /* it was sent HOLD, and not yet OPENED */
    bool resumed;         /* it has answered that with RESUMED */

    gw_link pushes, stores, pulls, uploads; /* requests that can go on, most urgent first */
    gw_link grants;                         /* receive buffers */
    uint32_t grant_count;
    uint32_t window;                 /* of grants, once uploads have adapted it; otherwise 0 */
    gw_time round_trip;              /* the shortest from a grant to its upload */
    gw_block *holds[GW_PULL_WINDOW]; /* the blocks that are being sent */
};

/* Narrows a window on loopback, which has no delay to cover, so that more stays in the cache. */
static inline uint32_t gw_lane_window(const gw_lane *lane, uint32_t usual)
{
    return lane->conn->loopback ? GW_MIN(usual, (uint32_t)GW_LOOPBACK_WINDOW) : usual;
}

static inline uint32_t gw_grant_window(const gw_lane *lane)
{
    return lane->window ? lane->window : gw_lane_window(lane, lane->engine->pool.window);
}

/* The state of an opened lane's rank in a shard. */
static inline gw_rank_state *gw_lane_rank(const gw_lane *lane, const gw_shard *shard)
{
    GW_ASSERT(lane->peer && !shard->backup);
    return &shard->ranks[lane->open.rank];
}

/* The lane on which a request of the rank came, or NULL if that has closed. */
static inline gw_lane *gw_rank_lane(const gw_rank_state *rs, uint64_t serial)
{
    gw_lane *lane = rs->shard->engine->peers[rs->rank].lane;
    return lane && lane->open.serial == serial ? lane : NULL;
}

/* Closes and frees the lane. Its requests stay with their ranks, to be repeated on the next. */
void gw_lane_close(gw_lane *lane);

/* Whether the token that the lane has proved is good for this rank. */
bool gw_lane_may_be(const gw_lane *lane, uint32_t rank);

/* Answers a request with DONE. This fills in the head, the step and any overflow in the shard. */
void gw_lane_done(gw_lane *lane, const gw_shard *shard, uint64_t op, gw_done_body done);

/* Queues a request in `queue`, one of the lane's, and has the lane served. */
void gw_lane_queue(gw_lane *lane, gw_link *queue, gw_queue_entry *entry, const gw_shard *shard);

/* Has the rank's push granted buffers, if it needs any and has a lane. */
void gw_push_wake(gw_rank_state *rs);

/* Sets the rank's push aside until there is memory for its next chunk. */
void gw_push_stall(gw_rank_state *rs);

/* Has the rank's pull served, if it still has a lane. */
void gw_pull_wake(gw_rank_state *rs);

/* Sets the rank's pull aside until some chunk of its shard closes a step. */
void gw_pull_wait(gw_rank_state *rs);

/* Call this when a chunk has closed a step. */
void gw_readers_wake(gw_shard *shard);

#endif
