/*
 * Applies asynchronous pushes. Every push is a step of its own in each chunk, in whatever order
 * they arrive there, so the chunks of a shard may be at any steps.
 */
#ifndef GW_SERVER_ENGINE_MODES_ASYNC_APPLYING_H
#define GW_SERVER_ENGINE_MODES_ASYNC_APPLYING_H

#include "server/engine/core/pool.h"

/*
 * The push that is in a chunk's sum. The chunk takes no other until it has applied that one. A
 * push's number is 1 + its `step`, which counts its own trainer's pushes.
 */
typedef struct gw_async_chunk {
    uint64_t number; /* 0 if there is none */
    uint32_t rank;
    gw_time since;
    gw_hyper hyper;
    uint64_t applied[]; /* the memory of the chunk's `applied` */
} gw_async_chunk;

/* Ends the rank's push if every chunk has applied it. */
void gw_async_finish_if_whole(gw_rank_state *rs);

/* The `retry` of gw_mode_ops. Pushes that met the chunk while it was busy can then go on. */
void gw_async_retry(gw_chunk *chunk);

/* The `take` of gw_mode_ops. */
void gw_async_take(gw_rank_state *rs, gw_chunk *chunk, gw_recv_buffer *buffer);

/* Names the oldest stalled push, if it has waited longer than what `report` names. */
void gw_async_report(gw_engine *engine, gw_report *report);

#endif
