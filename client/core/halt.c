#include "client/core/halt.h"

#include <stdlib.h>

#include "client/core/connections/dial.h"
#include "client/core/connections/lane.h"
#include "client/core/connections/parts.h"
#include "client/core/requests/arrays.h"
#include "client/core/requests/declare.h"
#include "client/core/requests/tensor.h"
#include "client/core/steps/iterations.h"
#include "client/core/steps/unsaved.h"

struct gw_halt_state {
    bool by_signal, mid_iteration; /* as HALT says */
    bool
        step_failed; /* a step's request failed, so the program cannot tell which tensors took it */
    bool reading;
};

gw_halt_state *gw_halt_new(void)
{
    return calloc(1, sizeof(gw_halt_state));
}

bool gw_halt_mid_iteration(const gw_trainer *t)
{
    return t->halt->mid_iteration;
}

bool gw_halt_is_reading(const gw_trainer *t)
{
    return t->halt->reading;
}

static bool reads(const gw_op *op)
{
    if (op->kind == GW_OP_BY_NAME)
        return gw_array_call_reads(op);
    return op->kind == GW_OP_PULL && op->tensor->ready && op->plane <= GW_PLANE_UPDATES &&
           !gw_arrays_own_op(op->tensor->trainer, op);
}

/*
 * Whether the request writes state that only the trainers have, as a program does before a
 * checkpoint.
 */
static bool prepares_save(const gw_op *op)
{
    return op->kind == GW_OP_BY_NAME || op->kind == GW_OP_SET_UNSAVED ||
           (op->kind == GW_OP_STORE && op->tensor->ready && op->plane <= GW_PLANE_UPDATES);
}

/*
 * Fails the tensor's requests. If `spared` is not NULL, its reads go onto that list instead, to
 * start over.
 */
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
    tensor->state = GW_IDLE;
    tensor->staged = false;
    tensor->result.status = GW_OK;
    gw_link ops;
    gw_list_take(&ops, &tensor->ops);
    for (gw_link *link; (link = gw_list_pop(&ops));) {
        const gw_op *op = GW_OWNER(link, gw_op, link);
        bool goes_on = spared && reads(op);
        tensor->trainer->halt->step_failed |= gw_op_ends_step(op);
        gw_list_add(goes_on ? spared : &tensor->ops, link);
        if (goes_on)
            tensor->trainer->unfinished--;
        else
            gw_handle_finish(tensor, why);
    }
}

static void stop_requests(gw_trainer *t, const gw_error *why, bool spare_reads)
{
    gw_link later;
    gw_list_take(&later, &t->queued);
    gw_lanes_close(t);
    t->halt->reading = false;
    t->fence = NULL;
    for (size_t id = 0; id < gw_handle_count(t); id++)
        if (gw_handle_at(t, id))
            stop_tensor(gw_handle_at(t, id), why, spare_reads ? &t->queued : NULL);
    if (t->by_name)
        stop_tensor(t->by_name, why, NULL);
    /* The coordinator has forgotten the call by name that was under way. */
    gw_arrays_close(t, why, spare_reads ? &t->queued : NULL);
    GW_LIST_EACH (op, &t->awaiting_reply, gw_op, link) {
        if (op->kind == GW_OP_SAVE && spare_reads)
            continue;
        t->saves -= op->kind == GW_OP_SAVE;
        t->unfinished -= op->kind == GW_OP_DECLARE;
        gw_op_finish(op, why->status, why->text);
    }
    for (gw_link *link; (link = gw_list_pop(&later));) {
        if (spare_reads)
            gw_list_add(&t->queued, link);
        else
            gw_op_finish(GW_OWNER(link, gw_op, link), why->status, why->text);
    }
}

void gw_halt_interrupt(gw_trainer *t, const gw_error *why)
{
    if (!t->failure.status) {
        t->failure = *why;
        gw_msg leave = gw_outcome_msg(GW_MSG_LEAVE, GW_ERR_INTERRUPTED, "");
        gw_trainer_tell(t, &leave);
    }
    stop_requests(t, why, false);
}

/*
 * The heartbeat acknowledges HALT. It goes first, since the program may exit as soon as a request
 * has failed.
 */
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
    t->halt->by_signal = halt->signalled;
    t->halt->mid_iteration = halt->mid_iteration;
    stop_requests(t, &t->failure, true);
}

bool gw_halt_may_read(const gw_trainer *t)
{
    return t->halted && !(t->halt->mid_iteration && t->halt->step_failed);
}

void gw_halt_admit(gw_trainer *t, gw_op *op)
{
    t->halt->step_failed |= gw_op_ends_step(op);
    bool allowed = reads(op) || (prepares_save(op) && (t->halt->by_signal || !t->halted));
    if (!allowed || (t->halted && !gw_halt_may_read(t))) {
        gw_op_finish(op, t->failure.status, t->failure.text);
    } else if (t->halted) {
        if (!t->halt->reading)
            gw_lanes_reopen(t);
        t->halt->reading = true;
        gw_list_remove(&op->link);
        if (op->kind == GW_OP_BY_NAME)
            gw_arrays_submit(t, op);
        else if (op->kind != GW_OP_SET_UNSAVED)
            gw_handle_submit(op);
        else if (gw_unsaved_set(t, op))
            gw_iteration_tick(t);
    }
}
