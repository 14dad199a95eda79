/* The bodies of the messages on a lane: between a trainer and an engine, or between two engines. */
#ifndef GW_COMMON_PROTO_WIRE_LANE_H
#define GW_COMMON_PROTO_WIRE_LANE_H

#include "common/base/codec.h"
#include "common/proto/wire_types.h"

static inline gw_dtype gw_transfer_dtype(const gw_spec *spec, uint32_t plane)
{
    return gw_plane_dtype(spec, plane == GW_PLANE_MEAN ? GW_PLANE_VALUES : (gw_plane)plane);
}

typedef enum {
    GW_DECISION_APPLY,
    GW_DECISION_DISCARD,
    GW_DECISION_ABSTAIN,
    GW_DECISION_APPLY_IF_REPLACED /* its sender saw a mean that is not finite */
} gw_decision;

typedef enum { GW_STORE_WRITE, GW_STORE_LOCK, GW_STORE_UNLOCK } gw_store_phase;

/* What has overflowed: bit 1 << plane for each of a tensor's planes, and these. */
typedef enum {
    GW_OVERFLOW_ROWS = 1 << GW_PLANE_COUNT, /* a table's values or state */
    /* finite values that are too large for the 16-bit wire type */
    GW_OVERFLOW_WIRE = 2 << GW_PLANE_COUNT
} gw_overflow;

/* The address and key with which a peer reads or writes registered memory. */
typedef struct gw_remote {
    uint64_t address;
    uint32_t key;
} gw_remote;

/*
 * FRAGMENT: part of one of the blocks that make up a shipment, which is a change or a full copy.
 * GOT has only `receipt`.
 */
typedef struct gw_fragment {
    uint32_t receipt;       /* tells apart the shipments that are unanswered */
    uint32_t fragments;     /* in the whole shipment */
    uint32_t blocks, block; /* how many the shipment has, and which this is */
    uint32_t bytes, offset; /* of that block, and in it */
    bool published;         /* the block belongs in memory that trainers can read */
} gw_fragment;

/* OPEN. In FOLLOW, `view` is the epoch and `rank` the engine. */
typedef struct gw_open {
    uint64_t job, view, serial, barriers;
    uint32_t rank, incarnation;
} gw_open;

/* ---- Requests on a tensor ---- */

/*
 * The start of every body below but gw_data_body. `op` numbers a request within its trainer, so
 * that an engine knows a repeat and a trainer ignores a stale answer. It is 0 in RESUME, AWAITED
 * and SKIP, which belong to no request.
 */
typedef struct gw_request_head {
    uint32_t tensor;
    uint64_t op;
} gw_request_head;

/*
 * A request may have a PULL under way beside its PUSH or DECIDE. So requests take the even numbers,
 * and the PULL of each takes the odd number above. To an engine, both are just numbers.
 */
enum { GW_OP_STRIDE = 2 };

static inline uint64_t gw_pull_op(uint64_t request_op)
{
    return request_op + 1;
}

static inline bool gw_is_pull_op(uint64_t op)
{
    return op % GW_OP_STRIDE;
}

static inline uint64_t gw_request_op(uint64_t op)
{
    return op - op % GW_OP_STRIDE;
}

/* In what follows, a `clock` is for mode=async: a count of pushes since the last barrier. */

typedef struct gw_enter_body {
    gw_request_head head;
    uint64_t step; /* the sender's next, as far as it knows */
    bool peek;     /* it asks only for the hyperparameters, and joins no step */
} gw_enter_body;

typedef struct gw_entered_body {
    gw_request_head head;
    uint64_t step, clock; /* at which the trainer is to start */
    uint64_t shard_step;  /* the step that is open on the engine */
    gw_hyper hyper;
} gw_entered_body;

/* PUSH, and RESUME, which says where the sender's pushes stand and has no gradient. */
typedef struct gw_push_body {
    gw_request_head head;
    uint64_t step, clock;
    uint64_t barriers; /* that the sender has entered */
    double weight;
    uint32_t rows;        /* ids in a table's batch */
    bool empty;           /* the gradient is NULL */
    bool has_rows;        /* it names some row of the table, on whichever engine */
    bool joining;         /* the sender may be out of step, and would soon skip */
    bool staged;          /* the step has two phases */
    bool unscanned;       /* it is staged only for its norm, so others may push in one phase */
    bool out_of_step;     /* `hyper` may be meant for another step */
    bool program_decides; /* the program decides the step, and need not do so soon */
    bool zero_copy;       /* the engine may read the whole gradient in the sender's shared memory */
    uint64_t zero_copy_at; /* its offset there */
    gw_bytes data;         /* the gradient or the batch, if it is small */
    gw_hyper hyper;
} gw_push_body;

