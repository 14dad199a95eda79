#include "client/core/requests/tensor.h"

#include <math.h>
#include <stdlib.h>

#include "client/core/base/hyper.h"
#include "client/core/base/scan.h"
#include "client/core/requests/group.h"
#include "client/core/requests/site.h"
#include "client/core/requests/store.h"
#include "client/core/steps/align.h"
#include "client/core/steps/jumps.h"
#include "client/core/transfer/result.h"
#include "client/core/transfer/send.h"

static void end_request(gw_handle *tensor, gw_status status, const char *text)
{
    gw_op *op = GW_OWNER(gw_list_pop(&tensor->ops), gw_op, link);
    GW_ASSERT(tensor->trainer->unfinished > 0 && tensor->pushes_queued >= gw_op_pushes(op));
    tensor->state = GW_IDLE;
    tensor->pushes_queued -= gw_op_pushes(op);
    tensor->trainer->unfinished--;
    tensor->result.status = GW_OK;
    free(tensor->result.text);
    tensor->result.text = NULL;
    gw_list_remove(&tensor->joining);
    gw_op_finish(op, status, text);
}

void gw_handle_fail_all(gw_handle *tensor, const gw_error *why)
{
    while (!gw_list_empty(&tensor->ops))
        end_request(tensor, why->status, why->text);
}

static void tell_coordinator(gw_handle *tensor, gw_msg_type type, gw_initial_want want)
{
    tensor->state = GW_ASKING;
    gw_session_send(
        &tensor->trainer->session,
        &(gw_msg){.type = type,
                  .initial = {.tensor = tensor->id, .want = want, .attempt = tensor->attempt}});
}

void gw_handle_report_supplied(gw_handle *tensor)
{
    tell_coordinator(tensor, GW_MSG_SUPPLIED, GW_WANT_TO_OFFER);
}

static void start_push(gw_handle *tensor, gw_op *op)
{
    GW_ASSERT(tensor->entered && !tensor->staged);
    tensor->barriers = tensor->trainer->barriers;
    tensor->hyper = gw_hyper_of_push(tensor, op);
    gw_jumps_count_push(tensor, op);
    tensor->out_of_step = !gw_jumps_hyper_is_current(tensor);
    gw_align_push(tensor);
    gw_scan_host(op);
    if (op->refused)
        gw_result_note_failure(tensor, GW_ERR_NONFINITE, op->refused_at, "");
    if (op->kind != GW_OP_STAGE && !gw_two_phases(&tensor->spec.options, &tensor->hyper) &&
        !gw_scan_stages(tensor)) {
        gw_transfer_start(tensor, GW_MOVING);
        return;
    }
    tensor->squares = (gw_squares){0};
    tensor->any_gradient = false;
    tensor->replacements = 0;
    gw_group_withdraw(tensor);
    gw_transfer_start(tensor, GW_STAGING);
}

/*
 * Starts gw_apply() or gw_discard(). A mean that is not finite is applied only if another rank has
 * replaced it, which only the engines know.
 */
static void start_decision(gw_handle *tensor, const gw_op *op)
{
    gw_decision decision = op->kind == GW_OP_DISCARD ? GW_DECISION_DISCARD
                           : isfinite(tensor->norm)  ? GW_DECISION_APPLY
                                                     : GW_DECISION_APPLY_IF_REPLACED;
    tensor->hyper = gw_hyper_of_push(tensor, op);
    tensor->out_of_step = !gw_jumps_hyper_is_current(tensor);
    gw_align_push(tensor);
    gw_transfer_decide(tensor, decision, op->weight);
}

static void start_other(gw_handle *tensor, const gw_op *op)
{
    if (op->kind == GW_OP_PULL && gw_handle_async(tensor))
        gw_align_join(tensor);
    gw_transfer_start(tensor, GW_MOVING);
}

/* Why the request cannot run at this point of the program, or NULL. */
static const char *why_refused(const gw_handle *tensor, const gw_op *op)
{
    if ((gw_op_decides(op) || op->plane == GW_PLANE_MEAN) && !tensor->staged)
        return "nothing is staged; call gw_stage() first";
    if (tensor->staged && gw_op_pushes(op))
        return "a step is staged; call gw_apply() or gw_discard() first";
    if (tensor->trainer->passed.status && gw_op_pushes(op))
        return tensor->trainer->passed.text;
    return NULL;
}

/* ---- Writes ---- */

/*
 * Whether the coordinator must know of the running write, so that it can tell if that is left half
 * done. A staged one is a part of its step, and in no checkpoint before that closes, except under
 * rule=average.
 */
static bool reports_write(const gw_handle *tensor)
{
    return tensor->split || (gw_running(tensor)->plane != GW_PLANE_MEAN &&
                             (!tensor->staged || tensor->spec.options.rule == GW_RULE_AVERAGE));
}

static void report_write(gw_handle *tensor, gw_writing_stage stage)
{
    const gw_op *op = gw_running(tensor);
    tensor->state = stage == GW_WRITING_BEGINS ? GW_OPENING_WRITE : GW_CLOSING_WRITE;
    gw_trainer_tell(tensor->trainer, &(gw_msg){.type = GW_MSG_WRITING,
                                               .writing = {.id = op->id,
                                                           .tensor = tensor->id,
                                                           .plane = tensor->split ? 0 : op->plane,
                                                           .stage = stage,
                                                           .after_halt = tensor->trainer->halted}});
}

