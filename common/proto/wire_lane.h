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
    bool program_decides; /* PUSH: the program decides, and need not do so soon */
    bool empty;           /* PUSH: the gradient is NULL. STAGED: all were, or had no weight. */
    bool has_rows;        /* PUSH: it names some row of the table, on whichever engine */
    bool joining;         /* PUSH, PULL: its sender may be out of step, and would soon skip */
    bool out_of_step;     /* PUSH, DECIDE: its hyperparameters may be meant for another step */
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

#endif
