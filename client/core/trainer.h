/*
 * A trainer's side of the protocol: requests, lanes and retries. It takes messages and a clock and
 * does no I/O; one thread makes every call.
 */
#ifndef GW_CLIENT_CORE_TRAINER_H
#define GW_CLIENT_CORE_TRAINER_H

#include <stdatomic.h>

#include "client/core/iterations.h"
#include "client/core/jumps.h"
#include "client/core/site.h"
#include "common/base/list.h"
#include "common/math/squares.h"
#include "common/proto/session.h"
#include "common/proto/view.h"

typedef enum {
    GW_OP_CONNECT,
    GW_OP_DECLARE,
    GW_OP_DROP,
    GW_OP_INIT,
    GW_OP_PUSH,
    GW_OP_PULL, /* of any plane, or of the staged mean */
    GW_OP_EXCHANGE,
    GW_OP_STAGE,
    GW_OP_APPLY,
    GW_OP_DISCARD,
    GW_OP_STORE,   /* the same */
    GW_OP_BY_NAME, /* `plane` is a gw_array_verb, and `tensor` has only a spec */
    GW_OP_ATTACH,
    GW_OP_END_ITERATION,
    GW_OP_SET_UNSAVED, /* `text` names the state, or is NULL */
    GW_OP_SAVE_WANTED, /* answers in `number` */
    GW_OP_BARRIER,
    GW_OP_SAVE,
    GW_OP_CLOSE,
    GW_OP_ABORT
} gw_op_kind;

typedef struct gw_handle gw_handle;

/* A request. The caller owns it, and what it points to, and leaves both alone until `done`. */
typedef struct gw_op {
    gw_op_kind kind;
    gw_handle *tensor;
    gw_span in, out;
    const uint64_t *ids; /* on a table, where `plane` is a gw_rows_verb */
    size_t id_count;
    uint32_t plane;
    bool narrow;       /* it travels in the tensor's wire type */
    bool exact;        /* it moves first values or state, which no overflow stands in the way of */
    bool keeps_master; /* it writes values, and those that stay the same keep their precision */
    bool only_offers;  /* its first values, and pulls none back */
    uint32_t lease;    /* it writes a stored array */
    bool scanned, refused;  /* its gradient was searched for NaNs and infinities; it has one, */
    uint64_t refused_at;    /* first at this index */
    gw_reduction reduction; /* of a barrier, over the `number` doubles at `out` */
    double weight;          /* or the scale to apply */
    gw_hyper hyper;
    gw_row_set tuned; /* the settings in `hyper` that gw_set() has named */
    uint64_t number;  /* GW_PLANE_UPDATES, in or out; the size of an attachment or an array */
    const char *text; /* a directory, an alias's target, or the reason for an abort */
    void (*done)(struct gw_op *op);
    void (*held)(struct gw_op *op); /* a checkpoint's step is held; may be NULL */
    _Atomic bool awaited;           /* any thread sets it when the program starts to wait */
    _Atomic bool blocked;           /* the same, for a wait with no time limit */

    gw_status status;
    char *failure; /* in words, if memory allowed; the caller frees it */

    gw_link link;
    uint64_t id;
} gw_op;

typedef struct gw_part gw_part;

typedef struct gw_group gw_group;

typedef enum {
    GW_IDLE,
    GW_ASKING,
    GW_SUPPLYING,
    GW_ENTERING,
    GW_STAGING,   /* the first of two phases */
    GW_WAITING,   /* for the rest of its group */
    GW_HELD_BACK, /* under mode=rounds, which has these three: see site.c */
    GW_UPLOADING,
    GW_FETCHING,
    GW_STORING, /* see store.c */
    GW_MOVING   /* a whole transfer, or the second phase */
} gw_handle_stage;

/* A tensor. The caller zeroes it, fills in `spec`, and owns it. */
struct gw_handle {
    gw_spec spec;
    _Atomic uint64_t step; /* as gw_step() has it */
    _Atomic double norm;   /* as gw_grad_norm() has it */
    _Atomic bool has_mean; /* as gw_has_mean() has it */

    struct gw_trainer *trainer;
    uint32_t id;
    gw_layout layout;
    gw_part *parts; /* one for each engine that has chunks of it, by engine */
    uint32_t part_count, parts_busy;
    gw_link ops; /* the first is running */
    gw_link joining, wanted;
    gw_handle_stage stage;
    bool adopts;      /* it is to take its first values from the stored array of its name */
    bool ready;       /* it has first values */
    bool entered;     /* the engines agree that `next` is this trainer's next step */
    bool has_entered; /* ever */
    bool inherited;
    uint32_t attempt, pushes_queued;
    uint64_t next;     /* the step of its next push, or of the running one */
    uint64_t barriers; /* entered before its last push */
    uint64_t pushes_since_skip;
    uint64_t skipped_in;     /* the trainer's skip_round */
    uint64_t clock;          /* async: its pushes since the last barrier, for staleness */
    uint64_t pushed;         /* 1 + the step of its last push */
    uint64_t pulled;         /* the oldest chunk of the running pull */
    uint64_t reached;        /* the furthest that an engine has said it is */
    uint64_t wanted_step;    /* 1 + the last step that has waited for it */
    uint64_t first_step;     /* at which this job found it */
    gw_row_set own_settings; /* declared otherwise than the servers first had them */
    gw_options base;         /* for what gw_set() has not named */
    gw_hyper hyper;          /* of the running push */
    bool out_of_step;        /* those may be meant for another step */
    gw_status verdict;       /* of the running request, so far */
    uint64_t detail;
    uint64_t missed;   /* chunks that its push was late for */
    uint32_t overflow; /* a gw_overflow: what the engines have reported to it */
    char *verdict_text;