static void start_write(gw_handle *tensor)
{
    if (tensor->split)
        gw_transfer_start(tensor, GW_MOVING);
    else
        gw_store_start(tensor);
}

void gw_handle_write_done(gw_handle *tensor)
{
    gw_writing_stage done = gw_running(tensor)->has_more ? GW_WRITING_PART_DONE : GW_WRITING_DONE;
    if (reports_write(tensor))
        report_write(tensor, tensor->result.status ? GW_WRITING_FAILED : done);
    else
        gw_handle_finish(tensor, NULL);
}

static bool awaits(const gw_handle *tensor, const gw_writing *answer)
{
    return tensor && (tensor->state == GW_OPENING_WRITE || tensor->state == GW_CLOSING_WRITE) &&
           gw_running(tensor)->id == answer->id;
}

void gw_handle_on_writing(gw_trainer *t, const gw_writing *answer)
{
    gw_handle *tensor = awaits(t->by_name, answer) ? t->by_name : gw_handle_at(t, answer->tensor);
    if (!awaits(tensor, answer))
        return;
    if (tensor->state == GW_OPENING_WRITE)
        start_write(tensor);
    else
        gw_handle_finish(tensor, NULL);
}

/* ---- The queue ---- */

static void start_request(gw_handle *tensor, gw_op *op)
{
    tensor->result.missed = tensor->result.overflow = 0;
    if (!tensor->ready)
        tell_coordinator(tensor, GW_MSG_ASK_INITIAL,
                         op->kind == GW_OP_INIT ? GW_WANT_TO_OFFER
                         : gw_op_pushes(op)     ? GW_WANT_TO_PUSH
                                                : GW_WANT_TO_READ);
    else if (op->lease) /* no step or checkpoint can see a part of a put, so it takes no locks */
        gw_transfer_start(tensor, GW_SUPPLYING);
    else if (tensor->spec.options.mode == GW_MODE_ROUNDS && op->kind != GW_OP_STORE)
        gw_site_start(tensor);
    else if (gw_op_pushes(op) && !tensor->entered)
        gw_transfer_start(tensor, GW_ENTERING);
    else if (gw_op_pushes(op))
        start_push(tensor, op);
    else if (gw_op_decides(op))
        start_decision(tensor, op);
    else if (op->kind == GW_OP_STORE && reports_write(tensor))
        report_write(tensor, GW_WRITING_BEGINS);
    else if (op->kind == GW_OP_STORE)
        start_write(tensor);
    else
        start_other(tensor, op);
}

static bool has_second_request(const gw_handle *tensor)
{
    return tensor->ops.next->next != &tensor->ops;
}

void gw_handle_proceed(gw_handle *tensor)
{
    for (const char *why; (why = why_refused(tensor, gw_running(tensor)));) {
        gw_error err;
        bool more = has_second_request(tensor);
        gw_error_set(&err, GW_ERR_INVALID, "on '%s', %s", tensor->spec.name, why);
        end_request(tensor, err.status, err.text);
        if (!more)
            return;
    }
    if (gw_running(tensor)->only_offers && tensor->ready) /* another rank has supplied the values */
        gw_handle_finish(tensor, NULL);
    else
        start_request(tensor, gw_running(tensor));
}

void gw_handle_submit(gw_op *op)
{
    gw_handle *tensor = op->tensor;
    gw_list_add(&tensor->ops, &op->link);
    tensor->trainer->unfinished++;
    tensor->pushes_queued += gw_op_pushes(op);
    if (op->kind == GW_OP_DECLARE) /* only to ask for the hyperparameters */
        gw_transfer_start(tensor, GW_ENTERING);
    else if (tensor->state == GW_IDLE)
        gw_handle_proceed(tensor);
}

void gw_handle_finish(gw_handle *tensor, const gw_error *outcome)
{
    gw_error err;
    bool more = has_second_request(tensor);
    if (!outcome && tensor->result.status)
        gw_result_explain(tensor, &err);
    end_request(tensor, outcome ? outcome->status : tensor->result.status,
                (outcome ? outcome : &err)->text);
    if (more)
        gw_handle_proceed(tensor);
}

void gw_handle_on_verdict(gw_handle *tensor, const gw_initial_body *answer)
{
    if (tensor->state != GW_ASKING)
        return;
    if (answer->verdict == GW_VERDICT_READY) {
        tensor->ready = true;
        gw_handle_proceed(tensor);
    } else if (answer->verdict == GW_VERDICT_SUPPLY && gw_running(tensor)->kind == GW_OP_INIT) {
        tensor->attempt = answer->attempt;
        gw_transfer_start(tensor, GW_SUPPLYING);
    } else {
        tensor->result.status = GW_ERR_NO_VALUES;
        if (gw_op_ends_step(gw_running(tensor)))
            gw_group_arrive(tensor);
        gw_handle_finish(tensor, NULL);
    }
}
