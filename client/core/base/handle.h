/*
 * A trainer's handle on one tensor or table: its queue of requests, and where it stands in its
 * steps. The requests run one at a time.
 */
#ifndef GW_CLIENT_CORE_BASE_HANDLE_H
#define GW_CLIENT_CORE_BASE_HANDLE_H

#include "client/core/base/op.h"
#include "common/base/assert.h"
#include "common/math/squares.h"
#include "common/proto/placement.h"
#include "common/proto/wire.h"

/* What the running request is doing. */
typedef enum {
    GW_IDLE,
    GW_ASKING,         /* the coordinator whether the tensor has initial values */
    GW_SUPPLYING,      /* initial values, or the bytes of a stored array */
    GW_ENTERING,       /* asking the engines which step is this trainer's next */
    GW_STAGING,        /* pushing, in the first of two phases */
    GW_AWAITING_GROUP, /* staged, until the rest of its group is too */
    GW_AWAITING_ROUND, /* mode=rounds: until a round opens or closes */
    GW_UPLOADING,      /* mode=rounds: pushing */
    GW_FETCHING,       /* mode=rounds: pulling */
    GW_OPENING_WRITE,  /* until the coordinator knows that a write begins */
    GW_CLOSING_WRITE,  /* and that it has ended */
    GW_STORING,        /* locking, writing or unlocking, as `store_phase` says */
    GW_MOVING          /* pushing and pulling in one phase, or deciding in the second */
} gw_handle_state;

/* What has gone wrong with the running request so far. transfer/result.c keeps it. */
typedef struct gw_result {
    gw_status status;
    uint64_t detail;   /* an index or a row's id, depending on `status` */
    char *text;        /* an engine's message, or NULL */
    uint64_t missed;   /* chunks that the push was late for */
    uint32_t overflow; /* gw_overflow bits that the engines have reported */
} gw_result;

/* The caller zeroes it, fills in `spec`, and owns it. */
struct gw_handle {
    gw_spec spec;

    /* Any thread may use these. */
    _Atomic uint64_t step;        /* for gw_step() */
    _Atomic double norm;          /* for gw_grad_norm() */
    _Atomic bool has_mean;        /* for gw_has_mean() */
    _Atomic uint32_t pushes_made; /* unfinished, counting those not yet submitted */

    /* Fixed by the declaration. */
    struct gw_trainer *trainer;
    uint32_t id;
    gw_layout layout;
    uint64_t first_step;    /* at which this job found the tensor: 0, unless it was restored */
    uint64_t declared_step; /* as the coordinator knew it at the declaration */
    bool adopts;            /* its initial values come from the stored array of its name */

    /* Its requests. The first is running. */
    gw_link ops;
    uint32_t pushes_queued;
    gw_handle_state state;
    gw_result result;
    struct gw_part *parts; /* one for each engine that owns chunks of it, in the order of lanes */
    uint32_t part_count, parts_busy;
    uint64_t pulled; /* the step of the oldest chunk that the running pull has got */

    /* Its steps. */
    bool ready;             /* the engines have initial values */
    uint32_t attempt;       /* the coordinator's number for this trainer's offer of those */
    bool entered;           /* the engines agree that `next` is this trainer's next step */
    bool has_entered;       /* `entered` has been true */
    uint64_t next;          /* the step of the running push, or else of the next */
    uint64_t pushed;        /* 1 + the step of the last push, or 0 */
    uint64_t reached;       /* the furthest step that an engine has reported */
    uint64_t clock;         /* mode=async: pushes since the last barrier, for `staleness` */
    uint64_t barriers;      /* that the trainer had entered before the last push */
    uint64_t snapshot_step; /* in the checkpoint that waits for attached state */
    gw_link joining;        /* in the trainer's list of that name */

    /* Its hyperparameters; see hyper.h. */
    gw_options base;         /* what applies where gw_set() has named nothing */
    gw_row_set own_settings; /* those declared otherwise than the servers first had them */
    bool inherited;          /* `base` has been taken from the engines for good */
    gw_hyper hyper;          /* of the running push */
    bool out_of_step;        /* `hyper` may be meant for another step */

    /* A step in two phases. */
    bool staged;        /* the engines have the mean of step `next`, and await the decision */
    gw_squares squares; /* of that mean */
    bool any_gradient;  /* some rank gave a gradient for it */
    gw_decision decision;
    double scale;
    struct gw_group *group; /* may be NULL */
    gw_link in_group;
    bool arrived; /* the group no longer waits for this tensor in this step */

    /* A write, in GW_STORING. */
    gw_store_phase store_phase;
    gw_status store_outcome; /* why a lock was refused, or that a new mean is not finite */
    uint64_t replacements;   /* of the staged mean, by this trainer */

    /* Each of these belongs to one module, whose header declares it. */
    struct gw_split *split; /* NULL unless this is a table */
    struct gw_tensor_align *align;
    struct gw_tensor_jumps *jumps;
    struct gw_tensor_iteration *iteration;
    struct gw_site_tensor *site;
    struct gw_feedback *feedback;
};

static inline gw_op *gw_running(const gw_handle *tensor)
{
    GW_ASSERT(!gw_list_empty(&tensor->ops));
    return GW_OWNER(tensor->ops.next, gw_op, link);
}

static inline bool gw_handle_async(const gw_handle *tensor)
{
    return tensor->spec.options.mode == GW_MODE_ASYNC;
}

/* Whether the tensor's steps make up iterations, between which checkpoints are taken. */
static inline bool gw_handle_iterates(const gw_handle *tensor)
{
    return !gw_handle_async(tensor) && !gw_spec_is_scratch(&tensor->spec);
}

/* Whether the program has begun to wait for one of the tensor's requests. */
bool gw_handle_awaited(const gw_handle *tensor);

/* How many of the tensor's unfinished requests end a step. */
uint32_t gw_handle_steps_queued(const gw_handle *tensor);

/* The step that the tensor will be at when its unfinished requests have ended. */
uint64_t gw_handle_projected_step(const gw_handle *tensor);

#endif
