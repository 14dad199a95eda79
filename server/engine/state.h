/* An engine's lanes and inbox, and the calls between the files of this directory. */
#ifndef GW_SERVER_ENGINE_STATE_H
#define GW_SERVER_ENGINE_STATE_H

#include "common/base/assert.h"
#include "common/proto/view.h"
#include "server/engine/shard.h"

enum {
    GW_PUSH_WINDOW = 8, /* slots that one lane may have been granted */
    GW_PULL_WINDOW = 8, /* versions that one lane may hold */
    GW_LOOPBACK_WINDOW = 4,
    GW_MAX_WAITING = 16 /* slots that one chunk keeps before it sums them */
};

typedef struct gw_lane gw_lane;
typedef struct gw_rounds gw_rounds;

/* Free, granted to a lane, or filled and waiting in a chunk. */
typedef struct gw_slot {
    gw_link link;
    gw_span span;
    gw_lane *lane; /* while granted */
    gw_time granted;
    uint32_t tensor, position, bytes;
    uint64_t op;
    float weight;
    bool zero_copy; /* it stands for a trainer's own memory */
} gw_slot;

struct gw_lane {
    gw_engine *engine;
    gw_conn *conn;
    gw_link in_engine, ready, hungry;
    gw_time arrived;
    gw_open open;
    bool asked, opened;
    bool follower;                 /* it sent FOLLOW in place of OPEN */
    bool held, resumed;            /* it was sent HOLD and not yet OPENED; it has answered */
    gw_link pushes, stores, pulls; /* seats */
    gw_link grants;                /* slots */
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

/* What gw_engine_may_copy() last found out. */
typedef struct gw_copy_room {
    uint64_t afforded;
    bool refused; /* anything above that */
    gw_time until;
} gw_copy_room;

struct gw_engine {
    gw_engine_config config;
    gw_store store;
    gw_view view;
    uint32_t number; /* within the job */
    uint32_t trainers, words;
    gw_peer *peers;
    bool has_replacements, broken;
    bool has_quorum; /* some tensor has, so any trainer may get out of step in any tensor */

    gw_buf holdings;                                   /* by tensor */
    gw_buf listed_delays, listed_steps, listed_tables; /* kept from one report to the next */
    gw_link shards, shadows, lanes, unopened;
    uint32_t unopened_count;
    uint64_t bookkeeping;           /* bytes that shards take besides their blocks */
    uint64_t batch_bytes, afforded; /* see gw_engine_room() */
    uint64_t restored_overhead;     /* see gw_engine_admit() */
    gw_copy_room copy_room;
    bool has_model;    /* the job has a tensor that is not scratch */
    bool saving;       /* the job has a checkpoint_dir */
    gw_link begun;     /* shards, oldest first */
    gw_link held_back; /* seats whose pulls wait for slower trainers, oldest first */

    /* Work that gw_engine_settle() has yet to do. */
    gw_link dirty;          /* shards in which any chunk may now close */
    gw_link ready, hungry;  /* lanes; the hungry wait for a slot */
    gw_link stalled;        /* chunks that wait for the quota */
    gw_link stalled_pushes; /* seats whose next chunk does, or waits for memory */
    gw_link stalled_stores; /* the same */
    uint64_t swept;         /* elements worked on for `dirty`, since the last break */
    bool on_break;

    gw_slot *slots, loans[GW_MAX_WAITING];
    gw_link free_slots, foldable;
    uint32_t window;

    /* This epoch's copies. */
    gw_feed **feeds; /* by engine; NULL for one that follows nothing here */
    uint32_t feed_count;
    gw_link busy_feeds, follows;
    gw_link full_feeds;   /* changes wait for room in their windows */
    uint64_t changes;     /* proposed so far */
    uint64_t unconfirmed; /* trusted copies that are not level */
    bool holding;
    gw_buf draft;

    uint64_t gate; /* the step of the next periodic checkpoint */
    bool gate_reported;
    gw_snapshot *snapshot;
    uint64_t freeze_id; /* of a FREEZE that is put off, or 0 */
    bool freeze_is_trial;
    uint32_t cut_locks; /* seats with GW_LOCKS_CUTS */
    gw_rounds *rounds;  /* NULL under another mode */

