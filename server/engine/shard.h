/* What an engine keeps of one tensor: its chunks, its open step, and a seat for each rank. */
#ifndef GW_SERVER_ENGINE_SHARD_H
#define GW_SERVER_ENGINE_SHARD_H

#include "common/base/list.h"
#include "common/math/squares.h"
#include "common/proto/placement.h"
#include "server/engine/async.h"
#include "server/engine/clocks.h"
#include "server/engine/copies.h"
#include "server/engine/engine.h"

typedef struct gw_shard gw_shard;
typedef struct gw_shard_table gw_shard_table; /* table.h */
typedef struct gw_batch gw_batch;
typedef struct gw_upload gw_upload;

/* A place in a queue that is kept by urgency. */
typedef struct gw_turn {
    gw_link link;
    uint64_t urgency;
} gw_turn;

/* What trainers have done to a chunk while its step is staged. */
typedef struct gw_staged_changes {
    uint64_t replaced; /* which replacement the mean is, from 1; 0 if it is the gradients' */
    double square;     /* of the gradients' mean, if that has been replaced */
    bool spoiled;      /* that replacement is not finite, in this chunk or another */
    bool written;
    uint32_t writers[GW_PLANE_UPDATES + 1]; /* by plane: 1 + the rank whose write stands, or 0 */
    uint64_t updates;                       /* before the first write */
    uint32_t overflow;                      /* of the former planes */
} gw_staged_changes;

struct gw_chunk {
    gw_shard *shard;
    uint64_t index; /* within the tensor */
    uint32_t elements;
    bool has_values;
    uint32_t overflow; /* a gw_overflow: see overflow.h */
    uint64_t step;     /* steps closed: in sync, the shard's or one more */
    uint64_t updates;
    gw_block *planes[GW_PLANE_COUNT];
    struct gw_bucket *bucket; /* of a table, which has no elements or planes */
    gw_async_chunk *async;    /* under mode=async */

    /* The open step. */
    uint64_t *counted; /* a bit for each rank */
    uint32_t counted_count, waiting_count;
    bool trains; /* a push that has a gradient, or rows, and weight has counted */
    bool sealed; /* it takes no more gradients, and awaits the decision */
    double weight;
    gw_block *partial; /* the sum of slots that could not wait, or a bucket's proposed means */
    gw_link waiting;   /* slots, in the order they arrived */
    gw_link foldable, stalled;
    double square; /* of the mean, once it is sealed */
    gw_staged_changes staged;
    gw_block *former[GW_PLANE_COUNT]; /* the planes that were written while it is staged */

    /* For its other copies, and its next owner. */
    uint64_t version;
    uint64_t barriers;    /* of its last step */
    gw_mark *marks;       /* for each rank; set when its push is counted, before it is applied */
    gw_copy *copies;      /* GW_MAX_FOLLOWERS of them; NULL if nobody follows it */
    gw_proposal proposal; /* it takes no gradient meanwhile */
    gw_proposal news;     /* written rows or a replaced mean, until the followers have that */
};

typedef enum {
    GW_PUSH_NONE,
    GW_PUSH_PARKED,   /* announced for a step that is not open yet */
    GW_PUSH_ADMITTED, /* announced for the open step */
    GW_PUSH_STORING,  /* a table's lookup or write, not a gradient */
    GW_PUSH_FINISHED  /* kept, so that a repeat gets the same answer */
} gw_push_state;

typedef struct gw_seat_push {
    gw_turn turn;    /* in its lane's queue while it can use a slot */
    uint64_t serial; /* of the lane that last announced it */
    uint64_t op, step, barriers, clock, detail;
    double weight;
    gw_push_state state;
    gw_status status;
    uint32_t cursor, counted, plane;
    uint32_t rows; /* in a table's batch */
    uint32_t safe; /* chunks whose followers have what was stored */
    bool empty, has_rows, joining, zero_copy, by_hand, unscanned, out_of_step;
    uint64_t lent_at;
    bool staged, told, decided; /* it has two phases; was sent STAGED; has answered */
} gw_seat_push;

typedef struct gw_seat_pull {
    gw_turn turn; /* in its lane's queue, or among the shard's readers until a chunk closes */
    uint64_t serial, op, step;
    uint32_t cursor, plane;
    bool narrow;
} gw_seat_pull;

/* What a STORE does to each chunk. */
typedef struct gw_write {
    uint32_t plane;
    uint32_t writer; /* 1 + the rank, if it has staged the open step; otherwise 0 */
    uint64_t number; /* the count of updates, or which replacement of the mean this is */
    bool keeps_master;
} gw_write;

typedef enum {
    GW_STORE_FINISHED,
    GW_STORE_YIELDING, /* to another rank's, which may make its chunks needless */
    GW_STORE_FETCHING,
    GW_STORE_COPYING,    /* until the followers have every chunk */
    GW_STORE_BACKING_OFF /* until the checkpoint that refused it a lock is cut */
} gw_store_state;

typedef struct gw_seat_store {
    gw_turn turn; /* in its lane's queue while it can use a slot */
    uint64_t serial, op;
    gw_write write;
    gw_store_phase phase;
    gw_store_state state;
    uint32_t attempt, cursor, counted, safe;
} gw_seat_store;

/*
 * Writes that a checkpoint would contain, and that have begun but were never unlocked. No
 * checkpoint is cut while a writer holds its lock, so any that a cut finds were left by a trainer
 * that died.
 */
typedef struct gw_open_writes {
    uint64_t step;   /* they are forgotten once training has gone on from this step */
    uint32_t planes; /* a bit for each */
} gw_open_writes;

/* What a rank that is writing holds back: see stores.c. */
typedef enum { GW_UNLOCKED, GW_LOCKS_STEP, GW_LOCKS_CUTS } gw_lock;

