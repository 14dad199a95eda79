/* Requests that concern the whole job, and what the coordinator says. */
#include "client/core/state.h"

#include <stdlib.h>

#include "client/core/halt.h"

#define RANKLESS_TIMEOUT (500 * GW_MS)
#define INTERRUPT_TIMEOUT (250 * GW_MS)

void gw_op_finish(gw_op *op, gw_status status, const char *text)
{
    gw_list_remove(&op->link);
    op->status = status;
    op->failure = status ? strdup(text) : NULL;
    op->done(op);
}

static void tell(gw_trainer *t, const gw_msg *msg)
{
    gw_session_send(&t->session, msg);
}

gw_op *gw_trainer_asked(gw_trainer *t, gw_op_kind kind, uint64_t id)
{
    GW_LIST_EACH (op, &t->asked, gw_op, link)
        if (op->kind == kind && op->id == id)
            return op;
    return NULL;
}

/* ---- Leaving ---- */

/* With the lanes closed, no transfer touches any buffer. */
static void leave(gw_trainer *t, gw_status status, const char *text)
{
    if (t->leaving)
        return;
    t->leaving = true;
    t->interrupted = t->interrupted ? gw_trainer_now(t) : 0;
    gw_lanes_close(t);
    tell(t, &(gw_msg){.type = GW_MSG_LEAVE, .outcome = {t->steps, status, text}});
}

/* Requests fail only at the coordinator's answer, since the job may already have a first cause. */
void gw_trainer_give_up(gw_trainer *t, const gw_error *why)
{
    if (!t->leaving)
        t->own_failure = *why;
    leave(t, why->status, why->text);
}

static const gw_error interruption = {
    GW_ERR_INTERRUPTED, "this trainer was interrupted while it waited, and trains no more"};

static bool is_closing(const gw_trainer *t)
{
    GW_LIST_EACH (op, &t->held, const gw_op, link)
        if (op->kind == GW_OP_CLOSE)
            return true;
    return t->leaving;
}

void gw_trainer_interrupt(gw_trainer *t)
{
    t->interrupted = gw_trainer_now(t);
    if (t->view.number && !is_closing(t) && gw_trainer_settings(t)->mode != GW_MODE_ROUNDS) {
        gw_halt_interrupt(t, &interruption);
        return;
    }
    leave(t, GW_ERR_JOB, "it was interrupted");
    if (!t->session.job)
        gw_session_end(&t->session, &interruption);
}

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
    gw_arrays_close(t, &t->failure);
    GW_LIST_EACH (op, &t->held, gw_op, link)
        gw_op_finish(op, t->failure.status, t->failure.text);
    GW_LIST_EACH (op, &t->asked, gw_op, link)
        gw_op_finish(
            op, op->kind == GW_OP_CLOSE && !why->status && !t->halted ? GW_OK : t->failure.status,
            t->failure.text);
}

/* ---- Requests ---- */

static void begin_fence(gw_trainer *t, gw_op *op)
{
    t->fence = op;
    gw_unsaved_report(t);
    gw_list_add(&t->asked, &op->link);
    if (op->kind == GW_OP_BARRIER) {
        gw_barrier_enter(t, op);
    } else if (op->kind == GW_OP_SAVE) {
        t->saves++;
        tell(t, &(gw_msg){.type = GW_MSG_SAVE, .save = {.id = op->id, .text = op->text}});
    } else {
        leave(t, GW_OK, "");
    }
}

static void drop(gw_trainer *t, gw_op *op)
{
    if (gw_site_uploading(t)) {
        gw_op_finish(op, GW_ERR_BUSY, "the model is pushed only in part; push the rest first");
        return;
    }
    if (!gw_list_empty(&op->tensor->ops)) {
        gw_op_finish(op, GW_ERR_BUSY, "another thread is reading the tensor; drop it afterwards");
        return;
    }
    if (op->tensor->staged) {
        gw_op_finish(op, GW_ERR_BUSY,
                     "the tensor has a staged step; call gw_apply() or gw_discard() first");
        return;
    }
    tell(t, &(gw_msg){.type = GW_MSG_DROP, .first.tensor = op->tensor->id});
    gw_handle_close(op->tensor, &(gw_error){GW_ERR_INVALID, "the tensor was dropped"});
    gw_op_finish(op, GW_OK, "");
}

