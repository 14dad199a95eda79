/* An engine's state, shared by the files of this directory. */
#ifndef GW_SERVER_ENGINE_STATE_H
#define GW_SERVER_ENGINE_STATE_H

#include "common/list.h"
#include "common/squares.h"
#include "common/view.h"
#include "server/engine/async.h"
#include "server/engine/clocks.h"
#include "server/engine/copies.h"
#include "server/engine/engine.h"

enum {
    GW_PUSH_WINDOW = 8, /* slots that one lane may have been granted */
    GW_PULL_WINDOW = 8, /* versions that one lane may hold */
    GW_LOOPBACK_WINDOW = 4,
    GW_MAX_WAITING = 16 /* slots that one chunk keeps before it sums them */
};

typedef struct gw_shard gw_shard;
typedef struct gw_lane gw_lane;
typedef struct gw_shard_table gw_shard_table; /* table.h */
typedef struct gw_batch gw_batch;
typedef struct gw_upload gw_upload;
typedef struct gw_rounds gw_rounds;

/* A place in a queue that is kept by urgency. */
typedef struct gw_turn {
    gw_link link;
    uint64_t urgency;
} gw_turn;

/* Free, granted to a lane, or filled and waiting in a chunk. */
typedef struct gw_slot {
    gw_link link;
    gw_span span;
    gw_lane *lane; /* while granted */
    gw_time granted;
    uint32_t tensor, position, bytes;
    uint64_t op;
    float weight;
    bool lent; /* it stands for a trainer's own memory */
} gw_slot;

struct gw_chunk {
    gw_shard *shard;
    uint64_t index; /* within the tensor */
    uint32_t elements;
    bool has_values;
    uint64_t step; /* steps closed: in sync, the shard's or one more */
    uint64_t updates;
    gw_block *planes[GW_PLANE_COUNT];
    struct gw_bucket *bucket; /* of a table, which has no elements or planes */
    gw_async_chunk *async;    /* under mode=async */

    /* The open step. */
    uint64_t *counted; /* a bit for each rank */
    uint32_t counted_count, waiting_count;
    bool sealed; /* it takes no more gradients, and awaits the decision */
    double weight;
    gw_block *
        partial; /* the sum of slots that could not wait, or the means that a bucket has proposed */
    gw_link waiting; /* slots, in the order they arrived */
    gw_link foldable, stalled;

    /* For its other copies, and its next owner. */
    uint64_t version;
    uint64_t barriers;    /* of its last step */
    gw_mark *marks;       /* for each rank */
    gw_copy *copies;      /* GW_MAX_FOLLOWERS of them; NULL if nobody follows it */
    gw_proposal proposal; /* it takes no gradient meanwhile */
    gw_proposal news;     /* rows that were written, until the followers have them */
};

typedef enum {
    GW_PUSH_NONE,
    GW_PUSH_PARKED,   /* announced for a step that is not open yet */
    GW_PUSH_ADMITTED, /* announced for the open step */
    GW_PUSH_STORING,  /* first values or state, not a gradient */
    GW_PUSH_FINISHED  /* kept, so that a repeat gets the same answer */
} gw_push_state;

typedef struct gw_seat_push {
    gw_turn turn;    /* in its lane's queue while it can use a slot */
    uint64_t serial; /* of the lane that last announced it */
    uint64_t op, step, barriers, clock, detail;
    double weight;
    gw_push_state state;
    gw_status status;
    uint32_t cursor, counted, plane, attempt;
    uint32_t rows; /* in a table's batch */
    uint32_t safe; /* chunks whose followers have what was stored */
    bool empty, joining, lent, by_hand;
    uint64_t lent_at;
    bool staged, told, decided; /* it has two phases; was sent STAGED; has answered */
} gw_seat_push;

typedef struct gw_seat_pull {
    gw_turn turn; /* in its lane's queue, or among the shard's readers until a chunk closes */
    uint64_t serial, op, step;
    uint32_t cursor, plane;
    bool narrow;
} gw_seat_pull;

/* One rank's dealings with one shard. */
typedef struct gw_seat {
    gw_shard *shard;
    uint32_t rank;
    uint64_t from;     /* no step below this waits for the rank */
    uint64_t reminded; /* 1 + the last step for which it was sent AWAITED */
    gw_hyper *parked;  /* of a parked or asynchronous push; kept for the next */
    gw_seat_push push;
    gw_seat_pull pull;
    gw_batch *batch; /* of its request on a table, until a step takes it over */
    gw_seat_clock clock;
} gw_seat;

typedef enum { GW_NOBODY, GW_REPLACEMENT, GW_FOUNDER } gw_authority;

