/*
 * The engine's work queues. A handler that makes something possible elsewhere only puts the object
 * on a queue, and progress.c drains them after every event. So nothing recurses, and no module has
 * to call one above it. Adding an object that is already queued does nothing.
 */
#ifndef GW_SERVER_ENGINE_CORE_WORK_H
#define GW_SERVER_ENGINE_CORE_WORK_H

#include "server/engine/core/types.h"

typedef struct gw_work {
    gw_link stepped;         /* shards that have closed a step, which a snapshot may wait for */
    gw_link answered;        /* chunks whose follower has answered, or has been lost */
    gw_link dirty;           /* shards in which any chunk may now close, most urgent first */
    gw_link ready;           /* lanes that may be able to send values or grants */
    gw_link awaiting_buffer; /* lanes that found the receive pool empty */
    gw_link stalled_chunks;  /* whose update waits for held blocks to be released */
    gw_link stalled_pushes;  /* rank states whose next chunk waits likewise, or for memory */
    gw_link stalled_stores;
    uint64_t swept; /* elements worked on since the engine last yielded */
    bool yielded;   /* long work waits for gw_engine_resume(), so that the host can do I/O */
} gw_work;

/* A place in a queue that is sorted by its tensors' urgency. */
typedef struct gw_queue_entry {
    gw_link link;
    uint64_t urgency;
} gw_queue_entry;

void gw_work_init(gw_work *work);

/* Inserts the entry by the urgency of `shard`, highest first. */
void gw_queue_add(gw_link *queue, gw_queue_entry *entry, const gw_shard *shard);

/* Has the shard's mode look at every chunk again. */
void gw_shard_mark_dirty(gw_shard *shard);

/* Has the snapshot look at a shard that has closed a step. */
void gw_shard_mark_stepped(gw_shard *shard);

/* Has the chunk's change, and any write that waits for its followers, tried again. */
void gw_chunk_mark_answered(gw_chunk *chunk);

/*
 * Counts work done in a sweep of the shard, and sets `yielded` after a few chunks' worth. A large
 * shard's first chunks then leave while they are still in the cache.
 */
void gw_sweep_count(const gw_shard *shard, uint64_t elements);

#endif
