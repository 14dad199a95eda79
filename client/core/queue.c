#include "client/core/queue.h"

#include "client/core/connections/leave.h"
#include "client/core/halt.h"
#include "client/core/requests/arrays.h"
#include "client/core/requests/attach.h"
#include "client/core/requests/barrier.h"
#include "client/core/requests/declare.h"
#include "client/core/requests/group.h"
#include "client/core/requests/rounds.h"
#include "client/core/requests/tensor.h"
#include "client/core/steps/align.h"
#include "client/core/steps/iterations.h"
#include "client/core/steps/unsaved.h"

static bool is_fence(const gw_op *op)
{
    return op->kind == GW_OP_BARRIER || op->kind == GW_OP_SAVE || op->kind == GW_OP_CLOSE;
}

static void begin_fence(gw_trainer *t, gw_op *op)
{
    t->fence = op;
    gw_unsaved_report(t);
    gw_list_add(&t->awaiting_reply, &op->link);
    if (op->kind == GW_OP_BARRIER) {
        gw_barrier_enter(t, op);
    } else if (op->kind == GW_OP_SAVE) {
        t->saves++;
        gw_trainer_tell(t,
                        &(gw_msg){.type = GW_MSG_SAVE, .save = {.id = op->id, .text = op->text}});
    } else {
        gw_trainer_leave(t, GW_OK, "");
    }
}

static void begin(gw_trainer *t, gw_op *op)
{
    switch (op->kind) {
    case GW_OP_DECLARE:
        gw_declare_begin(t, op);
        break;
    case GW_OP_DROP:
        gw_declare_drop(t, op);
        break;
    case GW_OP_ATTACH:
        gw_attach_send(t, op);
        gw_op_finish(op, GW_OK, "");
        break;
    case GW_OP_END_ITERATION:
        gw_op_finish(op, GW_OK, "");
        break;
    case GW_OP_SET_UNSAVED:
        if (gw_unsaved_set(t, op))
            gw_iteration_tick(t);
        break;
    case GW_OP_SAVE_WANTED:
        op->number = gw_iteration_wants_save(t);
        gw_op_finish(op, GW_OK, "");
        break;
    default:
        gw_handle_submit(op);
    }
}

static bool writes(const gw_op *op)
{
    return !gw_op_pushes(op) && !gw_op_decides(op) && op->kind != GW_OP_PULL;
}

/*
 * GW_OP_SET_UNSAVED with no text says that the servers now have all of the trainer's state, so it
 * must follow the writes of that state. It does not wait for pushes, which may wait for other
 * trainers.
 */
static bool waits_for_writes(const gw_trainer *t, const gw_op *op)
{
    if (op->kind != GW_OP_SET_UNSAVED || op->text || !t->unfinished)
        return false;
    if (gw_arrays_busy(t))
        return true;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        if (!gw_handle_at(t, id))
            continue;
        GW_LIST_EACH (earlier, &gw_handle_at(t, id)->ops, const gw_op, link)
            if (writes(earlier))
                return true;
    }
    return false;
}

/*
 * gw_queue_progress() once the job has failed. GW_OP_SAVE is still sent, for the coordinator to
 * grant or refuse, since only that knows whether a signal stopped the job.
 */
static void progress_after_failure(gw_trainer *t)
{
    gw_arrays_progress(t); /* which may end what a close waits for */
    GW_LIST_EACH (op, &t->queued, gw_op, link) {
        bool follows_the_rest =
            op->kind == GW_OP_CLOSE || op->kind == GW_OP_SAVE || op->kind == GW_OP_SET_UNSAVED;
        if (t->fence || (follows_the_rest && t->unfinished) ||
            (op->kind == GW_OP_CLOSE && t->saves))
            break;
        if (op->kind == GW_OP_CLOSE) {
            gw_list_remove(&op->link);
            gw_list_add(&t->awaiting_reply, &op->link);
            gw_trainer_leave(t, GW_ERR_JOB, "it was interrupted");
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
    gw_arrays_progress(t);
    gw_attach_progress(t);
}

void gw_queue_progress(gw_trainer *t)
{
    if (t->failure.status) {
        if (!t->leaving)
            progress_after_failure(t);
        return;
    }
    gw_arrays_progress(t);
    gw_site_progress(t); /* which may end what a fence waits for */
    while (!t->leaving && !t->fence && !gw_list_empty(&t->queued)) {
        gw_op *op = GW_OWNER(t->queued.next, gw_op, link);
        if (is_fence(op) && (t->unfinished || (op->kind == GW_OP_CLOSE && t->saves)))
            break;
        if (op->kind == GW_OP_DECLARE && gw_arrays_may_read_any(t))
            break;
        if (waits_for_writes(t, op) || !gw_iteration_admit(t, op) || t->leaving)
            break;
        gw_list_pop(&t->queued);
        (is_fence(op) ? begin_fence : begin)(t, op);
    }
    if (t->leaving)
        return;
    gw_site_progress(t);
    gw_groups_progress(t);
    gw_align_progress(t);
    gw_iteration_progress(t);
    gw_attach_progress(t);
}

void gw_queue_on_save(gw_trainer *t, uint64_t id, const gw_outcome *saved)
{
    gw_op *op = gw_trainer_find_awaiting(t, GW_OP_SAVE, id);
    if (!op)
        return;
    if (t->fence == op)
        t->fence = NULL;
    if (saved) {
        t->saves--;
        gw_op_finish(op, (gw_status)saved->status, saved->text);
    } else if (op->snapshot_taken) {
        op->snapshot_taken(op);
    }
}
