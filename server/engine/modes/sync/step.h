/*
 * The state of synchronous steps, and which ranks a shard's open step waits for. Every chunk of a
 * shard is at the open step, or has closed it and waits for the others.
 */
#ifndef GW_SERVER_ENGINE_MODES_SYNC_STEP_H
#define GW_SERVER_ENGINE_MODES_SYNC_STEP_H

#include "common/math/squares.h"
#include "server/engine/core/shard.h"

enum { GW_MAX_LEAD = 1024 }; /* steps; a working trainer is ahead of a shard by very few */

typedef struct gw_sync_engine {
    gw_link begun; /* the gw_sync_shards whose open step has begun, oldest first */
} gw_sync_engine;

typedef struct gw_sync_rank {
    uint64_t from;     /* no step below this waits for the rank */
    uint64_t reminded; /* 1 + the last step for which it was sent AWAITED */
} gw_sync_rank;

typedef struct gw_sync_chunk {
    uint64_t *counted; /* a bit for each rank whose gradient is in the open step's sum */
    uint32_t counted_count;
} gw_sync_chunk;

/* Whose hyperparameters a step takes. Each kind overrides those before it. */
typedef enum {
    GW_PRECEDENCE_NONE,
    GW_PRECEDENCE_UNAWAITED, /* a replacement's decision, which some engines may not wait for */
    GW_PRECEDENCE_OUT_OF_STEP,
    GW_PRECEDENCE_IN_STEP
} gw_precedence;

/* Whose decision a staged step takes. Each kind overrides those before it. */
typedef enum { GW_NOBODY, GW_REPLACEMENT, GW_INITIAL_MEMBER } gw_authority;

/* An open step's two phases: see phases.h. */
typedef struct gw_phases {
    bool wanted; /* the step has two phases */
    bool asked;  /* by its first push, and not just for the norm of an unscanned gradient */
    uint32_t prepared_count;
    gw_squares squares;     /* of the mean as it was staged */
    bool trains;            /* some prepared chunk does */
    gw_authority authority; /* of the trainer whose decision the rest is */
    uint64_t entered;       /* barriers that this trainer had entered when it decided */
    bool applies;
    bool only_if_replaced; /* the staged mean is not finite, perhaps on another engine */
    double scale;
    bool resolved; /* no further decision is awaited */
} gw_phases;

typedef struct gw_sync_shard {
    gw_shard *shard;
    gw_sync_rank *ranks;
    gw_sync_chunk *chunks;

    /* The open step. It has begun once anyone has announced it or a later one. */
    gw_link begun;
    gw_time since;
    uint64_t *awaited; /* a bit for each rank; the chunks' `counted` follow it in memory */
    uint32_t closed_count, admitted_count; /* chunks; pushes */
    uint32_t first_rank;                   /* that pushed, or whose decision stands */
    bool has_zero_copy;
    uint64_t first_whole;   /* 1 + the last step in which some rank's gradient was whole, */
    gw_time first_whole_at; /* and when the first was */
    gw_phases phases;

    /* Its hyperparameters, which are in the shard's `options`. */
    gw_precedence precedence;
    uint32_t hyper_rank; /* whose they are */
    bool hyper_fixed;    /* a chunk has used them */
    bool conflicted;     /* the ranks disagree, so the step is aborted */
    char *conflict;      /* the last disagreement, in words */

    /* A step can be decided without a replacement, which must still be told its norm. */
    gw_squares last_squares;
    bool last_trained;
    uint64_t last_resolved; /* 1 + that step */

    /* Chunks that came from several engines can be at any steps. As this epoch began: */
    uint64_t furthest, first_free; /* the highest step, and the first that none had prepared */
    uint32_t ahead_count;          /* chunks that had closed the open step */
} gw_sync_shard;

static inline bool gw_step_has_begun(const gw_shard *shard)
{
    return gw_linked(&shard->sync->begun);
}

/* The bytes that gw_sync_attach() takes. */
uint64_t gw_sync_bytes(const gw_engine *engine, uint64_t chunks);

/* Gives a shard and its chunks and ranks their `sync`. Returns false if memory ran out. */
bool gw_sync_attach(gw_shard *shard);

/* Also takes a shard for which gw_sync_attach() failed, or was never called. */
void gw_sync_detach(gw_shard *shard);

/* Starts a rank over. Steps wait for an initial member at once, and for another once it enters. */
void gw_sync_reset_rank(gw_rank_state *rs);

/* Starts the open step's wait, unless it has begun. Its pushers have left `barriers` behind. */
void gw_step_begin(gw_shard *shard, uint64_t barriers);

/* Call this after anything that may change whether the open step waits for the rank. */
void gw_step_review_rank(gw_rank_state *rs);

/* The lowest rank that the chunk waits for, or UINT32_MAX if it has them all. */
uint32_t gw_chunk_first_missing(const gw_chunk *chunk);

/* Checks the fields of a PUSH. */
bool gw_step_accepts(const gw_shard *shard, const gw_push_body *push);

/* The first step at which all of the shard's chunks can stand together, for a snapshot. */
uint64_t gw_step_next_whole(const gw_shard *shard);

#endif
