/*
 * A request to the trainer. The caller owns it and the buffers that it names, and leaves both alone
 * until `done` is called.
 */
#ifndef GW_CLIENT_CORE_BASE_OP_H
#define GW_CLIENT_CORE_BASE_OP_H

#include "common/base/list.h"
#include "common/config/spec.h"
#include "common/os/region.h"

typedef enum {
    GW_OP_CONNECT,
    GW_OP_DECLARE,
    GW_OP_DROP,
    GW_OP_INIT,
    GW_OP_PUSH,
    GW_OP_PULL, /* reads any plane, or the staged mean */
    GW_OP_EXCHANGE,
    GW_OP_STAGE,
    GW_OP_APPLY,
    GW_OP_DISCARD,
    GW_OP_STORE,   /* writes any plane, or the staged mean */
    GW_OP_BY_NAME, /* on a stored array: `plane` is a gw_array_verb, and `tensor` has only a spec */
    GW_OP_ATTACH,
    GW_OP_END_ITERATION,
    GW_OP_SET_UNSAVED, /* `text` names the unsaved state, or is NULL once it is saved */
    GW_OP_SAVE_WANTED, /* answers in `number` */
    GW_OP_BARRIER,
    GW_OP_SAVE,
    GW_OP_CLOSE,
    GW_OP_ABORT
} gw_op_kind;

typedef struct gw_handle gw_handle;

typedef struct gw_op {
    /* Set by the caller. */
    gw_op_kind kind;
    gw_handle *tensor;
    gw_span in, out;
    const uint64_t *ids; /* of a table's rows; `plane` is then a gw_rows_verb */
    size_t id_count;
    uint32_t plane;
    bool narrow;            /* the numbers travel in the tensor's 16-bit wire type */
    bool exact;             /* moves initial values or state, and so succeeds despite an overflow */
    bool keeps_master;      /* a write: values that do not change keep their fp32 master copy */
    bool has_more;          /* a write of rows: its call goes on with another part */
    bool only_offers;       /* GW_OP_INIT: offers initial values, and pulls none back */
    uint32_t lease;         /* not 0 for a write to a stored array */
    gw_reduction reduction; /* of a barrier, over the `number` doubles at `out` */
    double weight;          /* of a push; for GW_OP_APPLY, the scale */
    gw_hyper hyper;
    gw_row_set tuned; /* the settings in `hyper` that gw_set() has named */
    uint64_t number;  /* a count of updates or rows, in or out; the bytes of an array or of state */
    const char *text; /* a directory, an alias's target, or the reason for an abort */
    void (*done)(struct gw_op *op);
    void (*snapshot_taken)(struct gw_op *op); /* for GW_OP_SAVE, before `done`; may be NULL */

    /* Set by any thread, at any time. */
    _Atomic bool awaited; /* the program has begun to wait for this request */
    _Atomic bool blocked; /* and that wait has no time limit */

    /* Set by whoever scans the gradient for NaNs and infinities; see scan.h. */
    bool scanned, refused;
    uint64_t refused_at; /* the index of the first */

    /* Set before `done`. */
    gw_status status;
    char *failure; /* the message, or NULL if memory ran out; the caller frees it */

    gw_link link;
    uint64_t id; /* even; the messages of its pull have id + 1 */
} gw_op;

static inline bool gw_op_pushes(const gw_op *op)
{
    return op->kind == GW_OP_PUSH || op->kind == GW_OP_EXCHANGE || op->kind == GW_OP_STAGE;
}

static inline bool gw_op_decides(const gw_op *op)
{
    return op->kind == GW_OP_APPLY || op->kind == GW_OP_DISCARD;
}

static inline bool gw_op_ends_step(const gw_op *op)
{
    return op->kind == GW_OP_PUSH || op->kind == GW_OP_EXCHANGE || gw_op_decides(op);
}

/* Takes the request off its list, and calls `done`, after which it may be freed. */
void gw_op_finish(gw_op *op, gw_status status, const char *text);

#endif
