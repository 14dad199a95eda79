/*
 * A shard: the chunks of one tensor that this engine owns, with a state for each rank. A backup
 * shard has the chunks that the engine follows instead, and no ranks.
 */
#ifndef GW_SERVER_ENGINE_CORE_SHARD_H
#define GW_SERVER_ENGINE_CORE_SHARD_H

#include "common/proto/placement.h"
#include "server/engine/core/chunk.h"
#include "server/engine/core/work.h"

/* How a checkpoint holds a shard back. Only snapshot.c changes this. */
typedef struct gw_shard_snapshot {
    uint64_t limit;    /* no chunk may close this step yet; GW_NO_STEP if it runs freely */
    bool pending;      /* its blocks are to be held when it reaches `limit` */
    bool is_final;     /* the job is ending, so it goes on to `limit` even while paused */
    bool overdue;      /* its open step no longer waits for a quorum */
    uint64_t barriers; /* of the last step below `limit`, or GW_NO_STEP */
} gw_shard_snapshot;

/* What the ranks' writes to a shard have in common: see requests/stores.h. */
typedef struct gw_shard_writes {
    uint32_t attempt;      /* the latest try at supplying initial values */
    uint32_t lease;        /* what a put to a stored array must carry; 0 if none may write it */
    uint32_t step_locks;   /* ranks with GW_LOCKS_STEP */
    uint64_t half_written; /* 1 + the last step in which a writer was lost before it unlocked */
    bool waiting;          /* some write may be waiting, as for followers */
} gw_shard_writes;

struct gw_shard {
    gw_engine *engine;
    gw_link in_engine;
    uint32_t tensor;
    bool backup;
    gw_spec spec; /* owns its name */
    gw_layout layout;
    uint32_t chunk_count, valued_count, overflowed_count;
    gw_chunk *chunks;          /* by rising index */
    gw_last_push *last_pushes; /* the memory of all the chunks' */
    gw_rank_state *ranks;
    gw_link readers; /* pulls that wait for a chunk to close a step */

    uint64_t step;          /* the open step; under mode=async, the furthest chunk's */
    uint64_t barriers;      /* that the open step's pushers have left behind */
    gw_options options;     /* with the open step's hyperparameters */
    gw_hyper applied;       /* those of the last step that had a push, */
    uint64_t applied_at;    /* and the count of closed steps after that one */
    gw_hyper initial_hyper; /* what `applied` was when the initial members came */

    gw_queue_entry dirty; /* this and `stepped` are in the work queues */
    gw_link stepped;
    uint32_t sweep; /* the next chunk to look at, while it is dirty */
    gw_shard_snapshot snapshot;
    gw_shard_writes writes;

    struct gw_shard_table *table; /* NULL for a dense tensor */
    const struct gw_mode_ops *mode;
    struct gw_sync_shard *sync; /* it has both, since a declaration may change its mode */
    struct gw_async_shard *async;
    struct gw_upload *uploads; /* under mode=rounds, by rank; NULL until the first */
};

static inline bool gw_bit(const uint64_t *bits, uint32_t index)
{
    return bits[index / 64] >> index % 64 & 1;
}

static inline void gw_bit_set(uint64_t *bits, uint32_t index, bool value)
{
    bits[index / 64] = (bits[index / 64] & ~(UINT64_C(1) << index % 64)) | (uint64_t)value
                                                                               << index % 64;
}

static inline uint32_t gw_partition_of(const gw_chunk *chunk)
{
    return gw_chunk_partition(&chunk->shard->layout, chunk->index);
}

static inline uint32_t gw_plane_bytes(const gw_chunk *chunk, gw_plane plane)
{
    return chunk->elements * (uint32_t)gw_dtype_size(gw_plane_dtype(&chunk->shard->spec, plane));
}

static inline uint32_t gw_wire_bytes(const gw_chunk *chunk)
{
    return chunk->elements * (uint32_t)gw_dtype_size(gw_wire_dtype(&chunk->shard->spec));
}

static inline bool gw_shard_async(const gw_shard *shard)
{
    return shard->options.mode == GW_MODE_ASYNC;
}

/* Whether a push must fail for want of initial values, which rule=average does not need. */
static inline bool gw_shard_lacks_values(const gw_shard *shard)
{
    return shard->valued_count < shard->chunk_count && shard->spec.options.rule != GW_RULE_AVERAGE;
}

/* Finds a chunk by its index in the tensor. NULL if the shard lacks it, or is NULL itself. */
gw_chunk *gw_shard_chunk(const gw_shard *shard, uint64_t index);

/* As gw_engine_block(), but a failure names the chunk's tensor. */
gw_block *gw_chunk_block(gw_chunk *chunk, uint32_t bytes, bool published);

void gw_chunk_mark_valued(gw_chunk *chunk);

/*
 * Raises the step that the engine reports. Scratch tensors count only in a job that has no others,
 * such as one that merely averages.
 */
void gw_shard_report_step(const gw_shard *shard);

/* Whether a checkpoint has stopped the shard, or will as soon as the write locks are gone. */
bool gw_shard_is_frozen(const gw_shard *shard);

#endif
