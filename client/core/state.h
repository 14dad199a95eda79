/* What the files of this directory share. */
#ifndef GW_CLIENT_CORE_STATE_H
#define GW_CLIENT_CORE_STATE_H

#include "client/core/trainer.h"
#include "common/base/assert.h"

struct gw_trainer_lane {
    gw_trainer *trainer;
    uint32_t server, engine; /* `engine` counts within the server */
    gw_conn *conn;
    gw_dial *dial;
    bool needed; /* its engine owns some partition */
    bool held;   /* by its engine, which will open it */
    bool open, ever_open, upgrading, was_rdma;
    uint64_t serial, activity, barriers_told;
    gw_link buffers, spare_buffers; /* see narrow.c */
    gw_link parts;                  /* with a request under way */

    gw_time heard, pinged, next_dial;
    gw_time working; /* when it was last known to work */
    unsigned failures, silences;
    gw_time upgrade_at, upgrade_delay; /* after rdma broke under auto; otherwise 0 */
    char path[128];                    /* of its last rdma connection */
    char trouble[640], rdma_trouble[256];
};

/* What one engine has of one tensor. */
struct gw_part {
    gw_handle *tensor;
    gw_trainer_lane *lane;
    gw_link link;
    uint64_t chunk_count, first_chunk;
    bool answer_due; /* ENTERED, STAGED, or the DONE of a push or store */
    uint64_t values_due;
    uint32_t sending, arriving; /* payloads whose memory the transport is using */
};

static inline gw_time gw_trainer_now(const gw_trainer *trainer)
{
    return *trainer->session.context.now;
}

static inline const gw_settings *gw_trainer_settings(const gw_trainer *trainer)
{
    return trainer->session.context.settings;
}

static inline size_t gw_handle_count(const gw_trainer *trainer)
{
    return trainer->handles.size / sizeof(gw_handle *);
}

static inline gw_handle *gw_handle_at(const gw_trainer *trainer, size_t id)
{
    return id < gw_handle_count(trainer) ? ((gw_handle **)(void *)trainer->handles.data)[id] : NULL;
}

static inline gw_op *gw_running(const gw_handle *tensor)
{
    GW_ASSERT(!gw_list_empty(&tensor->ops));
    return GW_OWNER(tensor->ops.next, gw_op, link);
}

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

static inline bool gw_handle_async(const gw_handle *tensor)
{
    return tensor->spec.options.mode == GW_MODE_ASYNC;
}

/* Whether its steps make up iterations. */
static inline bool gw_handle_iterates(const gw_handle *tensor)
{
    return !gw_handle_async(tensor) && !gw_spec_is_scratch(&tensor->spec);
}

static inline bool gw_site_uploading(const gw_trainer *trainer)
{
    return trainer->site.stage != GW_NO_UPLOAD && trainer->site.stage != GW_UPLOAD_OVER;
}

/* Whether the program has begun to wait for one of its requests. */
static inline bool gw_handle_awaited(const gw_handle *tensor)
{
    GW_LIST_EACH (op, &tensor->ops, const gw_op, link)
        if (op->awaited)
            return true;
    return false;
}

/* trainer.c */
void gw_op_finish(gw_op *op, gw_status status, const char *text);
gw_op *gw_trainer_asked(gw_trainer *trainer, gw_op_kind kind, uint64_t id); /* or NULL */
void gw_trainer_advance(gw_trainer *trainer);
void gw_trainer_connected(gw_trainer *trainer);
void gw_trainer_give_up(gw_trainer *trainer, const gw_error *why);

/* barrier.c */
void gw_barrier_count_step(const gw_handle *tensor);
void gw_barrier_enter(gw_trainer *trainer, gw_op *op);
void gw_barrier_release(gw_trainer *trainer, const gw_barrier_body *release);

/* iterations.c: where iterations end, and pausing there for a checkpoint */
/* Is shown each request before it begins. False if it must wait, and then be shown again. */
bool gw_iteration_admit(gw_trainer *trainer, const gw_op *op);
void gw_iteration_proceed(gw_trainer *trainer, const gw_iteration_end *proceed);
void gw_iteration_review(gw_trainer *trainer);
void gw_iteration_tick(gw_trainer *trainer);
/* Whether it would pause at the end of the open iteration, or the last, were nothing unsaved. */
bool gw_iteration_wants_save(const gw_trainer *trainer);
/* The tensor's step once the requests that have begun have ended. */
uint64_t gw_handle_heading(const gw_handle *tensor);

/* unsaved.c: state that the trainers have and the servers lack */
/* Whether the request must wait, because it clears the mark and earlier writes are still running.
 */
bool gw_unsaved_waits(const gw_trainer *trainer, const gw_op *op);
void gw_unsaved_set(gw_trainer *trainer, gw_op *op);
void gw_unsaved_noted(gw_trainer *trainer, uint64_t id);
/* Tells the coordinator, if it is so and is news, that the servers have all state at these steps.
 */
void gw_unsaved_report(gw_trainer *trainer);

/* attach.c: the trainer's own state in a checkpoint */
void gw_attach_send(gw_trainer *trainer, const gw_op *op);
void gw_attach_settle(gw_trainer *trainer, const gw_save *settle);
void gw_attach_review(gw_trainer *trainer);

/* arrays.c: calls by name */
void gw_arrays_submit(gw_trainer *trainer, gw_op *op);
void gw_arrays_found(gw_trainer *trainer, const gw_declaration *found);
void gw_arrays_review(gw_trainer *trainer);
/* Whether a get may be pulling a tensor that is not declared here, so that none may be declared. */
bool gw_arrays_may_read_any(const gw_trainer *trainer);
void gw_arrays_close(gw_trainer *trainer, const gw_error *why); /* once the lanes are closed */

