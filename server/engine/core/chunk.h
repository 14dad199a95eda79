/*
 * A chunk: the piece of a tensor that is summed, updated, replicated and sent as a unit. A table's
 * chunk is one bucket of rows.
 */
#ifndef GW_SERVER_ENGINE_CORE_CHUNK_H
#define GW_SERVER_ENGINE_CORE_CHUNK_H

#include "server/engine/core/types.h"

/*
 * The last push of one rank that a chunk has counted. It is replicated, so that a new owner neither
 * counts a repeat twice nor answers it differently.
 */
typedef struct gw_last_push {
    uint32_t step;    /* gw_step_tag() of its step */
    uint32_t outcome; /* 0 for success, or one of the below */
} gw_last_push;

enum { GW_OUTCOME_FULL = 1, GW_OUTCOME_DROPPED, GW_OUTCOME_MISMATCH, GW_OUTCOME_NONFINITE };

/* What trainers have done to a prepared chunk before deciding its step. */
typedef struct gw_staged_changes {
    uint64_t replaced; /* which replacement the mean is, from 1; 0 if it is the gradients' */
    double square;     /* of the gradients' mean, if that has been replaced */
    bool spoiled;      /* that replacement is not finite, in this chunk or another */
    bool written;      /* some plane has been */
    uint32_t writers[GW_PLANE_UPDATES + 1]; /* by plane: 1 + the rank whose write stands, or 0 */
    uint64_t updates;                       /* the chunk's count before the first write */
    uint32_t overflow;                      /* of the former planes */
} gw_staged_changes;

/* A prepared chunk's state: see data/staged.h. */
typedef struct gw_chunk_staging {
    double square; /* the sum of the squares of its mean */
    gw_staged_changes changes;
    gw_block *former[GW_PLANE_COUNT]; /* the blocks that writes have replaced */
} gw_chunk_staging;

typedef enum {
    GW_CHANGE_PREPARE, /* the first phase of a staged step */
    GW_CHANGE_APPLY,
    GW_CHANGE_ABORT,  /* closes the step without an update */
    GW_CHANGE_WRITE,  /* of a table's rows */
    GW_CHANGE_REPLACE /* of a prepared chunk's mean */
} gw_change_kind;

/* A change as it is sent to followers. */
typedef struct gw_proposal {
    uint64_t base, version; /* that it starts from and leads to; 0 if there is no change */
    gw_change_kind kind;
    gw_block *blocks[2]; /* its head, which it owns, and a body that it holds */
} gw_proposal;

enum { GW_AS_CREATED = 1 }; /* the version of a new tensor's chunks; 0 means no contents */

/* A chunk's replication: see replication/proposals.h. */
typedef struct gw_chunk_replica {
    uint64_t version;
    struct gw_follower *followers; /* GW_MAX_FOLLOWERS of them; NULL if nobody follows it */
    gw_proposal proposal;          /* is made here once the followers have it */
    gw_proposal direct;            /* was made here first, and is kept until they have it */
} gw_chunk_replica;

struct gw_chunk {
    gw_shard *shard;
    uint64_t index; /* within the tensor */
    uint32_t elements;

    /* Its contents, which followers have too. */
    gw_block *planes[GW_PLANE_COUNT];
    struct gw_bucket *bucket; /* of a table, which has no elements or planes */
    bool has_values;
    uint32_t overflow;         /* a gw_overflow: see overflow.h */
    uint64_t step;             /* the number of steps that it has closed */
    uint64_t updates;          /* the number of those that ran the optimizer */
    uint64_t barriers;         /* that the pushers of its last step had left behind */
    gw_last_push *last_pushes; /* by rank; set when a push is counted, before it is applied */
    uint64_t *applied;         /* by rank, how many pushes; NULL unless it has mode=async */

    /* The sum of its open step: see sum.h. */
    gw_link waiting; /* receive buffers, in the order they arrived */
    uint32_t waiting_count;
    gw_block *partial; /* the buffers reduced so far, or a bucket's proposed means */
    double weight;
    bool trains;   /* a push with weight has brought a gradient, or rows */
    bool prepared; /* the sum is complete, and awaits the trainers' decision */

    gw_link reducible, stalled, answered; /* in the pool's list and the work queues */
    gw_chunk_staging staging;
    gw_chunk_replica replica;
    struct gw_sync_chunk *sync;
    struct gw_async_chunk *async; /* NULL unless it has mode=async */
};

/* Stands for a step in a gw_last_push, where 0 means none. */
static inline uint32_t gw_step_tag(uint64_t step)
{
    return (uint32_t)(step + 1);
}

/* A sum that is prepared or proposed can no longer change. */
static inline bool gw_chunk_takes_gradients(const gw_chunk *chunk)
{
    return !chunk->prepared && !chunk->replica.proposal.version;
}

/* Whether the chunk's values include all of the rank's pushes for steps below `step`. */
static inline bool gw_chunk_has_applied(const gw_chunk *chunk, uint32_t rank, uint64_t step)
{
    return (chunk->applied ? chunk->applied[rank] : chunk->step) >= step;
}

/* The plane as it was before the open step, which is what a checkpoint saves. */
static inline gw_block *gw_chunk_former(const gw_chunk *chunk, gw_plane plane)
{
    return chunk->staging.former[plane] ? chunk->staging.former[plane] : chunk->planes[plane];
}

#endif
