/* Every message, and its encoding. docs/protocol.md says when each is sent. */
#ifndef GW_COMMON_PROTO_WIRE_H
#define GW_COMMON_PROTO_WIRE_H

#include "common/base/clock.h"
#include "common/base/codec.h"
#include "common/base/text.h"
#include "common/config/options.h"
#include "common/config/site.h"
#include "common/proto/data_path.h"
#include "common/proto/staleness.h"

#define GW_MAGIC UINT32_C(0x57445247) /* "GRDW" */
#define GW_NO_STEP UINT64_MAX
#define GW_ANY_RANK UINT32_MAX /* in a trainer's first JOIN */

enum {
    GW_PROTOCOL = 4,
    GW_NONCE_BYTES = 16,
    GW_PROOF_BYTES = 32,
    GW_INLINE_BYTES = 8192, /* a chunk up to this size travels inside a message */
    GW_MAX_REDUCED = 4096,  /* numbers in an all-reduce */
    GW_MAX_PAYLOAD = 4 << 20,
    GW_PROBE_BYTES = 256 << 10,
    /* The longest body before the handshake has ended, on a lane, and otherwise. */
    GW_MAX_HANDSHAKE_BODY = GW_ERROR_BYTES + 512,
    GW_MAX_LANE_BODY = GW_INLINE_BYTES + 512,
    GW_MAX_CONTROL_BODY = 256 << 20,
    /* What STORE and PULL name besides a tensor's planes. */
    GW_PLANE_UPDATES = GW_PLANE_COUNT, /* the count of updates, with no array */
    GW_PLANE_MEAN                      /* the staged mean gradient */
};

static inline gw_dtype gw_transfer_dtype(const gw_spec *spec, uint32_t plane)
{
    return gw_plane_dtype(spec, plane == GW_PLANE_MEAN ? GW_PLANE_VALUES : (gw_plane)plane);
}

/* Numbers are on the wire: within a protocol, add to the end of a group and never renumber. */
typedef enum {
    /* Handshake */
    GW_MSG_HELLO = 1,
    GW_MSG_CHALLENGE,
    GW_MSG_PROOF,
    GW_MSG_WELCOME,
    GW_MSG_END,
    GW_MSG_USE_TLS,

    /* With the coordinator; lost with their connection */
    GW_MSG_JOIN = 16,
    GW_MSG_ADMIT,
    GW_MSG_HEARTBEAT,
    GW_MSG_REPORT,
    GW_MSG_BYE,
    GW_MSG_STATUS,
    GW_MSG_NOTICE,
    GW_MSG_STANDBYS,
    GW_MSG_ELSEWHERE,
    GW_MSG_DRAIN,

    /* With the coordinator; numbered, and delivered exactly once (channel.h) */
    GW_MSG_VIEW = 32,
    GW_MSG_LEAVE,
    GW_MSG_TRANSPORT,
    GW_MSG_DECLARE,
    GW_MSG_DECLARED,
    GW_MSG_CREATE,
    GW_MSG_CREATED,
    GW_MSG_DROP,
    GW_MSG_ASK_FIRST,
    GW_MSG_VERDICT,
    GW_MSG_SUPPLIED,
    GW_MSG_BARRIER,
    GW_MSG_RELEASE,
    GW_MSG_ATTACH,
    GW_MSG_SAVE,
    GW_MSG_SAVING,
    GW_MSG_SAVED,
    GW_MSG_FREEZE,
    GW_MSG_FROZEN,
    GW_MSG_SNAPSHOT,
    GW_MSG_HELD,
    GW_MSG_WRITE,
    GW_MSG_WRITTEN,
    GW_MSG_THAW,
    GW_MSG_SETTLE,
    GW_MSG_SETTLED,
    GW_MSG_AMEND,
    GW_MSG_UPLOAD,
    GW_MSG_UPLOADED,
    GW_MSG_ROUND,
    GW_MSG_APPLIED,
    GW_MSG_SYNCED,
    GW_MSG_NO_ROOM,
    GW_MSG_DEVICES,
    GW_MSG_LAUNCHER, /* between the tasks of one `gradwire run` */
    GW_MSG_ITERATION,
    GW_MSG_PROCEED,
    GW_MSG_HALT,
    GW_MSG_UNSAVED,
    GW_MSG_FLUSHED,
    GW_MSG_BY_NAME,
    GW_MSG_FOUND,

    /* On a lane */
    GW_MSG_OPEN = 96,
    GW_MSG_OPENED,
    GW_MSG_PING,
    GW_MSG_PONG,
    GW_MSG_IDLE,
    GW_MSG_ENTER,
    GW_MSG_ENTERED,
    GW_MSG_PUSH,
    GW_MSG_STORE,
    GW_MSG_GRANT,
    GW_MSG_DATA,
    GW_MSG_DONE,
    GW_MSG_PULL,
    GW_MSG_VALUES,
    GW_MSG_AWAITED,
    GW_MSG_SKIP,
    GW_MSG_STAGED,
    GW_MSG_DECIDE,
    GW_MSG_CHECK,
    GW_MSG_KEEP,
    GW_MSG_HOLD,
    GW_MSG_RESUME,
    GW_MSG_RESUMED,
    GW_MSG_FOLLOW, /* this and the next three pass between engines */
    GW_MSG_HAVE,
    GW_MSG_PIECE,
    GW_MSG_GOT,
    GW_MSG_PROBE,
    GW_MSG_ROWS,

    GW_MSG_LIMIT
} gw_msg_type;

