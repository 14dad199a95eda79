/*
 * After a failure, a trainer can still read values and optimizer state, if the job has halted
 * between two iterations. server/coordinator/snapshot/halt.c is the other side.
 *
 * Closing the lanes frees the buffers of the requests that fail. The engines have forgotten this
 * trainer's pushes by the time that it dials them again, which it does at its first read.
 */
#include "client/core/halt.h"

#include "client/core/state.h"

static bool reads(const gw_op *op)
{
    if (op->kind == GW_OP_BY_NAME)
        return op->plane == GW_ARRAY_DESCRIBE || op->plane == GW_ARRAY_GET;
    return op->kind == GW_OP_PULL && op->tensor->ready && op->plane <= GW_PLANE_UPDATES &&
           op != &op->tensor->trainer->arrays.transfer;
}

/* What only the trainers have goes to the servers before a checkpoint. */
static bool prepares_save(const gw_op *op)
{
    return op->kind == GW_OP_BY_NAME || op->kind == GW_OP_SET_UNSAVED ||
           (op->kind == GW_OP_STORE && op->tensor->ready && op->plane <= GW_PLANE_UPDATES);
}

/* Its reads go to `spared`, if there is one, to start over. */
static void stop_tensor(gw_handle *tensor, const gw_error *why, gw_link *spared)
{
    if (!gw_list_empty(&tensor->ops) && gw_running(tensor)->kind == GW_OP_DECLARE) {
        gw_handle_close(tensor, why);
        return;
    }
    for (uint32_t i = 0; i < tensor->part_count; i++)
        gw_list_remove(&tensor->parts[i].link);
    gw_list_remove(&tensor->joining);
    tensor->pushed = tensor->clock = 0; /* so that no read waits for a step */
    tensor->stage = GW_IDLE;
    tensor->staged = false;
    tensor->verdict = GW_OK;
    gw_link ops;
    gw_list_take(&ops, &tensor->ops);
    for (gw_link *link; (link = gw_list_pop(&ops));) {
        const gw_op *op = GW_OWNER(link, gw_op, link);
        bool goes_on = spared && reads(op);
        tensor->trainer->step_failed |= gw_op_ends_step(op);
        gw_list_add(goes_on ? spared : &tensor->ops, link);
        if (goes_on)
            tensor->trainer->unfinished--;
        else
            gw_handle_finish(tensor, why);
    }
}

/* The coordinator forgets a call by name that is under way when the job halts. */
static void stop_calls_by_name(gw_trainer *t, const gw_error *why, gw_link *spared)
{
    if (t->arrays.handle.trainer)
        stop_tensor(&t->arrays.handle, why, NULL);
    GW_LIST_EACH (op, &t->arrays.queue, gw_op, link) {
        if (!spared || !reads(op))
            continue;
        gw_list_remove(&op->link);
        gw_list_add(spared, &op->link);
        t->unfinished--;
    }
    gw_arrays_close(t, why);
    t->arrays.stage = GW_CALL_IDLE;
    t->arrays.overwriting = false;
}

static void stop_requests(gw_trainer *t, const gw_error *why, bool spare_reads)
{
    gw_link later;
    gw_list_take(&later, &t->held);
    gw_lanes_close(t);
    t->reading = false;
    t->fence = NULL;
    for (size_t id = 0; id < gw_handle_count(t); id++)
        if (gw_handle_at(t, id))
            stop_tensor(gw_handle_at(t, id), why, spare_reads ? &t->held : NULL);
    stop_calls_by_name(t, why, spare_reads ? &t->held : NULL);
    GW_LIST_EACH (op, &t->asked, gw_op, link) {
        if (op->kind == GW_OP_SAVE && spare_reads)
            continue;
        t->saves -= op->kind == GW_OP_SAVE;
        t->unfinished -= op->kind == GW_OP_DECLARE;
        gw_op_finish(op, why->status, why->text);
    }
    for (gw_link *link; (link = gw_list_pop(&later));) {
        if (spare_reads)
            gw_list_add(&t->held, link);
        else
            gw_op_finish(GW_OWNER(link, gw_op, link), why->status, why->text);
    }
}

void gw_halt_interrupt(gw_trainer *t, const gw_error *why)
{
    if (!t->failure.status) {
        t->failure = *why;
        gw_msg leave = gw_outcome_msg(GW_MSG_LEAVE, GW_ERR_INTERRUPTED, "");
        gw_session_send(&t->session, &leave);
    }
    stop_requests(t, why, false);
}

/* The acknowledgement goes first, since the program may exit as soon as a request has failed. */
void gw_on_halt(gw_trainer *t, const gw_halt *halt)
{
    gw_session *s = &t->session;
    gw_session_send(
        s, &(gw_msg){.type = GW_MSG_HEARTBEAT, .heartbeat = {s->channel.received, s->stamp}});
    gw_error_set(&t->failure, halt->status ? (gw_status)halt->status : GW_ERR_JOB, "%s",
                 halt->text);
    gw_log(s->context.log, GW_LOG_ERROR, "%s", t->failure.text);
    t->halted = true;
    t->view.number = halt->view;
    t->halted_by_signal = halt->signalled;
    t->halted_mid_iteration = halt->mid_iteration;
    stop_requests(t, &t->failure, true);
}

bool gw_halt_may_read(const gw_trainer *t)
{
    return t->halted && !(t->halted_mid_iteration && t->step_failed);
}

void gw_halt_admit(gw_trainer *t, gw_op *op)
{
    t->step_failed |= gw_op_ends_step(op);
    bool allowed = reads(op) || (prepares_save(op) && (t->halted_by_signal || !t->halted));
    if (!allowed || (t->halted && !gw_halt_may_read(t))) {
        gw_op_finish(op, t->failure.status, t->failure.text);
    } else if (t->halted) {
        if (!t->reading)
            gw_lanes_reopen(t);
        t->reading = true;
        gw_list_remove(&op->link);
        if (op->kind == GW_OP_SET_UNSAVED)
            gw_unsaved_set(t, op);
        else if (op->kind == GW_OP_BY_NAME)
            gw_arrays_submit(t, op);
        else
            gw_handle_submit(op);
    }
}
