/*
 * A trainer as a member of its job: its session, its view, its tensors and its queues of requests.
 * Every module of client/core reads this. What only one of them needs is behind a pointer at the
 * end.
 */
#ifndef GW_CLIENT_CORE_BASE_MEMBER_H
#define GW_CLIENT_CORE_BASE_MEMBER_H

#include "client/core/base/handle.h"
#include "common/proto/session.h"
#include "common/proto/view.h"

typedef struct gw_trainer {
    gw_session session;

    /* The owner may set these before gw_trainer_start(). */
    gw_error why_tcp; /* why lanes do not use rdma; its status is GW_OK if that is expected */
    gw_status (*reserve_lanes)(uint32_t connections, gw_error *err);
    void (*ranked)(struct gw_trainer *trainer); /* it asked for GW_ANY_RANK, and has a rank now */
    gw_conn *(*wrap_lane)(struct gw_trainer *trainer, gw_conn *conn); /* NULL: out of memory */
    void (*round_closed)(struct gw_trainer *trainer, uint64_t round, gw_bytes counted);

    /* Any thread may read these. The last two are fixed once the trainer has connected. */
    _Atomic bool has_shm;   /* some lane has been able to push without a copy */
    _Atomic uint64_t round; /* for gw_round() */
    bool initial;           /* it has been in the job since the start, and is no replacement */
    gw_buf inherited;       /* the attached state that this rank starts with */

    /* Its lanes: one for each engine of the view, or NULL before the first view. */
    gw_view view;
    struct gw_trainer_lane *lanes;
    uint32_t lanes_open, lanes_needed;
    const gw_conn_events *lane_events; /* for their connections, with the lane as the owner */

    /* Its tensors. */
    gw_buf handles;     /* of gw_handle *, by id */
    gw_handle *by_name; /* a temporary handle while a stored array is transferred, or NULL */
    gw_link joining;    /* tensors whose running request may wait for trainers in another step */
    bool has_model;     /* it has declared a tensor that is not scratch */
    bool overtaken;     /* since the last barrier, a quorum has closed steps without it */

    /* Its requests. A fence is a barrier, checkpoint or close, which waits for all before it. */
    uint64_t last_id;
    gw_link queued;         /* not yet begun, as behind a fence or a pause for a checkpoint */
    gw_link awaiting_reply; /* from the coordinator */
    gw_op *fence;           /* the one that has begun, or NULL */
    size_t unfinished;      /* begun on tensors and stored arrays, and so awaited by a fence */
    size_t saves;           /* checkpoints that have begun and are not yet on disk */

    /* Its barriers. */
    uint64_t barriers; /* entered so far */
    uint64_t steps;    /* pushes since the last barrier, of tensors that wait for every rank */
    gw_error passed;   /* why it may push no more, once a rank has trained past its barrier */

    /* Its end. */
    gw_error failure;     /* every request fails with this, but for those that halt.c allows */
    gw_error own_failure; /* what it left the job for, which `failure` may later repeat */
    bool halted;          /* the job has failed, and its servers can still be read */
    bool leaving;         /* its lanes are closed for good */
    gw_time interrupted;  /* when, or 0 */

    /* Each of these belongs to one module, whose header declares it. */
    struct gw_transports *transports;
    struct gw_align *align;
    struct gw_jumps *jumps;
    struct gw_unsaved *unsaved;
    struct gw_iterations *iterations;
    struct gw_groups *groups;
    struct gw_site *site;
    struct gw_array_calls *arrays;
    struct gw_attach_state *attach;
    struct gw_halt_state *halt;
} gw_trainer;

static inline gw_time gw_trainer_now(const gw_trainer *trainer)
{
    return *trainer->session.context.now;
}

static inline const gw_settings *gw_trainer_settings(const gw_trainer *trainer)
{
    return trainer->session.context.settings;
}

/* Sends a message to the coordinator. */
static inline void gw_trainer_tell(gw_trainer *trainer, const gw_msg *msg)
{
    gw_session_send(&trainer->session, msg);
}

/* One more than the highest id of a tensor that has been declared. */
static inline size_t gw_handle_count(const gw_trainer *trainer)
{
    return trainer->handles.size / sizeof(gw_handle *);
}

/* Returns NULL unless this trainer has a tensor with that id. */
static inline gw_handle *gw_handle_at(const gw_trainer *trainer, size_t id)
{
    return id < gw_handle_count(trainer) ? ((gw_handle **)(void *)trainer->handles.data)[id] : NULL;
}

/* Finds a request in `awaiting_reply`, or returns NULL. */
gw_op *gw_trainer_find_awaiting(gw_trainer *trainer, gw_op_kind kind, uint64_t id);

/* Whether the program has begun to wait for a request on any tensor of the group. */
bool gw_trainer_awaits_group(const gw_trainer *trainer, const struct gw_group *group);

#endif
