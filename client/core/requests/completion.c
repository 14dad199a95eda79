#include "client/core/requests/completion.h"

#include "client/core/requests/barrier.h"
#include "client/core/requests/group.h"
#include "client/core/requests/rounds.h"
#include "client/core/requests/store.h"
#include "client/core/requests/tensor.h"
#include "client/core/steps/jumps.h"
#include "client/core/transfer/result.h"
#include "client/core/transfer/rows.h"

/* Under async, `next` counts this trainer's own pushes, whatever the tensor's step. */
static void catch_up(gw_handle *tensor, uint64_t step)
{
    if (!tensor->staged && !gw_handle_async(tensor))
        gw_jump_to(tensor, step);
}

/* The end of GW_MOVING. */
static void moved(gw_handle *tensor)
{
    gw_op *op = gw_running(tensor);
    /* Under rule=average a push counts even while there are no values to give back. */
    bool refused =
        tensor->result.status == GW_ERR_NO_VALUES && tensor->spec.options.rule != GW_RULE_AVERAGE;
    tensor->staged &= !gw_op_ends_step(op);
    if (gw_op_ends_step(op) && !refused) {
        tensor->pushed = ++tensor->next;
        tensor->clock++;
        gw_barrier_count_step(tensor);
        catch_up(tensor, tensor->reached);
    }
    if (tensor->pulled != GW_NO_STEP && (op->plane == GW_PLANE_VALUES || tensor->split) &&
        tensor->result.status != GW_ERR_NO_VALUES) {
        tensor->step = tensor->pulled;
        catch_up(tensor, tensor->pulled);
    }
    if (tensor->split)
        gw_rows_finish(tensor);
    if (op->kind == GW_OP_STORE)
        gw_handle_write_done(tensor);
    else
        gw_handle_finish(tensor, NULL);
}

/* The end of GW_STAGING. */
static void staged(gw_handle *tensor)
{
    tensor->staged = true;
    if (tensor->squares.nonfinite && tensor->spec.options.nonfinite == GW_NONFINITE_ERROR)
        gw_result_note_failure(tensor, GW_ERR_NONFINITE, 0, "");
    if (gw_running(tensor)->kind == GW_OP_STAGE) {
        tensor->norm = gw_squares_root(&tensor->squares);
        tensor->has_mean = tensor->any_gradient;
        gw_handle_finish(tensor, NULL);
    } else {
        tensor->state = GW_AWAITING_GROUP;
        gw_group_arrive(tensor);
    }
}

void gw_handle_transfer_done(gw_handle *tensor)
{
    if (tensor->state == GW_SUPPLYING && !gw_running(tensor)->lease) {
        gw_handle_report_supplied(tensor);
    } else if (gw_running(tensor)->kind == GW_OP_DECLARE || gw_running(tensor)->lease) {
        gw_handle_finish(tensor, NULL);
    } else if (tensor->state == GW_ENTERING) {
        tensor->entered = tensor->has_entered = true;
        gw_handle_proceed(tensor);
    } else if (tensor->state == GW_UPLOADING || tensor->state == GW_FETCHING) {
        gw_site_transfer_done(tensor);
    } else if (tensor->state == GW_STORING) {
        if (gw_store_phase_done(tensor))
            gw_handle_write_done(tensor);
    } else if (tensor->state == GW_STAGING) {
        staged(tensor);
    } else {
        moved(tensor);
    }
}