    struct gw_split *split; /* a table's running request, by engine */
    bool unread;            /* some rows of its lookup will not come */
    gw_site_tensor site;
    gw_tensor_iteration iteration;
    gw_tensor_jumps jumps;

    bool staged;           /* the engines hold the mean of step `next`, and await the decision */
    gw_squares squares;    /* of that mean */
    bool any_gradient;     /* some rank gave one for it */
    uint64_t replacements; /* of it, by this trainer */
    gw_store_phase store_phase;
    gw_status store_outcome; /* why a lock was refused, or that a replacement is not finite */
    gw_decision decision;
    double scale;
    gw_group *group;
    gw_link in_group;
    bool arrived; /* the group no longer waits for it in this step */
};

/* What a push carries: the settings in `own` that gw_set() has named, and the rest from `base`. */
gw_hyper gw_hyper_in_force(const gw_options *declared, const gw_hyper *base, const gw_hyper *own,
                           gw_row_set tuned);

/* Calls by name: see arrays.c. */
typedef struct gw_array_calls {
    gw_link queue; /* the first is running */
    enum { GW_CALL_IDLE, GW_CALL_ASKING, GW_CALL_MOVING, GW_CALL_MOVED } stage;
    gw_array_verb asked;
    bool overwriting; /* under a lease, with nothing to tell the coordinator */
    gw_op transfer;
    gw_handle handle; /* for that, unless this trainer has declared the tensor */
    void *leases;     /* a search tree */
} gw_array_calls;

typedef struct gw_trainer_lane gw_trainer_lane;

typedef struct gw_trainer {
    gw_session session;
    /* May be set before gw_trainer_start(). */
    gw_error why_tcp; /* with GW_OK if that is to be expected here */
    gw_status (*reserve_lanes)(uint32_t connections, gw_error *err);
    void (*ranked)(struct gw_trainer *trainer); /* it asked for GW_ANY_RANK, and has one now */
    gw_conn *(*wrap_lane)(struct gw_trainer *trainer, gw_conn *conn); /* NULL: out of memory */
    void (*round_closed)(struct gw_trainer *trainer, uint64_t round, gw_bytes counted);

    gw_error no_shm;      /* why a server on this host could not use it */
    _Atomic bool has_shm; /* some lane has used it */
    gw_view view;
    _Atomic uint64_t round; /* as gw_round() has it */
    gw_site_state site;
    gw_iterations iterations;
    gw_jumps jumps;
    gw_array_calls arrays;
    gw_unsaved unsaved;
    bool initial;     /* it was there at the job's start; fixed once it has connected */
    bool has_model;   /* it has declared a tensor that is not scratch */
    gw_buf inherited; /* the attached state that this rank starts with */
    gw_error failure; /* once there is one, every request gets it, but see halt.c */
    bool halted;      /* the job has failed, and its servers can still be read */
    bool halted_by_signal, halted_mid_iteration;
    bool step_failed; /* so its program does not know which tensors took that step */
    bool reading;     /* it has dialled them for that */
    gw_error own_failure;
    bool leaving;
    gw_time interrupted; /* when, or 0 */

    gw_trainer_lane *lanes;
    uint32_t lanes_open, lanes_needed;
    char transport[GW_ERROR_BYTES];

    uint64_t last_id;
    gw_buf handles; /* of gw_handle *, by id */
    gw_link groups;
    bool has_skipped; /* a step that was not finite */
    gw_link asked;    /* requests that wait for the coordinator */
    gw_link held;     /* a barrier, checkpoint or close, and everything that came after it */
    gw_op *fence;     /* the one of those that has begun */
    size_t unfinished, saves;
    gw_link joining, wanted; /* handles */
    uint64_t blocked_op;     /* the push that skip_at is for */
    uint64_t skip_round;     /* counts the waits; each lets every tensor skip once */
    uint64_t eased_at;       /* the pushes_since_skip at which patience last shrank */
    gw_time skip_at, skip_patience;
    bool first_wait;   /* of that push, and so one that doubles the patience */
    bool overtaken;    /* since the last barrier, a quorum has closed steps without it */
    uint64_t barriers; /* entered */
    uint64_t steps;    /* pushes since the last of those, of tensors that wait for every rank */
    gw_error passed;   /* why it may push no more, once a rank has trained past its barrier */

    uint64_t settle_id,
        settle_step; /* a checkpoint that waits for attached state, if id is not 0 */
    gw_time settle_since;
} gw_trainer;

void gw_trainer_init(gw_trainer *trainer, const gw_context *context);

/* `connect` ends once everyone has joined and every lane is open. */
void gw_trainer_start(gw_trainer *trainer, gw_op *connect);

/* `done` may be called before this returns. It must not call into the trainer. */
void gw_trainer_submit(gw_trainer *trainer, gw_op *op);

void gw_trainer_tick(gw_trainer *trainer);

/* Trains no more, and ends every request shortly, even if the coordinator does not answer. */
void gw_trainer_interrupt(gw_trainer *trainer);

/* Ends whatever still runs. The handles may be freed afterwards. */
void gw_trainer_destroy(gw_trainer *trainer);

#endif
