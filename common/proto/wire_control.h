/* The bodies of the messages between the coordinator and its members. Several types share a body.
 */
#ifndef GW_COMMON_PROTO_WIRE_CONTROL_H
#define GW_COMMON_PROTO_WIRE_CONTROL_H

#include "common/base/clock.h"
#include "common/base/text.h"
#include "common/config/options.h"
#include "common/proto/data_path.h"
#include "common/proto/staleness.h"
#include "common/proto/wire_types.h"

typedef enum { GW_ROLE_TRAINER, GW_ROLE_SERVER } gw_role;

/* Why a rank asks about a tensor's initial values. */
typedef enum { GW_WANT_TO_OFFER, GW_WANT_TO_PUSH, GW_WANT_TO_READ } gw_initial_want;

/* The answer: they are there, the rank is to supply them, or nobody will. */
typedef enum { GW_VERDICT_READY, GW_VERDICT_SUPPLY, GW_VERDICT_NONE } gw_initial_verdict;

/*
 * Why a checkpoint is taken. A trial is an empty one that is never committed, and shows that every
 * server can write. A halt writes nothing either, and only stops a failed job's engines between two
 * iterations.
 */
typedef enum {
    GW_SAVE_ASKED,
    GW_SAVE_PERIODIC,
    GW_SAVE_FINAL,
    GW_SAVE_TRIAL,
    GW_SAVE_HALT
} gw_save_reason;

/* What BY_NAME asks. A put that FOUND lets transfer ends with COMMIT, and all else with RELEASE. */
typedef enum {
    GW_ARRAY_DESCRIBE,
    GW_ARRAY_GET,
    GW_ARRAY_PUT,
    GW_ARRAY_ALIAS,
    GW_ARRAY_REMOVE,
    GW_ARRAY_COMMIT,
    GW_ARRAY_RELEASE
} gw_array_verb;

typedef enum {
    GW_ARRAY_DONE,
    GW_ARRAY_ASK_AGAIN,
    GW_ARRAY_TRANSFER, /* the tensor is kept for the trainer, which is to read or fill it */
    GW_ARRAY_OVERWRITE /* it may write the array in place, while the lease lasts */
} gw_array_answer;

/* Where a checkpoint needs a trainer to pause: nowhere, at its next iteration's end, or at any. */
typedef enum { GW_PAUSE_NOWHERE, GW_PAUSE_AT_NEXT, GW_PAUSE_AT_ANY } gw_pause_wish;

/*
 * JOIN and ADMIT. A first JOIN has job 0. STANDBYS has the coordinator's `address`, and servers' in
 * `settings`. ELSEWHERE has the coordinator's `address` if that is known, and a reason in `host`.
 */
typedef struct gw_join {
    uint64_t job;
    /* random; tells a process that redials after a lost ADMIT from a second one with its rank */
    uint64_t process;
    uint64_t received;
    gw_time patience;
    uint32_t role, rank, incarnation, pid, engines;
    const char *host, *address, *settings;
} gw_join;

/* TRANSPORT */
typedef struct gw_transport_body {
    uint32_t status; /* not GW_OK if a better transport should have worked */
    gw_data_path path;
} gw_transport_body;

/* HEARTBEAT. `received` acknowledges that many numbered messages (channel.h). */
typedef struct gw_heartbeat {
    uint64_t received;
    gw_time stamp; /* the coordinator's clock; members echo the last they saw */
} gw_heartbeat;

/* Where an engine's time has gone. `wire` is all the work outside the kernels. */
typedef struct gw_time_split {
    gw_time accumulate, update, wire, idle;
} gw_time_split;

enum { GW_REPORTED_TENSORS = 256 };

typedef struct gw_tensor_step {
    uint64_t tensor, step;
} gw_tensor_step;

/* What one engine has of a table. */
typedef struct gw_table_size {
    uint64_t tensor, rows, candidates, bytes, refused;
} gw_table_size;

/* An engine's counters, and the open step that has waited longest. */
typedef struct gw_report {
    uint32_t engine;
    uint64_t updates, top_step, late_pushes, bytes_in, bytes_out, model_bytes, held_bytes, regions;
    uint64_t bytes_copied; /* to followers */
    uint64_t chunks_saved; /* in checkpoints */
    gw_time_split time;
    uint32_t stuck_tensor;
    uint64_t stuck_step;
    gw_time stuck_for;
    gw_ranks stuck_on;
    uint32_t stuck_reader; /* 1 + the rank whose pull is held back by `staleness`, or 0 */
    gw_staleness staleness;
    uint64_t resident_bytes; /* of its whole process */
    gw_bytes delays; /* a uint32_t a rank: microseconds waited for it since the last report */
    gw_bytes steps;  /* gw_tensor_step, of its oldest GW_REPORTED_TENSORS shards */
    gw_bytes tables; /* gw_table_size, of as many tables */
} gw_report;