static void begin(gw_trainer *t, gw_op *op)
{
    switch (op->kind) {
    case GW_OP_DECLARE:
        t->unfinished++;
        t->has_model |= !gw_spec_is_scratch(&op->tensor->spec);
        gw_list_add(&t->asked, &op->link);
        tell(t, &(gw_msg){.type = GW_MSG_DECLARE,
                          .declaration = {.id = op->id, .spec = op->tensor->spec}});
        break;
    case GW_OP_DROP:
        drop(t, op);
        break;
    case GW_OP_ATTACH:
        gw_attach_send(t, op);
        gw_op_finish(op, GW_OK, "");
        break;
    case GW_OP_END_ITERATION:
        gw_op_finish(op, GW_OK, "");
        break;
    case GW_OP_SET_UNSAVED:
        gw_unsaved_set(t, op);
        break;
    case GW_OP_SAVE_WANTED:
        op->number = gw_iteration_wants_save(t);
        gw_op_finish(op, GW_OK, "");
        break;
    default:
        gw_handle_submit(op);
    }
}

static bool is_fence(const gw_op *op)
{
    return op->kind == GW_OP_BARRIER || op->kind == GW_OP_SAVE || op->kind == GW_OP_CLOSE;
}

/* A checkpoint is the coordinator's to refuse, since it knows whether a signal stopped the job. */
static void advance_after_failure(gw_trainer *t)
{
    gw_arrays_review(t); /* which may end what a close waits for */
    GW_LIST_EACH (op, &t->held, gw_op, link) {
        bool follows_the_rest =
            op->kind == GW_OP_CLOSE || op->kind == GW_OP_SAVE || op->kind == GW_OP_SET_UNSAVED;
        if (t->fence || (follows_the_rest && t->unfinished) ||
            (op->kind == GW_OP_CLOSE && t->saves))
            break;
        if (op->kind == GW_OP_CLOSE) {
            gw_list_remove(&op->link);
            gw_list_add(&t->asked, &op->link);
            leave(t, GW_ERR_JOB, "it was interrupted");
            return;
        }
        bool saves = op->kind == GW_OP_SAVE || op->kind == GW_OP_ATTACH;
        if (saves && gw_halt_may_read(t)) {
            gw_list_remove(&op->link);
            (op->kind == GW_OP_SAVE ? begin_fence : begin)(t, op);
        } else if (!saves || t->halted) {
            gw_halt_admit(t, op);
        }
    }
    gw_arrays_review(t);
    gw_attach_review(t);
}

/* A fence starts when everything before it has finished, and holds back everything after it. */
void gw_trainer_advance(gw_trainer *t)
{
    if (t->failure.status) {
        if (!t->leaving)
            advance_after_failure(t);
        return;
    }
    gw_arrays_review(t);
    gw_site_review(t); /* which may end what a fence waits for */
    while (!t->leaving && !t->fence && !gw_list_empty(&t->held)) {
        gw_op *op = GW_OWNER(t->held.next, gw_op, link);
        if (is_fence(op) && (t->unfinished || (op->kind == GW_OP_CLOSE && t->saves)))
            break;
        if (op->kind == GW_OP_DECLARE && gw_arrays_may_read_any(t))
            break;
        if (gw_unsaved_waits(t, op) || !gw_iteration_admit(t, op) || t->leaving)
            break;
        gw_list_pop(&t->held);
        (is_fence(op) ? begin_fence : begin)(t, op);
    }
    if (t->leaving)
        return;
    gw_site_review(t);
    gw_groups_review(t);
    gw_align_review(t);
    gw_iteration_review(t);
    gw_attach_review(t);
}

void gw_trainer_submit(gw_trainer *t, gw_op *op)
{
    op->link = (gw_link){0};
    op->id = t->last_id += 2; /* its pull has the odd number above */
    if (t->session.ended) {
        gw_op_finish(op, t->failure.status, t->failure.text);
    } else if (op->kind == GW_OP_ABORT) {
        gw_error why;
        gw_error_set(&why, GW_ERR_JOB, "%s", op->text);
        gw_list_add(&t->asked, &op->link);
        gw_trainer_give_up(t, &why);
    } else if (op->kind == GW_OP_BY_NAME && !t->failure.status) {
        gw_arrays_submit(t, op);
        gw_trainer_advance(t);
    } else {
        gw_list_add(&t->held, &op->link);
        gw_trainer_advance(t);
    }
}

/* ---- The coordinator's messages ---- */

/* Servers get every view, and a trainer only those that begin an epoch. */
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

void gw_trainer_connected(gw_trainer *t)
{
    gw_op *op = gw_trainer_asked(t, GW_OP_CONNECT, 0);
    if (op)
        gw_op_finish(op, GW_OK, "");
}

/* Whether gw_set() may have changed the tensor before this trainer's time. */
static bool has_history(const gw_trainer *t, const gw_declaration *declared)
{
    return gw_trainer_settings(t)->mode != GW_MODE_ROUNDS && (declared->step || !t->initial);
}

