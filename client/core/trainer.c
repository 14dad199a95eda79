#include "client/core/trainer.h"

#include <stdlib.h>

#include "client/core/connections/dial.h"
#include "client/core/connections/lane.h"
#include "client/core/connections/leave.h"
#include "client/core/connections/transports.h"
#include "client/core/halt.h"
#include "client/core/lane_events.h"
#include "client/core/queue.h"
#include "client/core/requests/arrays.h"
#include "client/core/requests/attach.h"
#include "client/core/requests/barrier.h"
#include "client/core/requests/declare.h"
#include "client/core/requests/group.h"
#include "client/core/requests/rounds.h"
#include "client/core/requests/site.h"
#include "client/core/requests/tensor.h"
#include "client/core/reroute.h"
#include "client/core/steps/align.h"
#include "client/core/steps/iterations.h"
#include "client/core/steps/jumps.h"
#include "client/core/steps/unsaved.h"

#define RANKLESS_TIMEOUT (500 * GW_MS)

#define INTERRUPT_TIMEOUT (250 * GW_MS)

void gw_trainer_submit(gw_trainer *t, gw_op *op)
{
    op->link = (gw_link){0};
    op->id = t->last_id += GW_OP_STRIDE;
    if (t->session.ended) {
        gw_op_finish(op, t->failure.status, t->failure.text);
    } else if (op->kind == GW_OP_ABORT) {
        gw_error why;
        gw_error_set(&why, GW_ERR_JOB, "%s", op->text);
        gw_list_add(&t->awaiting_reply, &op->link);
        gw_trainer_give_up(t, &why);
    } else if (op->kind == GW_OP_BY_NAME && !t->failure.status) {
        gw_arrays_submit(t, op);
        gw_queue_progress(t);
    } else {
        gw_list_add(&t->queued, &op->link);
        gw_queue_progress(t);
    }
}

/* ---- Ending ---- */

static const gw_error interruption = {
    .status = GW_ERR_INTERRUPTED,
    .text = "this trainer was interrupted while it waited, and trains no more"};

static bool is_closing(const gw_trainer *t)
{
    GW_LIST_EACH (op, &t->queued, const gw_op, link)
        if (op->kind == GW_OP_CLOSE)
            return true;
    return t->leaving;
}

void gw_trainer_interrupt(gw_trainer *t)
{
    t->interrupted = gw_trainer_now(t);
    if (t->view.number && !is_closing(t) && gw_trainer_settings(t)->job.mode != GW_MODE_ROUNDS) {
        gw_halt_interrupt(t, &interruption);
        return;
    }
    gw_trainer_leave(t, GW_ERR_JOB, "it was interrupted");
    if (!t->session.job)
        gw_session_end(&t->session, &interruption);
}

/*
 * Chooses the failure that requests get. A trainer that has given up is evicted, and reports its
 * own cause instead of that.
 */
static void note_end(gw_trainer *t, const gw_error *why)
{
    const gw_session *session = &t->session;
    bool evicted = why->status == GW_ERR_EVICTED, own = t->own_failure.status && evicted;
    t->failure = own ? t->own_failure : *why;
    if (t->interrupted && (t->leaving || evicted))
        t->failure = interruption;
    else if (!why->status)
        gw_error_set(&t->failure, GW_ERR_JOB, "this trainer has left the job");
    else if (session->job && !(own && t->failure.status == GW_ERR_JOB))
        gw_log(session->context.log, GW_LOG_ERROR, "%s", t->failure.text);
}

static void on_ended(gw_session *session, const gw_error *why)
{
    gw_trainer *t = GW_OWNER(session, gw_trainer, session);
    if (!t->halted)
        note_end(t, why);
    t->leaving = true;
    t->fence = NULL;
    gw_lanes_close(t);
    for (size_t id = 0; id < gw_handle_count(t); id++)
        if (gw_handle_at(t, id))
            gw_handle_close(gw_handle_at(t, id), &t->failure);
    gw_arrays_close(t, &t->failure, NULL);
    GW_LIST_EACH (op, &t->queued, gw_op, link)
        gw_op_finish(op, t->failure.status, t->failure.text);
    GW_LIST_EACH (op, &t->awaiting_reply, gw_op, link)
        gw_op_finish(
            op, op->kind == GW_OP_CLOSE && !why->status && !t->halted ? GW_OK : t->failure.status,
            t->failure.text);
}

/* ---- The coordinator's messages ---- */

/* A trainer is sent only the views that begin an epoch. */
static void on_view(gw_trainer *t, gw_bytes bytes)
{
    bool first = !t->view.number;
    gw_error err;
    if (gw_trainer_reroute(t, bytes, &err))
        gw_trainer_give_up(t, &err);
    if (!first)
        return;
    t->barriers = t->view.barriers;
    t->initial =
        t->session.rank < t->view.trainer_count && t->view.trainers[t->session.rank].initial;
}

