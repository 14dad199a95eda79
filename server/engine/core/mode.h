/*
 * The operations in which synchronous and asynchronous steps differ. Each shard points to its
 * mode's table. Rounds replace the whole path of a push instead: see dispatch.c.
 */
#ifndef GW_SERVER_ENGINE_CORE_MODE_H
#define GW_SERVER_ENGINE_CORE_MODE_H

#include "server/engine/core/chunk.h"
#include "server/engine/core/pool.h"

typedef enum {
    GW_ANNOUNCED_INVALID, /* the PUSH breaks the protocol */
    GW_ANNOUNCED_DONE,    /* it needs nothing more now, so any inline data is ignored */
    GW_ANNOUNCED_NEW
} gw_announced;

/* What a follower needs, besides the sum, to close a step as the owner does. */
typedef struct gw_step_params {
    gw_hyper hyper;
    bool adopted;    /* trainers that come later inherit `hyper` */
    double scale;    /* of the mean */
    uint32_t rank;   /* under mode=async, whose push it is, */
    uint64_t number; /* and which */
} gw_step_params;

typedef struct gw_mode_ops {
    /* A trainer's messages. `enter` and `skip` return false for a breach of protocol. */
    bool (*enter)(gw_lane *lane, gw_rank_state *rs, const gw_enter_body *enter);
    bool (*skip)(gw_lane *lane, gw_rank_state *rs, const gw_skip_body *skip);
    void (*resume)(gw_rank_state *rs, const gw_push_body *resume);
    gw_announced (*announce)(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push);

    /* Whether the chunk has yet to take the rank's push. */
    bool (*lacks)(const gw_rank_state *rs, const gw_chunk *chunk);
    /* The same, unless that part of the push has been asked for already. */
    bool (*wants)(const gw_rank_state *rs, const gw_chunk *chunk);
    /* Whether the rank may have a buffer for it now. If not, the mode wakes the push later. */
    bool (*may_grant)(const gw_rank_state *rs, const gw_chunk *chunk);
    /* Takes one chunk of a dense push, and the buffer with it. NULL stands for no gradient. */
    void (*take)(gw_rank_state *rs, gw_chunk *chunk, gw_recv_buffer *buffer);
    /* Counts a table's whole batch in every bucket that lacks it. */
    void (*take_batch)(gw_rank_state *rs);

    /* Work from the queues: a chunk that was stalled or has been answered, and a dirty shard. */
    void (*retry)(gw_chunk *chunk);
    void (*sweep)(gw_shard *shard);

    /* Questions from lower layers. First, whether the rank's push is in the chunk's open step. */
    bool (*includes)(const gw_rank_state *rs, const gw_chunk *chunk);
    gw_step_params (*params)(const gw_chunk *chunk, gw_change_kind kind);
    /* The hyperparameters of the last step that the chunk closed. */
    gw_hyper (*last_hyper)(const gw_chunk *chunk);
} gw_mode_ops;

#endif
