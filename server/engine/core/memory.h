/*
 * How much an engine may hold, under max_memory and under the limits of its host. Chunks are dealt
 * out evenly, so the server's other engines are taken to need as much as this one.
 */
#ifndef GW_SERVER_ENGINE_CORE_MEMORY_H
#define GW_SERVER_ENGINE_CORE_MEMORY_H

#include "server/engine/core/types.h"

/* What gw_engine_may_copy() last found out. */
typedef struct gw_save_room {
    uint64_t afforded;
    bool refused; /* anything above that */
    gw_time until;
} gw_save_room;

typedef struct gw_memory {
    uint64_t bookkeeping;       /* bytes that shards take besides their blocks */
    uint64_t batch_bytes;       /* in tables' batches */
    uint64_t afforded;          /* what the limits are known to allow blocks and batches */
    uint64_t restored_overhead; /* see gw_engine_admit() */
    bool saving;                /* the job has a checkpoint_dir, so room is kept for snapshots */
    gw_save_room save_room;
} gw_memory;

/*
 * Checks that the engine may grow by `bytes`. With `copy`, it also counts the room that is kept for
 * the old blocks that a snapshot holds.
 */
gw_status gw_engine_afford(const gw_engine *engine, uint64_t bytes, bool copy, gw_error *err);

/* Checks that there is room for a tensor that is being declared or restored. */
gw_status gw_engine_admit(const gw_engine *engine, uint64_t bytes, uint64_t bookkeeping,
                          gw_error *err);

/* The bytes that blocks and batches may still grow by. If fewer than `wanted`, it fills `why`. */
uint64_t gw_engine_room(gw_engine *engine, uint64_t wanted, gw_error *why);

/*
 * False if a snapshot exists, and memory has no room for the old blocks that it holds and for
 * `bytes` more.
 */
bool gw_engine_may_copy(gw_engine *engine, uint64_t bytes);

#endif