/* An open step that has two phases. */
typedef struct gw_phases {
    bool wanted;
    uint32_t sealed_count;
    gw_squares squares;
    gw_authority authority; /* of the trainer whose decision this is */
    bool applies, resolved;
    double scale;
} gw_phases;

/* The chunks of one tensor that this engine owns. A shadow has those that it follows, and no seats.
 */
struct gw_shard {
    gw_engine *engine;
    uint32_t tensor;
    gw_spec spec; /* owns its name */
    gw_layout layout;
    uint32_t chunk_count, valued_count;
    gw_chunk *chunks;
    gw_seat *seats;
    gw_shard_table *table; /* NULL for a dense tensor */
    gw_upload *uploads;    /* under mode=rounds, for each rank; NULL until the first */
    gw_link in_engine, readers;
    uint32_t attempt; /* the latest try at supplying first values */
    bool shadow;
    bool storing; /* some STORE may be waiting for followers */

    /* Chunks that came from several engines can be at any steps. As this epoch began: */
    uint64_t furthest, first_free; /* the highest step, and the first that none had sealed */
    uint32_t ahead_count;          /* chunks that had closed the open step */

    uint64_t step;  /* closed in every chunk; the open step has this number */
    uint64_t limit; /* no chunk may close this step yet: a checkpoint is being cut */
    bool in_cut;    /* is to be held when it reaches `limit` */
    bool overdue;   /* for the cut: its open step no longer waits for a quorum */
    uint64_t cut_barriers;
    gw_hyper applied; /* as of the last step */

    /* Under mode=async */
    gw_hyper founding; /* what `applied` was when the founders came */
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
    gw_options options; /* with the hyperparameters of its first push */
    gw_phases phases;
    bool conflicted;
    char *conflict; /* in words */
};

struct gw_lane {
    gw_engine *engine;
    gw_conn *conn;
    gw_link in_engine, ready, hungry;
    gw_time arrived;
    gw_open open;
    bool asked, opened;
    bool follower;         /* it sent FOLLOW in place of OPEN */
    bool held, resumed;    /* it was sent HOLD and not yet OPENED; it has answered */
    gw_link pushes, pulls; /* seats */
    gw_link grants;        /* slots */
    uint32_t grant_count;
    gw_link uploads;    /* under mode=rounds, where the window adapts to the link */
    uint32_t window;    /* or 0 */
    gw_time round_trip; /* the shortest */
    gw_block *holds[GW_PULL_WINDOW];
};

typedef struct gw_delay {
    gw_time unreported, until;
} gw_delay;

typedef struct gw_peer {
    gw_delay delay;
    gw_view_trainer view;
    uint64_t entered; /* barriers */
    uint64_t serial;  /* of its latest lane */
    gw_lane *lane;
    bool owes_resume;
} gw_peer;

typedef struct gw_snapshot gw_snapshot;

struct gw_engine {
    gw_engine_config config;
    gw_store store;
    gw_view view;
    uint32_t number; /* within the job */
    uint32_t trainers, words;
    gw_peer *peers;
    bool has_replacements, broken;

    gw_buf holdings;                                   /* by tensor */
    gw_buf listed_delays, listed_steps, listed_tables; /* kept from one report to the next */
    gw_link shards, shadows, lanes, unopened;
    uint32_t unopened_count;
    uint64_t bookkeeping;           /* bytes that shards take besides their blocks */
    uint64_t batch_bytes, afforded; /* see gw_engine_room() */
    bool saving;                    /* the job has a checkpoint_dir */
    gw_link begun;                  /* shards, oldest first */
    gw_link held_back;              /* seats whose pulls wait for slower trainers, oldest first */

    /* Work that gw_engine_settle() has yet to do. */
    gw_link dirty;         /* shards in which any chunk may now close */
    gw_link ready, hungry; /* lanes; the hungry wait for a slot */
    gw_link stalled;       /* chunks that wait for the quota */
    uint64_t swept;        /* elements worked on for `dirty`, since the last break */
    bool on_break;

    gw_slot *slots, loans[GW_MAX_WAITING];
    gw_link free_slots, foldable;
    uint32_t window;

    /* This epoch's copies. */
    gw_feed **feeds; /* by engine; NULL for one that follows nothing here */
    uint32_t feed_count;
    gw_link busy_feeds, follows;
    uint64_t changes;     /* proposed so far */
    uint64_t unconfirmed; /* trusted copies that are not level */
    bool holding;
    gw_buf draft;

    uint64_t gate; /* the step of the next periodic checkpoint */
    bool gate_reported;
    gw_snapshot *snapshot;
    gw_rounds *rounds; /* NULL under another mode */