/* DECLARE, DECLARED, CREATE, AMEND, BY_NAME, FOUND */
typedef struct gw_declaration {
    uint64_t id; /* the trainer's request; in CREATE, the serial of a stored array */
    uint32_t tensor, status;
    uint64_t step;
    uint64_t first_step;     /* DECLARED: the step at which this job found it */
    bool after_halt;         /* BY_NAME: its sender has heard of the halt */
    bool saving;             /* CREATE: the job has a checkpoint_dir */
    bool adopts;             /* DECLARED: a stored array of that name gives the initial values */
    uint32_t kind;           /* BY_NAME: a gw_array_verb. FOUND: a gw_array_answer. */
    uint32_t lease;          /* of a stored array: the number that a STORE must carry, or 0 */
    const char *restored_as; /* CREATE: its name in the checkpoint, unless this is empty */
    gw_spec spec;
    gw_hyper hyper;
    const char *text; /* a failure, the checkpoint that CREATE loads from, or an alias's target */
} gw_declaration;

/* ASK_INITIAL, VERDICT, SUPPLIED */
typedef struct gw_initial_body {
    uint32_t tensor;
    uint32_t want;    /* from a trainer: a gw_initial_want */
    uint32_t verdict; /* from the coordinator: a gw_initial_verdict */
    uint32_t attempt; /* counts the ranks that have been told to supply them */
} gw_initial_body;

typedef enum {
    GW_WRITING_BEGINS,
    GW_WRITING_PART_DONE, /* the call has more rows, for which it begins again */
    GW_WRITING_DONE,
    GW_WRITING_FAILED /* and the program is told so */
} gw_writing_stage;

/* WRITING, which the coordinator answers with the same `id` and `tensor` */
typedef struct gw_writing {
    uint64_t id;
    uint32_t tensor;
    uint32_t plane;  /* a gw_plane or GW_PLANE_UPDATES; 0 for a table */
    uint32_t stage;  /* gw_writing_stage */
    bool after_halt; /* the trainer has heard HALT */
} gw_writing;

typedef struct gw_drop_body {
    uint32_t tensor;
} gw_drop_body;

/* BARRIER, RELEASE, IDLE */
typedef struct gw_barrier_body {
    uint64_t count;
    uint64_t digest;    /* of the sender's step counters; in RELEASE, 0 unless all agreed */
    uint64_t steps;     /* BARRIER: the sender's synchronous pushes since its last barrier */
    uint32_t passed_by; /* RELEASE: 1 + a rank that trained past the barrier and closed, or 0 */
    bool alone;         /* RELEASE: for a late site, which gets back only its own numbers */
    uint32_t reduction, status;
    gw_bytes numbers; /* of an all-reduce */
    const char *text;
} gw_barrier_body;

/* UPLOAD, UPLOADED, ROUND, APPLIED */
typedef struct gw_round_body {
    uint64_t number; /* the round of the upload, or else the open round */
    double weight;
    uint32_t status;
    const char *text;
    gw_bytes list; /* ROUND: a gw_counted for each site that counted in the round before */
} gw_round_body;

/* The checkpoint messages. In ATTACH, `id` is 1 + the tensor whose `step` the state follows, or 0.
 */
typedef struct gw_save {
    uint64_t id, step, bytes, checksum;
    uint32_t engine, reason, status;
    const char *text;
    gw_bytes
        list; /* gw_snapshot_entry. SETTLE, FLUSHED: gw_tensor_step. ATTACH: a trainer's state. */
} gw_save;

/* One tensor at the end of an iteration. */
typedef struct gw_iteration_step {
    uint64_t step;
    uint32_t tensor;
    uint32_t stride; /* how many steps it took in that iteration */
    uint64_t slack;  /* how many of those, at its end, only dropped a backward pass */
} gw_iteration_step;

/* ITERATION says that a trainer has ended one. PROCEED has only `pause` and `wish`. */
typedef struct gw_iteration_end {
    uint64_t pause;   /* numbers the trainer's wait for PROCEED; 0 if it does not wait */
    uint64_t due;     /* the step of a periodic checkpoint that falls here, or 0 */
    uint64_t repeats; /* iterations since the last list of `steps`, all with its strides */
    uint32_t wish;    /* gw_pause_wish */
    bool certain;     /* false if the trainer only seems to have ended it, by standing still */
    bool in_step;     /* false for a replacement that may yet have to skip a step */
    bool exhaustive;  /* it reports every end, so one that it has not reported has not happened */
    gw_bytes steps;   /* gw_iteration_step, of each tensor that it has pushed */
} gw_iteration_end;

typedef struct gw_snapshot_entry {
    uint32_t tensor;
    bool whole; /* every chunk has values */
    uint64_t step;
    uint64_t closed;   /* steps that every chunk has closed, which may be fewer */
    uint64_t barriers; /* of the step's pushers; GW_NO_STEP if nobody is known to have pushed it */
    gw_hyper hyper;
    uint64_t hyper_step; /* `closed`, when a push last brought `hyper` to this shard */
} gw_snapshot_entry;

typedef struct gw_halt {
    uint64_t view;      /* in which the engines have forgotten the survivors' requests */
    bool signalled;     /* so trainers may take a checkpoint, and write what it needs */
    bool mid_iteration; /* a signal stopped the job with an iteration half applied */
    uint32_t status;
    const char *text;
} gw_halt;

/* SYNCED and NO_ROOM */
typedef struct gw_move {
    uint64_t epoch;
    uint32_t owner, follower; /* engines */
    const char *text;
} gw_move;

void gw_code_spec(gw_codec *codec, gw_spec *spec);
void gw_code_snapshot_entry(gw_codec *codec, gw_snapshot_entry *entry);

#endif