typedef enum { GW_PURPOSE_CONTROL, GW_PURPOSE_LANE, GW_PURPOSE_STREAM } gw_purpose;
typedef enum { GW_ROLE_TRAINER, GW_ROLE_SERVER } gw_role;

/* What a rank needs a tensor's first values for, and the coordinator's answer. */
typedef enum { GW_FIRST_OFFER, GW_FIRST_PUSH, GW_FIRST_READ } gw_first_want;
typedef enum { GW_FIRST_READY, GW_FIRST_SUPPLY, GW_FIRST_NONE } gw_first_verdict;

typedef enum {
    GW_DECISION_APPLY,
    GW_DECISION_DISCARD,
    GW_DECISION_ABSTAIN,
    GW_DECISION_APPLY_IF_REPLACED /* the mean that its sender knows of is not finite */
} gw_decision;

typedef enum { GW_STORE_WRITE, GW_STORE_LOCK, GW_STORE_UNLOCK } gw_store_phase;

/*
 * A trial is an empty checkpoint that is never committed: it shows that every server can write. A
 * halt writes nothing either, and only stops a failed job's engines between two iterations.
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

/* What has overflowed: bit 1 << plane for each of a tensor's planes, and these. */
typedef enum {
    GW_OVERFLOW_ROWS = 1 << GW_PLANE_COUNT, /* a table's values or state */
    GW_OVERFLOW_WIRE = 2 << GW_PLANE_COUNT  /* sound values, on their way in 16 bits */
} gw_overflow;

/* Registered memory, as a peer names it. */
typedef struct gw_remote {
    uint64_t address;
    uint32_t key;
} gw_remote;

/* ---- Bodies. Several types share one. ---- */

/* A unix socket, and the secret that opens it. */
typedef struct gw_shm_offer {
    uint64_t name; /* 0 if there is no offer */
    uint8_t ticket[GW_NONCE_BYTES];
} gw_shm_offer;

typedef struct gw_hello {
    uint32_t magic, protocol, purpose, engine;
    bool rdma;       /* asks for an RDMA offer */
    bool shm;        /* would rather take shm */
    bool tls;        /* dials again with TLS if it is told to */
    gw_site_id site; /* whose token the caller will prove */
    uint8_t nonce[GW_NONCE_BYTES];
    uint8_t lane[GW_NONCE_BYTES]; /* of a further stream: the nonce of its lane's first */
} gw_hello;

typedef struct gw_welcome {
    uint8_t proof[GW_PROOF_BYTES];
    const char *rdma_address; /* one for each port; empty if there is no offer */
    uint8_t ticket[GW_NONCE_BYTES];
    const char *why_not;
    gw_shm_offer shm;
    bool rdma_only, shm_only; /* the server has named that transport */
    bool exposed;             /* the listener is beyond loopback */
    bool unusable;            /* there is a device, but it does not work */
} gw_welcome;