static void on_message(gw_session *session, const gw_msg *msg)
{
    gw_trainer *t = GW_OWNER(session, gw_trainer, session);
    if (t->leaving)
        return;
    switch (msg->type) {
    case GW_MSG_HALT:
        gw_on_halt(t, &msg->halt);
        break;
    case GW_MSG_VIEW:
        on_view(t, msg->view);
        break;
    case GW_MSG_ATTACH:
        if (!t->lanes)
            gw_buf_add(&t->inherited, msg->save.list.data, msg->save.list.size);
        break;
    case GW_MSG_DECLARED:
        gw_declare_answered(t, &msg->declaration);
        break;
    case GW_MSG_FOUND:
        gw_arrays_found(t, &msg->declaration);
        break;
    case GW_MSG_VERDICT:
        if (gw_handle_at(t, msg->initial.tensor))
            gw_handle_on_verdict(gw_handle_at(t, msg->initial.tensor), &msg->initial);
        break;
    case GW_MSG_WRITING:
        gw_handle_on_writing(t, &msg->writing);
        break;
    case GW_MSG_UPLOAD:
    case GW_MSG_UPLOADED:
    case GW_MSG_ROUND:
        gw_site_message(t, msg);
        break;
    case GW_MSG_RELEASE:
        gw_barrier_release(t, &msg->barrier);
        break;
    case GW_MSG_SAVING:
        gw_queue_on_save(t, msg->save.id, NULL);
        break;
    case GW_MSG_SAVED:
        gw_queue_on_save(t, msg->outcome.id, &msg->outcome);
        break;
    case GW_MSG_SETTLE:
        gw_attach_settle(t, &msg->save);
        break;
    case GW_MSG_UNSAVED:
        gw_unsaved_noted(t, msg->save.id);
        break;
    case GW_MSG_PROCEED:
        if (!t->failure.status)
            gw_iteration_proceed(t, &msg->iteration);
        break;
    default:
        break;
    }
    gw_queue_progress(t);
}

static void on_admitted(gw_session *session)
{
    gw_trainer *t = GW_OWNER(session, gw_trainer, session);
    if (t->ranked && gw_trainer_settings(t)->rank == GW_ANY_RANK)
        t->ranked(t);
    gw_log(session->context.log, GW_LOG_DEBUG, "admitted as incarnation %u", session->incarnation);
}

/* ---- Life ---- */

static void free_modules(gw_trainer *t)
{
    free(t->transports);
    free(t->align);
    free(t->jumps);
    free(t->unsaved);
    free(t->iterations);
    free(t->groups);
    free(t->site);
    free(t->arrays);
    free(t->attach);
    free(t->halt);
}

bool gw_trainer_init(gw_trainer *t, const gw_context *context)
{
    static const gw_session_events events = {on_admitted, on_message, on_ended};
    *t = (gw_trainer){.session = {.context = *context,
                                  .events = &events,
                                  .role = GW_ROLE_TRAINER,
                                  .rank = (uint32_t)context->settings->rank},
                      .lane_events = &gw_lane_events,
                      .transports = gw_transports_new(),
                      .align = gw_align_new(),
                      .jumps = gw_jumps_new(),
                      .unsaved = gw_unsaved_new(),
                      .iterations = gw_iterations_new(),
                      .groups = gw_groups_new(),
                      .site = gw_site_new(),
                      .arrays = gw_arrays_new(),
                      .attach = gw_attach_new(),
                      .halt = gw_halt_new()};
    gw_list_init(&t->awaiting_reply);
    gw_list_init(&t->queued);
    gw_list_init(&t->joining);
    bool made = t->transports && t->align && t->jumps && t->unsaved && t->iterations && t->groups &&
                t->site && t->arrays && t->attach && t->halt;
    if (!made)
        free_modules(t);
    return made;
}

void gw_trainer_start(gw_trainer *t, gw_op *connect)
{
    connect->id = 0;
    connect->link = (gw_link){0};
    gw_list_add(&t->awaiting_reply, &connect->link);
    gw_session_start(&t->session);
}

/*
 * Fails early if the trainer has no rank, finds no job and has no max_trainers: GW_RANK was most
 * likely forgotten.
 */
static void check_rank(gw_trainer *t)
{
    gw_session *s = &t->session;
    gw_error why;
    if (s->rank != GW_ANY_RANK || gw_trainer_settings(t)->job.max_trainers || !s->failures ||
        s->joining || s->discovery.count || gw_trainer_now(t) - s->started < RANKLESS_TIMEOUT)
        return;
    gw_error_set(&why, GW_ERR_INVALID,
                 "this trainer has no rank: set GW_RANK, from 0; a running job with max_trainers "
                 "would give it one, but none answers at %s: %s",
                 gw_trainer_settings(t)->net.coordinator, s->trouble);
    gw_session_end(s, &why);
}

void gw_trainer_tick(gw_trainer *t)
{
    gw_session_tick(&t->session);
    check_rank(t);
    if (t->interrupted && t->leaving && gw_trainer_now(t) - t->interrupted > INTERRUPT_TIMEOUT)
        gw_session_end(&t->session, &interruption);
    if (t->leaving)
        return;
    if (!t->failure.status || gw_halt_is_reading(t))
        gw_lanes_tick(t);
    if (!t->failure.status)
        gw_iteration_tick(t);
    gw_site_tick(t);
    gw_queue_progress(t);
}

void gw_trainer_destroy(gw_trainer *t)
{
    gw_session_end(&t->session, &(gw_error){.status = GW_OK, .text = ""});
    free_modules(t);
    free(t->lanes);
    gw_view_free(&t->view);
    gw_buf_free(&t->handles);
    gw_buf_free(&t->inherited);
}
