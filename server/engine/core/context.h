/*
 * What every module of one engine shares: its configuration, the coordinator's view, its shards,
 * and the ways to fail. Each layer above keeps its own state behind one of the pointers at the end.
 */
#ifndef GW_SERVER_ENGINE_CORE_CONTEXT_H
#define GW_SERVER_ENGINE_CORE_CONTEXT_H

#include "common/proto/view.h"
#include "server/engine/core/memory.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/work.h"

/* The time for which steps have waited for one rank: see delays.h. */
typedef struct gw_delay {
    gw_time unreported, until;
} gw_delay;

/* The trainer that holds one rank. It outlasts its lanes, which it may redial. */
typedef struct gw_peer {
    gw_view_trainer view;
    uint64_t entered; /* the number of barriers that it has entered */
    uint64_t serial;  /* of its latest lane */
    gw_lane *lane;    /* NULL while it has none */
    bool owes_resume; /* it has yet to send RESUMED in this epoch */
    gw_delay delay;
} gw_peer;

/* The engine's part in checkpoints. snapshot.c changes it, and lower layers only count `locks`. */
typedef struct gw_saves {
    struct gw_snapshot *snapshot; /* NULL unless one is being taken or written */
    uint64_t freeze_id;           /* of a FREEZE that has yet to be answered, or 0 */
    bool freeze_is_trial;
    uint32_t locks;    /* write locks that put a FREEZE off */
    uint64_t due_step; /* at which an asynchronous tensor makes the next periodic checkpoint due */
    bool due_reported;
} gw_saves;

struct gw_engine {
    gw_engine_config config;
    gw_store store;
    gw_view view;
    uint32_t number;       /* within the job */
    uint32_t trainers;     /* the number of ranks */
    uint32_t words;        /* in a set that has a bit for each rank */
    gw_peer *peers;        /* by rank */
    bool broken;           /* see gw_engine_break() */
    bool recovering;       /* an epoch has begun, and no step may close yet: see epochs.h */
    bool has_model;        /* the job has a tensor that is not scratch */
    bool has_quorum;       /* some tensor has one, so a trainer may get out of step in any tensor */
    bool has_replacements; /* some trainer has joined that is not an initial member */

    gw_buf tensors;          /* of gw_tensor_state, by tensor id */
    gw_link shards, backups; /* the shards that it owns, and those that it follows */
    gw_link lanes, unopened;
    uint32_t unopened_count;

    gw_work work;
    gw_pool pool;
    gw_memory memory;
    gw_saves saves;

    gw_report report; /* the counters, which any module adds to */
    gw_time next_report;
    gw_time last_data; /* when a gradient last arrived */

    struct gw_replication *replication;
    struct gw_sync_engine *sync;
    struct gw_async_engine *async;
    struct gw_rounds *rounds; /* NULL unless the job has mode=rounds */
    struct gw_report_lists *report_lists;
};

/* Sends a message to the coordinator. */
void gw_engine_tell(gw_engine *engine, const gw_msg *msg);

/*
 * Gives up after a failure that the engine cannot undo: it closes no more steps, and asks that its
 * server leave the job. `shard` may be NULL.
 */
void gw_engine_break(gw_engine *engine, const gw_shard *shard, const gw_error *why);

void gw_engine_out_of_memory(gw_engine *engine);

/* Allocates a block that the engine cannot do without. NULL means that the engine broke. */
gw_block *gw_engine_block(gw_engine *engine, uint32_t bytes, bool published);

#endif