    gw_report report;
    gw_time next_report, last_data;
};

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
void gw_lane_release(gw_lane *lane); /* sends OPENED */
void gw_lane_done(gw_lane *lane, const gw_shard *shard, uint64_t op, gw_status status,
                  uint64_t detail, const char *text);
/* Whether the token that the lane has proved is good for this rank. */
bool gw_lane_may_be(const gw_lane *lane, uint32_t rank);
void gw_lanes_review(gw_engine *engine);

/* shard.c. With no `text` in the declaration, its chunks have no contents. */
gw_status gw_shard_create(gw_engine *engine, const gw_declaration *create, bool shadow,
                          gw_shard **out, gw_error *err);
gw_status gw_shard_amend(gw_shard *shard, const gw_options *options, gw_error *err);
void gw_shard_free(gw_shard *shard);
void gw_seat_reset(gw_seat *seat);

/* memory.c. `copy` counts the room that is kept for a checkpoint's old versions. */
gw_status gw_engine_afford(const gw_engine *engine, uint64_t bytes, bool copy, gw_error *err);
/* The check for what is declared or restored. */
gw_status gw_engine_admit(const gw_engine *engine, uint64_t bytes, uint64_t bookkeeping,
                          gw_error *err);
/* False if a save is under way, and memory has no room for the old versions and `bytes` more. */
bool gw_engine_may_copy(gw_engine *engine, uint64_t bytes);
/* Bytes that blocks and batches may still grow by. If fewer than `wanted`, `why` is filled. */
uint64_t gw_engine_room(gw_engine *engine, uint64_t wanted, gw_error *why);

/* steps.c: who a step waits for, and when it closes. Handlers return false for a breach of
 * protocol. */
bool gw_on_enter(gw_lane *lane, gw_seat *seat, const gw_transfer *enter);
bool gw_on_peek(gw_lane *lane, gw_seat *seat, const gw_transfer *peek);
const gw_hyper *gw_seat_first_hyper(const gw_seat *seat); /* for a rank that has yet to push */
bool gw_on_skip(gw_lane *lane, gw_seat *seat, const gw_transfer *skip);
bool gw_on_push(gw_lane *lane, gw_seat *seat, const gw_transfer *push);
bool gw_step_plausible(const gw_shard *shard, const gw_transfer *push);
void gw_step_conflict(gw_shard *shard, uint32_t first, const char *first_has, uint32_t rank,
                      const char *it_has);
void gw_step_offer_hyper(gw_shard *shard, uint32_t rank, gw_say say, const gw_hyper *hyper);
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
void gw_store_finish(gw_seat *seat); /* of a table's rows */
void gw_push_stall(gw_seat *seat);
bool gw_pushes_resume(gw_engine *engine); /* false if none that is stalled can go on */
gw_slot *gw_granted_slot(const gw_lane *lane, const gw_msg *data);
void gw_on_data(gw_lane *lane, gw_slot *slot);
void gw_push_wake(gw_seat *seat);
void gw_push_take_inline(gw_seat *seat, gw_bytes data);
void gw_chunk_add(gw_chunk *chunk, gw_seat *seat, gw_slot *slot);
void gw_chunk_count(gw_chunk *chunk, gw_seat *seat, gw_slot *slot);
void gw_lane_grant(gw_lane *lane);
/* Grants a slot for the position at the push's cursor, and moves that on. False: wait. */
bool gw_seat_grant(gw_lane *lane, gw_seat *seat, uint64_t chunk, uint32_t bytes);
/* The same for any request and its cursor. */
bool gw_lane_grant_next(gw_lane *lane, const gw_shard *shard, uint64_t op, uint32_t *cursor,
                        uint64_t chunk, uint32_t bytes);
/* Sends a GRANT or a CHECK that has its tensor and op, with the slot filled in. */
void gw_slot_grant(gw_lane *lane, gw_slot *slot, uint32_t position, uint32_t bytes, gw_msg *grant);
void gw_slot_take_back(gw_lane *lane, gw_slot *slot);
void gw_slot_free(gw_engine *engine, gw_slot *slot);

/* stores.c: writes to a dense tensor, and their locks */
bool gw_on_store(gw_lane *lane, gw_seat *seat, const gw_transfer *request);
bool gw_on_relock(gw_lane *lane, gw_seat *seat, const gw_transfer *request);
bool gw_store_grant_one(gw_lane *lane, gw_seat *seat); /* false if the lane has to wait */
void gw_store_take(gw_seat *seat, const gw_slot *slot);
void gw_store_cancel(gw_seat *seat);
void gw_stores_review(gw_shard *shard);
bool gw_stores_resume(gw_engine *engine); /* false if none that is stalled can go on */

/* staged.c: reading and changing chunks whose step is staged */
bool gw_step_is_staged(const gw_shard *shard, uint64_t step); /* and not yet decided */
void gw_staged_read_mean(const gw_chunk *chunk, gw_block *out);
void gw_staged_measure(gw_chunk *chunk); /* sets its `square` */
/* That replacement of the mean is not finite somewhere, and must be applied nowhere. */
void gw_staged_spoil(gw_shard *shard, uint64_t number);
bool gw_staged_may_apply(const gw_shard *shard, bool only_if_replaced);
void gw_staged_tell_squares(gw_lane *lane, const gw_shard *shard, uint64_t op);
bool gw_staged_wants(const gw_chunk *chunk, const gw_write *write); /* or an earlier one stands */
void gw_staged_clear(gw_chunk *chunk);
void gw_chunk_write(gw_chunk *chunk, const gw_write *write, const void *data); /* staged or not */
uint64_t gw_chunk_former_updates(const gw_chunk *chunk); /* as gw_chunk_former() */
uint32_t gw_chunk_former_overflow(const gw_chunk *chunk);

/* leases.c: who may write a stored array */
bool gw_on_put(gw_lane *lane, const gw_transfer *put); /* a STORE that has a lease */
void gw_shard_end_lease(gw_shard *shard);              /* takes NULL */

/* update.c: the arithmetic on one chunk */
gw_block *gw_chunk_block(gw_chunk *chunk, uint32_t bytes, bool published); /* NULL: it broke */
void gw_chunk_fold(gw_chunk *chunk);
bool gw_chunk_may_copy(const gw_chunk *chunk); /* false if a change must wait for a save */
bool gw_chunk_has_room(const gw_chunk *chunk); /* in the quota, for what a change would copy */
bool gw_chunk_apply(gw_chunk *chunk);          /* false if it must wait for the quota */
void gw_chunk_clear(gw_chunk *chunk);
void gw_chunk_store(gw_chunk *chunk, gw_plane plane, const void *data, bool keeps_master);
void gw_chunk_mark_valued(gw_chunk *chunk);

/* delays.c: stragglers */
void gw_delays_charge(gw_engine *engine, uint32_t rank, gw_time since);
void gw_delays_note_whole(const gw_seat *seat);
void gw_delays_list(gw_engine *engine, const gw_shard *oldest, gw_buf *out); /* for a report */

/* reports.c */
void gw_engine_report(gw_engine *engine);

/* pulls.c */
bool gw_on_pull(gw_lane *lane, gw_seat *seat, const gw_transfer *pull);
void gw_pull_begin(gw_seat *seat, const gw_transfer *pull); /* once seat->pull is filled in */
void gw_readers_wake(gw_shard *shard);
void gw_lane_serve_pulls(gw_lane *lane);

/* Scratch tensors count in the job's step only if it has no others, as when it merely averages. */
static inline void gw_shard_report_step(const gw_shard *shard)
{
    gw_engine *engine = shard->engine;
    if (shard->step > engine->report.top_step &&
        !(engine->has_model && gw_spec_is_scratch(&shard->spec)))
        engine->report.top_step = shard->step;
}

/* cut.c: holding every chunk at one step */
void gw_cut_control(gw_engine *engine, const gw_msg *msg);
bool gw_cut_freeze(gw_engine *engine);         /* if a FREEZE was put off and need be no longer */
bool gw_cut_is_pending(const gw_shard *shard); /* it is, or is about to be, frozen or held */
void gw_cut_step_closed(gw_shard *shard);
void gw_cut_tick(gw_engine *engine);
void gw_cut_discard(gw_engine *engine);

#endif