    gw_report report;
    gw_time next_report, last_data;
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

static inline uint32_t gw_plane_bytes(const gw_chunk *chunk, gw_plane plane)
{
    return chunk->elements * (uint32_t)gw_dtype_size(gw_plane_dtype(&chunk->shard->spec, plane));
}

static inline uint32_t gw_wire_bytes(const gw_chunk *chunk)
{
    return chunk->elements * (uint32_t)gw_dtype_size(gw_wire_dtype(&chunk->shard->spec));
}

/* Loopback has no delay to cover, and fewer chunks under way stay in the cache. */
static inline uint32_t gw_lane_window(const gw_lane *lane, uint32_t usual)
{
    return lane->conn->loopback ? GW_MIN(usual, (uint32_t)GW_LOOPBACK_WINDOW) : usual;
}

static inline uint32_t gw_grant_window(const gw_lane *lane)
{
    return lane->window ? lane->window : gw_lane_window(lane, lane->engine->window);
}

/* The seat's lane, if it is still the one with that serial. */
static inline gw_lane *gw_seat_lane(const gw_seat *seat, uint64_t serial)
{
    gw_lane *lane = seat->shard->engine->peers[seat->rank].lane;
    return lane && lane->open.serial == serial ? lane : NULL;
}

static inline bool gw_shard_async(const gw_shard *shard)
{
    return shard->options.mode == GW_MODE_ASYNC;
}

static inline bool gw_seat_undecided(const gw_seat *seat)
{
    return seat->push.state == GW_PUSH_ADMITTED && seat->push.staged && !seat->push.decided;
}

/* engine.c */
void gw_engine_settle(gw_engine *engine);
void gw_engine_tell(gw_engine *engine, const gw_msg *msg);
void gw_engine_break(gw_engine *engine, const gw_shard *shard, const gw_error *why);

void gw_engine_out_of_memory(gw_engine *engine);
gw_block *gw_engine_block(gw_engine *engine, uint32_t bytes, bool published); /* NULL: it broke */
gw_block *gw_engine_take_draft(gw_engine *engine);
void gw_chunk_retry(gw_chunk *chunk); /* after waiting for the quota or for followers */

/* holdings.c */
gw_shard *gw_shard_find(const gw_engine *engine, uint32_t tensor);
gw_shard *gw_shadow_find(const gw_engine *engine, uint32_t tensor);
gw_chunk *gw_shard_chunk(const gw_shard *shard, uint64_t index); /* takes NULL */
gw_status gw_holding_create(gw_engine *engine, const gw_declaration *create, gw_error *err);
gw_status gw_holding_amend(gw_engine *engine, const gw_declaration *amended, gw_error *err);
void gw_holding_drop(gw_engine *engine, uint32_t tensor);
gw_status gw_holdings_rebuild(gw_engine *engine, gw_error *err);
void gw_holdings_free(gw_engine *engine);

/* epochs.c */
void gw_epoch_begin(gw_engine *engine);
void gw_epoch_end(gw_engine *engine);
void gw_hold_review(gw_engine *engine);
bool gw_on_resume(gw_lane *lane, gw_seat *seat, const gw_transfer *resume);
void gw_on_resumed(gw_lane *lane);

/* marks.c */
void gw_mark_count(gw_chunk *chunk, const gw_seat *seat);
void gw_marks_void(gw_chunk *chunk);
uint32_t gw_marks_recall(gw_seat *seat);  /* sets its push's status; the chunks that have it */
bool gw_marks_await(const gw_seat *seat); /* its push is sealed, and yet to be announced again */
void gw_shard_take_stock(gw_shard *shard);
void gw_shard_recount(gw_shard *shard);

/* lanes.c */
void gw_lane_close(gw_lane *lane);
void gw_lane_release(gw_lane *lane);
/* Whether the token that the lane has proved is good for this rank. */
bool gw_lane_may_be(const gw_lane *lane, uint32_t rank);
void gw_lanes_review(gw_engine *engine);

/* shard.c. With no `text` in the declaration, its chunks have no contents. */
gw_status gw_shard_create(gw_engine *engine, const gw_declaration *create, bool shadow,
                          gw_shard **out, gw_error *err);
gw_status gw_shard_amend(gw_shard *shard, const gw_options *options, gw_error *err);
gw_status gw_engine_afford(const gw_engine *engine, uint64_t chunks, uint64_t bytes, bool saving,
                           gw_error *err);
void gw_shard_free(gw_shard *shard);
void gw_seat_reset(gw_seat *seat);
/* Bytes that blocks and batches may still grow by. If fewer than `wanted`, `why` is filled. */
uint64_t gw_engine_room(gw_engine *engine, uint64_t wanted, gw_error *why);

/* steps.c: who a step waits for, and when it closes. Handlers return false for a breach of
 * protocol. */
bool gw_on_enter(gw_lane *lane, gw_seat *seat, const gw_transfer *enter);
bool gw_on_skip(gw_lane *lane, gw_seat *seat, const gw_transfer *skip);
bool gw_on_push(gw_lane *lane, gw_seat *seat, const gw_transfer *push);
bool gw_step_plausible(const gw_shard *shard, const gw_transfer *push);
void gw_step_conflict(gw_shard *shard, const char *first_has, uint32_t rank, const char *it_has);
void gw_step_compare(gw_shard *shard, uint32_t rank, const gw_hyper *hyper);
void gw_step_begin(gw_shard *shard, uint64_t barriers);
void gw_seat_review(gw_seat *seat);
void gw_step_remind(gw_shard *shard);
void gw_seat_remind(gw_seat *seat);
void gw_push_finish(gw_seat *seat);
bool gw_seat_keep_hyper(gw_seat *seat, const gw_hyper *hyper); /* false if the engine broke */
void gw_sweep_count(const gw_shard *shard, uint64_t elements); /* may start a break */
void gw_shard_touch(gw_shard *shard);
void gw_shard_close_ready(gw_shard *shard);
void gw_chunk_try_close(gw_chunk *chunk);
uint32_t gw_chunk_first_missing(const gw_chunk *chunk); /* a rank, or UINT32_MAX */

/* phases.c: steps that wait for the trainers' decision */
bool gw_on_decide(gw_lane *lane, gw_seat *seat, const gw_transfer *decide);
void gw_push_tell_staged(gw_seat *seat);
void gw_chunk_add_square(gw_chunk *chunk);
void gw_chunk_seal(gw_chunk *chunk);
void gw_phases_review(gw_shard *shard);
void gw_phases_tick(gw_shard *shard);
bool gw_phases_at_rest(const gw_shard *shard); /* staged, and no request waits for it */

/* urgency.c. Does nothing to a turn that is queued. */
void gw_queue_add(gw_link *queue, gw_turn *turn, const gw_shard *shard);

/* loans.c: gradients that are read in place */
bool gw_seat_lends(const gw_seat *seat);
void gw_push_take_loan(gw_lane *lane, gw_seat *seat, const gw_transfer *push);
bool gw_chunk_take_loans(gw_chunk *chunk); /* if true, the caller must sum its slots at once */
gw_slot *gw_loan_slot(const gw_chunk *chunk, const gw_seat *seat); /* to be summed at once */

/* inbox.c: slots, grants and arriving payloads */
bool gw_on_store(gw_lane *lane, gw_seat *seat, const gw_transfer *store);
void gw_store_finish(gw_seat *seat);
void gw_stores_review(gw_shard *shard);
gw_slot *gw_granted_slot(const gw_lane *lane, const gw_msg *data);
void gw_on_data(gw_lane *lane, gw_slot *slot);
void gw_push_wake(gw_seat *seat);
void gw_push_take_inline(gw_seat *seat, gw_bytes data);
void gw_chunk_add(gw_chunk *chunk, gw_seat *seat, gw_slot *slot);
void gw_chunk_count(gw_chunk *chunk, gw_seat *seat, gw_slot *slot);
void gw_lane_grant(gw_lane *lane);
/* Grants a slot for the position at the push's cursor, and moves that on. False: wait. */
bool gw_seat_grant(gw_lane *lane, gw_seat *seat, uint64_t chunk, uint32_t bytes);
void gw_slot_free(gw_engine *engine, gw_slot *slot);

/* update.c: the arithmetic on one chunk */
void gw_chunk_fold(gw_chunk *chunk);
bool gw_chunk_apply(gw_chunk *chunk); /* false if it must wait for the quota */
void gw_chunk_clear(gw_chunk *chunk);
void gw_chunk_store(gw_chunk *chunk, gw_plane plane, const void *data);
void gw_chunk_mark_valued(gw_chunk *chunk);

/* delays.c: stragglers */
void gw_delays_charge(gw_engine *engine, uint32_t rank, gw_time since);
void gw_delays_note_whole(const gw_seat *seat);
void gw_delays_report(gw_engine *engine, const gw_shard *oldest, gw_msg *report); /* sends it */

/* pulls.c */
bool gw_on_pull(gw_lane *lane, gw_seat *seat, const gw_transfer *pull);
void gw_pull_begin(gw_seat *seat, const gw_transfer *pull); /* once seat->pull is filled in */
void gw_readers_wake(gw_shard *shard);
void gw_lane_serve_pulls(gw_lane *lane);

/* cut.c: holding every chunk at one step */
void gw_cut_control(gw_engine *engine, const gw_msg *msg);
void gw_cut_step_closed(gw_shard *shard);
void gw_cut_tick(gw_engine *engine);
void gw_cut_discard(gw_engine *engine);

#endif