typedef struct gw_staged_body {
    gw_request_head head;
    uint32_t status;
    bool no_gradient; /* every rank's was NULL, or had no weight */
    gw_bytes squares; /* a gw_squares, of the shard's mean */
} gw_staged_body;

typedef struct gw_decide_body {
    gw_request_head head;
    uint64_t step;
    uint32_t decision; /* gw_decision */
    bool out_of_step;  /* `hyper` may be meant for another step */
    double scale;      /* of the mean */
    gw_hyper hyper;
} gw_decide_body;

typedef struct gw_pull_body {
    gw_request_head head;
    uint64_t step; /* how many a chunk must have closed; for GW_PLANE_MEAN, exactly */
    uint64_t clock;
    uint32_t plane;  /* a gw_plane, GW_PLANE_UPDATES or GW_PLANE_MEAN */
    bool narrow;     /* it wants the tensor's 16-bit wire type */
    bool joining;    /* as in PUSH */
    bool whole_only; /* it fails if a write to the tensor was cut off in this step */
} gw_pull_body;

/* Any request on a table but a push. */
typedef struct gw_rows_body {
    gw_request_head head;
    uint64_t step, clock; /* as in PULL */
    uint32_t verb;        /* gw_rows_verb */
    uint32_t rows;        /* ids in the batch */
    bool joining;         /* as in PUSH */
    gw_bytes data;        /* the batch, if it is small */
} gw_rows_body;

typedef struct gw_store_body {
    gw_request_head head;
    uint64_t step;
    uint32_t plane;       /* as in PULL */
    uint32_t phase;       /* gw_store_phase */
    uint32_t attempt;     /* at supplying initial values, or 0 for any other write */
    uint32_t lease;       /* of a stored array, or 0 */
    uint32_t outcome;     /* with GW_STORE_UNLOCK: the gw_status with which the write ended */
    uint64_t updates;     /* with GW_PLANE_UPDATES: the count to write */
    uint64_t replacement; /* with GW_PLANE_MEAN: its number within the step */
    bool staged;          /* the sender has staged `step`, and the write belongs to it */
    bool keeps_master;    /* an element whose bits stay the same keeps its fp32 precision */
} gw_store_body;

/* GRANT and CHECK */
typedef struct gw_grant_body {
    gw_request_head head;
    uint64_t chunk;    /* the one that is wanted, or on a table the fragment of the batch */
    uint32_t buffer;   /* the index of a receive buffer, for DATA or KEEP to name */
    gw_remote target;  /* where that buffer is */
    uint64_t checksum; /* CHECK: of the chunk that an earlier upload left */
} gw_grant_body;

/* DATA and KEEP. They need no head, since the engine knows what it granted the buffer for. */
typedef struct gw_data_body {
    uint32_t buffer;
} gw_data_body;

typedef struct gw_values_body {
    gw_request_head head;
    uint64_t step;     /* how many the chunk has closed */
    uint64_t chunk;    /* the one in the payload, or on a table the fragment of the answer */
    uint32_t overflow; /* gw_overflow */
} gw_values_body;

typedef struct gw_done_body {
    gw_request_head head;
    uint64_t step; /* the one that is open on the engine */
    uint32_t status;
    /* `status` says which of these three travels. The others arrive as 0. */
    uint64_t count;        /* GW_OK: the updates or rows that the request asked to count */
    uint64_t nonfinite_at; /* GW_ERR_NONFINITE: the index of an upload's first bad element */
    uint64_t missed;       /* any other: chunks closed without a push, or VALUES that won't come */

    uint32_t overflow;     /* gw_overflow */
    uint64_t overflow_row; /* the id of a row that has overflowed */
    const char *text;
} gw_done_body;

/* A synchronous tensor names the step that waits, and an asynchronous one the clock. */
typedef struct gw_awaited_body {
    gw_request_head head;
    uint64_t step, clock;
    uint64_t barriers; /* after which that clock counts */
} gw_awaited_body;

typedef struct gw_skip_body {
    gw_request_head head;
    uint64_t step, clock; /* to which the sender moves on */
} gw_skip_body;

#endif