/* One rank's dealings with one shard. */
typedef struct gw_seat {
    gw_shard *shard;
    uint32_t rank;
    uint64_t from;     /* no step below this waits for the rank */
    uint64_t reminded; /* 1 + the last step for which it was sent AWAITED */
    gw_hyper *parked;  /* of a parked or asynchronous push; kept for the next */
    gw_seat_push push;
    gw_seat_pull pull;
    gw_seat_store store;
    gw_lock lock;
    gw_batch *batch; /* of its request on a table, until a step takes it over */
    gw_seat_clock clock;
} gw_seat;

typedef enum { GW_NOBODY, GW_REPLACEMENT, GW_INITIAL_MEMBER } gw_authority;

/* Whose hyperparameters a step takes. Each kind overrides those before it. */
typedef enum {
    GW_SAY_NONE,
    GW_SAY_UNAWAITED, /* a replacement's decision, which some engines may not wait for */
    GW_SAY_OUT_OF_STEP,
    GW_SAY_IN_STEP
} gw_say;

/* An open step that has two phases. */
typedef struct gw_phases {
    bool wanted;
    bool asked; /* by its first push, and not just for the norm of an unscanned gradient */
    uint32_t sealed_count;
    gw_squares squares;     /* of the mean as it was staged */
    bool trains;            /* as some chunk has it */
    gw_authority authority; /* of the trainer whose decision this is */
    bool applies, resolved;
    bool only_if_replaced; /* the staged mean is not finite, perhaps on another engine */
    double scale;
} gw_phases;

/*
 * The chunks of one tensor that this engine owns. A shadow has those that it follows, and no seats.
 */
struct gw_shard {
    gw_engine *engine;
    uint32_t tensor;
    gw_spec spec; /* owns its name */
    gw_layout layout;
    uint32_t chunk_count, valued_count, overflowed_count;
    gw_chunk *chunks;
    gw_seat *seats;
    gw_shard_table *table; /* NULL for a dense tensor */
    gw_upload *uploads;    /* under mode=rounds, for each rank; NULL until the first */
    gw_link in_engine, readers;
    uint32_t attempt; /* the latest try at supplying first values */
    uint32_t lease;   /* of a stored array: what a STORE must carry, or 0 if none may write it */
    bool shadow;
    uint64_t half_written; /* 1 + the last step in which a writer was lost before it unlocked */
    bool storing;          /* some write may be waiting, as for followers */
    uint32_t step_locks;   /* seats with GW_LOCKS_STEP */
    gw_open_writes open_writes;

    /* Chunks that came from several engines can be at any steps. As this epoch began: */
    uint64_t furthest, first_free; /* the highest step, and the first that none had sealed */
    uint32_t ahead_count;          /* chunks that had closed the open step */

    uint64_t step;         /* closed in every chunk; the open step has this number */
    uint64_t limit;        /* no chunk may close this step yet: a checkpoint is being cut */
    bool in_snapshot;      /* is to be held when it reaches `limit` */
    bool in_last_snapshot; /* of a job that is ending, so it gets to `limit` even while steps are
                            * paused
                            */
    bool overdue;          /* for the cut: its open step no longer waits for a quorum */
    uint64_t cut_barriers;
    gw_hyper applied;    /* as of the last step that had a push, */
    uint64_t applied_at; /* and the count of closed steps after that one */

    /* Under mode=async */
    gw_hyper founding; /* what `applied` was when the initial members came */
    gw_link held_back; /* seats */
    uint32_t next_lender;

    /* The open step. It has begun once anyone has announced it or a later one. */
    gw_link begun;
    gw_turn dirty;
    uint32_t sweep; /* the next chunk to look at, while it is dirty */
    bool has_loans;
    gw_time since;
    uint64_t led;      /* 1 + the last step in which some rank's gradient was whole, */
    gw_time led_at;    /* and when the first was */
    uint64_t barriers; /* the pushers have left this many behind */
    uint64_t *awaited; /* a bit for each rank */
    uint32_t closed_count, admitted_count, first_rank;
    gw_options options; /* with its hyperparameters, */
    gw_say say;         /* which have this standing, */
    uint32_t say_rank;  /* are this rank's, */
    bool hyper_fixed;   /* and can no longer change once a chunk has used them */
    gw_phases phases;
    /* A step can be decided without a replacement, which must still be told its norm. */
    gw_squares last_squares;
    bool last_trained;
    uint64_t last_resolved; /* 1 + that step */
    bool conflicted;
    char *conflict; /* in words */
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

static inline bool gw_chunk_takes_gradients(const gw_chunk *chunk)
{
    return !chunk->sealed && !chunk->proposal.version;
}

/* The plane as it was before the open step, which is what a checkpoint saves. */
static inline gw_block *gw_chunk_former(const gw_chunk *chunk, gw_plane plane)
{
    return chunk->former[plane] ? chunk->former[plane] : chunk->planes[plane];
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

/* It has no push under way, nor a table's write or lookup. */
static inline bool gw_seat_idle(const gw_seat *seat)
{
    return seat->push.state == GW_PUSH_NONE || seat->push.state == GW_PUSH_FINISHED;
}

static inline bool gw_seat_repeats(const gw_seat *seat, const gw_transfer *request)
{
    return seat->push.state != GW_PUSH_NONE && seat->push.op == request->op;
}

/* An optimizer needs first values, and a mean does not. */
static inline bool gw_shard_lacks_values(const gw_shard *shard)
{
    return shard->valued_count < shard->chunk_count && shard->spec.options.rule != GW_RULE_AVERAGE;
}

static inline bool gw_seat_undecided(const gw_seat *seat)
{
    return seat->push.state == GW_PUSH_ADMITTED && seat->push.staged && !seat->push.decided;
}

#endif
