/*
 * One rank's requests on one shard. A trainer has at most one push, one pull and one write under
 * way on a tensor. Each record names its lane by `serial`, so it survives a redial.
 */
#ifndef GW_SERVER_ENGINE_CORE_RANK_H
#define GW_SERVER_ENGINE_CORE_RANK_H

#include "server/engine/core/work.h"

typedef enum {
    GW_PUSH_NONE,
    GW_PUSH_PARKED,   /* announced for a step that is not open yet */
    GW_PUSH_ADMITTED, /* announced for the open step */
    GW_PUSH_STORING,  /* a table's lookup or write, whose batch arrives as a push's does */
    GW_PUSH_FINISHED  /* kept, so that a repeat gets the same answer */
} gw_push_state;

typedef struct gw_rank_push {
    gw_queue_entry entry; /* in its lane's queue while it can use a buffer, or stalled */
    uint64_t serial;      /* of the lane that last announced it */
    gw_push_state state;
    uint32_t cursor;  /* the next chunk, or fragment of a batch, to ask for */
    uint32_t counted; /* chunks that have it */
    uint32_t safe;    /* chunks whose followers have the rows that it wrote */
    gw_status status; /* this and `missed` are for its DONE */
    uint64_t missed;

    /* From the request: see gw_push_body and gw_rows_body. */
    uint64_t op, step, barriers, clock;
    double weight;
    uint32_t verb, rows;
    bool empty, has_rows, joining, program_decides, unscanned, out_of_step, staged;

    bool zero_copy;        /* the gradient is read in place, from the trainer's shared memory */
    uint64_t zero_copy_at; /* its offset there */
    bool told, decided;    /* a staged push has been sent STAGED; has answered with DECIDE */
} gw_rank_push;

typedef struct gw_rank_pull {
    gw_queue_entry entry; /* in its lane's queue, or in the shard's `readers` */
    uint64_t serial, op, step;
    uint32_t cursor; /* the next chunk, or fragment of a lookup, to send */
    uint32_t plane;  /* of a PULL */
    uint32_t verb;   /* of a lookup: a gw_rows_verb */
    bool narrow;     /* the values are sent in the tensor's 16-bit wire type */
} gw_rank_pull;

/* What a STORE does to each chunk. */
typedef struct gw_write {
    uint32_t plane;
    uint32_t writer; /* 1 + the rank, if it has staged the open step; otherwise 0 */
    uint64_t number; /* the count of updates, or which replacement of the mean this is */
    bool keeps_master;
} gw_write;

typedef enum {
    GW_STORE_FINISHED,
    GW_STORE_YIELDING,   /* to another rank's write, which may make this one's chunks needless */
    GW_STORE_FETCHING,   /* its chunks from the trainer */
    GW_STORE_COPYING,    /* until the followers have every chunk */
    GW_STORE_BACKING_OFF /* until the snapshot that refused it a lock has been taken */
} gw_store_state;

typedef struct gw_rank_store {
    gw_queue_entry entry; /* in its lane's queue while it can use a buffer, or stalled */
    uint64_t serial, op;
    gw_write write;
    gw_store_phase phase;
    gw_store_state state;
    uint32_t attempt;               /* at supplying initial values, or 0 for any other write */
    uint32_t cursor, counted, safe; /* chunks asked for, written, and replicated */
} gw_rank_store;

/* What a rank that is writing holds back: see requests/locks.h. */
typedef enum { GW_UNLOCKED, GW_LOCKS_STEP, GW_LOCKS_SNAPSHOTS } gw_lock;

struct gw_rank_state {
    gw_shard *shard;
    uint32_t rank;
    gw_rank_push push;
    gw_hyper *hyper;        /* of a parked or asynchronous push; the memory is reused */
    struct gw_batch *batch; /* of a request on a table, until a step takes it over */
    gw_rank_pull pull;
    gw_rank_store store;
    gw_lock lock;
    struct gw_sync_rank *sync;
    struct gw_rank_clock *clock; /* for mode=async */
};

/* Whether the rank has no push under way, nor a table's write or lookup. */
static inline bool gw_rank_is_idle(const gw_rank_state *rs)
{
    return rs->push.state == GW_PUSH_NONE || rs->push.state == GW_PUSH_FINISHED;
}

/* Whether a request is the rank's latest one, sent again. */
static inline bool gw_push_is_repeat(const gw_rank_state *rs, const gw_request_head *request)
{
    return rs->push.state != GW_PUSH_NONE && rs->push.op == request->op;
}

static inline bool gw_push_is_undecided(const gw_rank_state *rs)
{
    return rs->push.state == GW_PUSH_ADMITTED && rs->push.staged && !rs->push.decided;
}

#endif