/* For a tensor with a history, the request goes on to ask the engines for its hyperparameters. */
static void on_declared(gw_trainer *t, const gw_declaration *declared)
{
    gw_op *op = gw_trainer_asked(t, GW_OP_DECLARE, declared->id);
    gw_error err;
    if (!op)
        return;
    t->unfinished--;
    op->tensor->iteration.declared_at = declared->step;
    if (declared->status) {
        gw_op_finish(op, (gw_status)declared->status, declared->text);
    } else if (gw_handle_open(t, op->tensor, declared, &err)) {
        gw_op_finish(op, err.status, err.text);
    } else if (has_history(t, declared)) {
        gw_list_remove(&op->link);
        gw_handle_submit(op);
    } else {
        gw_op_finish(op, GW_OK, "");
    }
}

static void on_save_news(gw_trainer *t, uint64_t id, const gw_outcome *saved)
{
    gw_op *op = gw_trainer_asked(t, GW_OP_SAVE, id);
    if (!op)
        return;
    if (t->fence == op)
        t->fence = NULL;
    if (saved) {
        t->saves--;
        gw_op_finish(op, (gw_status)saved->status, saved->text);
    } else if (op->held) {
        op->held(op);
    }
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
        on_declared(t, &msg->declaration);
        break;
    case GW_MSG_FOUND:
        gw_arrays_found(t, &msg->declaration);
        break;
    case GW_MSG_VERDICT:
        if (gw_handle_at(t, msg->first.tensor))
            gw_handle_verdict(gw_handle_at(t, msg->first.tensor), &msg->first);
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
        on_save_news(t, msg->save.id, NULL);
        break;
    case GW_MSG_SAVED:
        on_save_news(t, msg->outcome.id, &msg->outcome);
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
    gw_trainer_advance(t);
}

static void on_admitted(gw_session *session)
{
    gw_trainer *t = GW_OWNER(session, gw_trainer, session);
    if (t->ranked && gw_trainer_settings(t)->rank == GW_ANY_RANK)
        t->ranked(t);
    gw_log(session->context.log, GW_LOG_DEBUG, "admitted as incarnation %u", session->incarnation);
}

/* ---- Life ---- */

void gw_trainer_init(gw_trainer *t, const gw_context *context)
{
    static const gw_session_events events = {on_admitted, on_message, on_ended};
    memset(t, 0, sizeof *t);
    t->session.context = *context;
    t->session.events = &events;
    t->session.role = GW_ROLE_TRAINER;
    t->session.rank = (uint32_t)context->settings->rank;
    gw_list_init(&t->groups);
    gw_list_init(&t->arrays.queue);
    gw_list_init(&t->site.waiting);
    gw_list_init(&t->asked);
    gw_list_init(&t->held);
    gw_list_init(&t->joining);
    gw_list_init(&t->wanted);
}

void gw_trainer_start(gw_trainer *t, gw_op *connect)
{
    connect->id = 0;
    connect->link = (gw_link){0};
    gw_list_add(&t->asked, &connect->link);
    gw_session_start(&t->session);
}

/* With no rank, no job and no max_trainers, it is likelier that the rank was forgotten. */
static void review_rank(gw_trainer *t)
{
    gw_session *s = &t->session;
    gw_error why;
    if (s->rank != GW_ANY_RANK || gw_trainer_settings(t)->max_trainers || !s->failures ||
        s->joining || s->discovery.count || gw_trainer_now(t) - s->started < RANKLESS_TIMEOUT)
        return;
    gw_error_set(&why, GW_ERR_INVALID,
                 "this trainer has no rank: set GW_RANK, from 0; a running job with max_trainers "
                 "would give it one, but none answers at %s: %s",
                 gw_trainer_settings(t)->coordinator, s->trouble);
    gw_session_end(s, &why);
}

void gw_trainer_tick(gw_trainer *t)
{
    gw_session_tick(&t->session);
    review_rank(t);
    if (t->interrupted && t->leaving && gw_trainer_now(t) - t->interrupted > INTERRUPT_TIMEOUT)
        gw_session_end(&t->session, &interruption);
    if (t->leaving)
        return;
    if (!t->failure.status || t->reading)
        gw_lanes_tick(t);
    if (!t->failure.status)
        gw_iteration_tick(t);
    t->site.changed = true; /* the program may have begun to wait */
    gw_trainer_advance(t);
}

void gw_trainer_destroy(gw_trainer *t)
{
    gw_session_end(&t->session, &(gw_error){GW_OK, ""});
    free(t->lanes);
    gw_view_free(&t->view);
    gw_buf_free(&t->handles);
    gw_buf_free(&t->inherited);
}
