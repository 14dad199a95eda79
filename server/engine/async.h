/* Asynchronous steps on dense chunks. */
#ifndef GW_SERVER_ENGINE_ASYNC_H
#define GW_SERVER_ENGINE_ASYNC_H

#include "common/proto/wire.h"

struct gw_chunk;
struct gw_engine;
struct gw_lane;
struct gw_seat;
struct gw_shard;
struct gw_slot;

/*
 * All that makes a push count exactly once in a chunk. A push's number is 1 + its `step`, which
 * counts its trainer's own pushes.
 */
typedef struct gw_async_chunk {
    /* The push in the chunk's waiting slots or partial sum. It takes no other meanwhile. */
    uint64_t number; /* 0 if there is none */
    uint32_t rank;
    gw_time since;
    gw_hyper hyper;

    uint64_t applied[]; /* for each rank, the number of its last push that is applied */
} gw_async_chunk;

/* What that takes for each chunk of a tensor with these options. */
size_t gw_async_bytes(const struct gw_engine *engine, const gw_options *options);

/* Gives every chunk its gw_async_chunk, or takes it away. */
gw_status gw_async_equip(struct gw_shard *shard, gw_error *err);
void gw_async_unequip(struct gw_shard *shard);

bool gw_async_on_enter(struct gw_lane *lane, struct gw_seat *seat, const gw_transfer *enter);
bool gw_async_on_push(struct gw_lane *lane, struct gw_seat *seat, const gw_transfer *push);

/* Whether the chunk has yet to take the seat's push. */
bool gw_async_lacks(const struct gw_seat *seat, const struct gw_chunk *chunk);

/* Whether the seat's push still has to be sent to the chunk. */
bool gw_async_wants(const struct gw_seat *seat, const struct gw_chunk *chunk);

/* One chunk of the seat's push has arrived. With no slot, the gradient is NULL. */
void gw_async_take(struct gw_seat *seat, struct gw_chunk *chunk, struct gw_slot *slot);

/* Tries again to apply the push that waits in a stalled chunk. */
void gw_async_retry(struct gw_chunk *chunk);

/* For a dirty shard: reads zero_copy gradients, and wakes pushes that met a busy chunk. */
void gw_async_sweep(struct gw_shard *shard);

/* Names the oldest stalled push, if it has waited longer than what the report names. */
void gw_async_report(struct gw_engine *engine, gw_report *report);

#endif