/* lanes.c */
gw_status gw_lanes_start(gw_trainer *trainer, gw_error *err);
void gw_lanes_tick(gw_trainer *trainer);
void gw_lanes_tell(gw_trainer *trainer, const gw_msg *msg);
void gw_lanes_close(gw_trainer *trainer);
void gw_lanes_reopen(gw_trainer *trainer);

/* reroute.c: following partitions that have moved */
gw_status gw_trainer_reroute(gw_trainer *trainer, gw_bytes view, gw_error *err);
void gw_lane_resume(gw_trainer_lane *lane);

/* tensor.c: a tensor's requests, stage by stage */
gw_status gw_handle_open(gw_trainer *trainer, gw_handle *tensor, const gw_declaration *declared,
                         gw_error *err);
gw_status gw_handle_find_parts(gw_handle *tensor, gw_error *err);
void gw_handle_forget_parts(gw_handle *tensor);
void gw_handle_close(gw_handle *tensor, const gw_error *why);
void gw_handle_submit(gw_op *op);
void gw_handle_verdict(gw_handle *tensor, const gw_first *verdict);
void gw_handle_stage_done(gw_handle *tensor);
void gw_handle_finish(gw_handle *tensor, const gw_error *outcome); /* NULL: by its verdict */
void gw_handle_decide(gw_handle *tensor, gw_decision decision, double scale);
void gw_handle_note_failure(gw_handle *tensor, gw_status status, uint64_t detail, const char *text);
void gw_handle_inherit(gw_handle *tensor, const gw_transfer *entered);

/* parts.c: one stage on one lane. Handlers return false for a breach of protocol. */
gw_part *gw_handle_part(const gw_handle *tensor, const gw_trainer_lane *lane); /* or NULL */
void gw_parts_start(gw_handle *tensor);
void gw_part_resend(gw_part *part);
void gw_part_review(gw_part *part);
bool gw_part_place(gw_trainer_lane *lane, const gw_msg *msg, gw_span *span);
bool gw_part_message(gw_trainer_lane *lane, const gw_msg *msg);

/* store.c: writing a dense tensor */
void gw_store_start(gw_handle *tensor);
gw_msg gw_store_request(const gw_handle *tensor);                     /* also for first values */
void gw_store_relock(const gw_handle *tensor, gw_trainer_lane *lane); /* in a new epoch */
void gw_store_phase_done(gw_handle *tensor);

/* rows.c: what the stage that moves data does on a table */
gw_status gw_rows_open(gw_handle *table, gw_error *err);
void gw_rows_close(gw_handle *table); /* takes a dense tensor too */
void gw_rows_start(gw_handle *table);
void gw_rows_finish(gw_handle *table);
bool gw_rows_explain(const gw_handle *table, gw_error *err); /* false if it has nothing to add */
void gw_rows_describe(const gw_part *part, gw_transfer *body);
void gw_rows_ask(gw_part *part, bool joining); /* any request but a push */
bool gw_rows_place(gw_part *part, const gw_msg *msg, gw_span *span);
bool gw_rows_message(gw_part *part, const gw_msg *msg);

/* narrow.c: chunks that travel in 16 bits. False if memory ran out. */
bool gw_narrow_lend(gw_part *part, gw_payload *payload); /* half of chunk_size, to fill */
bool gw_narrow_payload(gw_part *part, uint32_t elements, gw_payload *payload);
gw_part *gw_narrow_sent(gw_trainer_lane *lane, void *cookie); /* of any payload */
bool gw_narrow_place(gw_part *part, uint64_t chunk, gw_span *span);
void gw_narrow_arrived(gw_part *part, uint64_t chunk, float *values, uint32_t elements);
void gw_narrow_free(gw_trainer_lane *lane);

/* site.c: requests under mode=rounds */
void gw_site_start(gw_handle *tensor);
void gw_site_stage_done(gw_handle *tensor);
void gw_site_close(gw_handle *tensor);
void gw_site_message(gw_trainer *trainer, const gw_msg *msg);
void gw_site_review(gw_trainer *trainer);

/* upload.c: a site's chunks, and error feedback */
bool gw_upload_chunk(gw_part *part, const gw_msg *grant, gw_msg data, gw_payload payload);
gw_status gw_feedback_check(const gw_handle *tensor, uint64_t round, gw_error *err);
void gw_feedback_pushed(gw_handle *tensor);
void gw_feedback_pulled(gw_handle *tensor, gw_error *outcome); /* which it may set */

/* group.c: tensors that step together */
gw_status gw_group_join(gw_handle *tensor, gw_error *err);
void gw_group_leave(gw_handle *tensor);
void gw_group_arrive(gw_handle *tensor); /* its push is staged, or has failed before that */
void gw_group_withdraw(gw_handle *tensor);
bool gw_group_awaited(const gw_group *group);
void gw_groups_review(gw_trainer *trainer);

/* jumps.c: whether the trainer's hyperparameters are those of the step that it pushes */
void gw_jump_to(gw_handle *tensor, uint64_t step); /* moves `next` on, if that is below */
void gw_jumps_count_push(gw_handle *tensor, const gw_op *op);
bool gw_jumps_in_step(const gw_handle *tensor);

/* align.c: a replacement falling into step */
bool gw_align_steady(const gw_handle *tensor);
void gw_align_push(gw_handle *tensor);
void gw_align_join(gw_handle *tensor); /* its running request may wait for other trainers */
void gw_align_note(gw_trainer *trainer, const gw_transfer *awaited);
void gw_align_review(gw_trainer *trainer);
void gw_align_reset_clocks(gw_trainer *trainer);

#endif