/* END, LEAVE, CREATED, SAVED, STATUS, NOTICE, DRAIN, PROBE, ORDER */
typedef struct gw_outcome {
    uint64_t id;
    uint32_t status;
    const char *text;
} gw_outcome;

/*
 * JOIN and ADMIT. A first JOIN has job 0. STANDBYS has the coordinator's `address`, and servers' in
 * `settings`. ELSEWHERE has the coordinator's `address` if that is known, and a reason in `host`.
 */
typedef struct gw_join {
    uint64_t job;
    uint64_t process; /* random; tells a redial from a second claim before any ADMIT arrived */
    uint64_t received;
    gw_time patience;
    uint32_t role, rank, incarnation, pid, engines;
    const char *host, *address, *settings;
} gw_join;

/* TRANSPORT */
typedef struct gw_transport_news {
    uint32_t status; /* not GW_OK if a better transport should have worked */
    gw_data_path path;
} gw_transport_news;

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
    uint32_t stuck_reader; /* 1 + a rank, if it is that one's pull that waits, for staleness */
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
    bool adopts;             /* DECLARED: a stored array has the name, and the first values */
    uint32_t kind;           /* BY_NAME: a gw_array_verb. FOUND: a gw_array_answer. */
    uint32_t lease;          /* of a stored array: the number that a STORE must carry, or 0 */
    const char *restored_as; /* CREATE: its name in the checkpoint, unless this is empty */
    gw_spec spec;
    gw_hyper hyper;
    const char *text; /* a failure, the checkpoint that CREATE loads from, or an alias's target */
} gw_declaration;

/* ASK_FIRST, VERDICT, SUPPLIED, DROP */
typedef struct gw_first {
    uint32_t tensor, kind, attempt;
} gw_first;

/* BARRIER, RELEASE, IDLE */
typedef struct gw_barrier_body {
    uint64_t count;
    uint64_t digest;    /* of the sender's step counters; in RELEASE, 0 unless all agreed */
    uint64_t steps;     /* BARRIER: the sender's synchronous pushes since its last barrier */
    uint32_t passed_by; /* RELEASE: 1 + a rank that trained past the barrier and closed, or 0 */
    bool alone;         /* RELEASE: of a late site, with its own numbers */
    uint32_t reduction, status;
    gw_bytes numbers; /* of an all-reduce */
    const char *text;
} gw_barrier_body;

/* UPLOAD, UPLOADED, ROUND, APPLIED */
typedef struct gw_round_news {
    uint64_t number; /* the upload's round, or else the open one */
    double weight;
    uint32_t status;
    const char *text;
    gw_bytes list; /* ROUND: gw_counted, for the one before */
} gw_round_news;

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
    uint64_t pause;   /* numbers its wait for PROCEED; 0 if it does not wait */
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
    bool whole;        /* every chunk has values */
    bool half_written; /* a trainer died while it wrote the values or the state of this step */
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

/* Part of one of the blocks that make up a change or a copy. GOT has only the slot. */
typedef struct gw_piece {
    uint32_t slot, pieces;
    uint32_t blocks, block;
    uint32_t bytes, offset; /* of that block, and in it */
    bool published;
} gw_piece;

/* OPEN. In FOLLOW, `view` is the epoch and `rank` the engine. */
typedef struct gw_open {
    uint64_t job, view, serial, barriers;
    uint32_t rank, incarnation;
} gw_open;

/*
 * Every message about one request on one tensor. `op` numbers the request within its trainer, so
 * that a repeat is known and a stale answer is ignored. Each type carries only some fields.
 */
typedef struct gw_transfer {
    uint32_t tensor, plane, slot, attempt, status, decision;
    uint32_t lease; /* STORE: that of a stored array, and otherwise 0 */
    uint32_t rows;  /* PUSH, ROWS: ids in a table's batch. The `plane` of ROWS is a gw_rows_verb. */
    uint32_t phase; /* STORE: a gw_store_phase. In the last, `status` is the write's outcome. */
    uint64_t op, step, chunk, barriers;
    uint64_t clock;    /* async: a count of pushes since the last barrier */
    uint64_t detail;   /* chunks missed, the count of updates, or which replacement of a mean */
    uint32_t overflow; /* VALUES, DONE: a gw_overflow */
    uint64_t row;      /* DONE: the id of a row that has overflowed */
    double weight;     /* DECIDE: the scale */
    bool staged;       /* PUSH: the step has two phases. STORE: it belongs to that step. */
    bool unscanned;    /* PUSH: it is staged only for its norm, so others may push in one phase */
    bool by_hand;      /* PUSH: the program decides, and need not do so soon */
    bool empty;        /* PUSH: the gradient is NULL. STAGED: all were, or had no weight. */
    bool has_rows;     /* PUSH: it names some row of the table, on whichever engine */
    bool joining;      /* PUSH, PULL: its sender may be out of step, and would soon skip */
    bool out_of_step;  /* PUSH, DECIDE: its hyperparameters may be meant for another step */
    bool zero_copy;    /* PUSH: the engine may read the whole gradient at the offset in `target` */
    bool peek;         /* ENTER: it asks only for the hyperparameters, and joins no step */
    bool narrow;       /* PULL: in the tensor's wire type */
    bool whole_only;   /* PULL: it fails if a write to the tensor was cut off in this step */
    bool keeps_master; /* STORE: an element whose bits stay the same keeps its fp32 precision */
    gw_remote target;
    gw_hyper hyper;
    gw_bytes data; /* PUSH: a small gradient. STAGED: a gw_squares. */
    const char *text;
} gw_transfer;

typedef struct gw_msg {
    uint32_t type;    /* gw_msg_type */
    uint32_t payload; /* bytes that travel beside a DATA, VALUES or PIECE */
    union {
        gw_hello hello;
        uint8_t proof[GW_PROOF_BYTES]; /* CHALLENGE and PROOF */
        gw_welcome welcome;
        gw_outcome outcome;
        gw_join join;
        gw_transport_news transport;
        gw_bytes devices; /* a list of gw_data_path */
        gw_heartbeat heartbeat;
        gw_report report;
        gw_bytes view; /* view.h; in HAVE, a list of gw_version_head */
        gw_declaration declaration;
        gw_first first;
        gw_barrier_body barrier;
        gw_round_news round;
        gw_save save;
        gw_iteration_end iteration;
        gw_halt halt;
        gw_move move;
        gw_piece piece;
        gw_open open;
        gw_transfer transfer;
    };
} gw_msg;

/* ---- Frames: a header, the body, then any payload that is in the stream ---- */

typedef enum {
    GW_CARRIED_INLINE,  /* follows the body */
    GW_CARRIED_WRITTEN, /* is already in the granted slot */
    GW_CARRIED_OFFERED, /* a gw_remote follows the body; read it, then release it */
} gw_carriage;

typedef struct gw_frame {
    uint16_t type, carriage;
    uint32_t body, payload;
} gw_frame;

enum { GW_FRAME_BYTES = 12 };

/* Appends the header and body, as GW_CARRIED_INLINE. */
void gw_frame_write(gw_buf *out, const gw_msg *msg);

/* Reads GW_FRAME_BYTES, and checks the type and both lengths. */
gw_status gw_frame_header(const void *data, uint32_t max_body, gw_frame *frame, gw_error *err);

/* Reads frame->body bytes. Text and bytes in the message point into them. */
gw_status gw_frame_body(const gw_frame *frame, const void *data, gw_msg *msg, gw_error *err);

/* Reads a header and its body from the start of `bytes`. Returns their length, or 0 if invalid. */
size_t gw_frame_read(gw_bytes bytes, gw_msg *msg, gw_error *err);

void gw_code_spec(gw_codec *codec, gw_spec *spec);
void gw_code_snapshot_entry(gw_codec *codec, gw_snapshot_entry *entry);

static inline gw_msg gw_outcome_msg(gw_msg_type type, gw_status status, const char *text)
{
    return (gw_msg){.type = type, .outcome = {.status = status, .text = text}};
}

#endif
