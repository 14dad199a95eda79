#include "client/core/requests/declare.h"

#include <stdlib.h>

#include "client/core/connections/parts.h"
#include "client/core/requests/group.h"
#include "client/core/requests/site.h"
#include "client/core/requests/tensor.h"
#include "client/core/steps/align.h"
#include "client/core/steps/iterations.h"
#include "client/core/steps/jumps.h"
#include "client/core/transfer/feedback.h"
#include "client/core/transfer/rows.h"

gw_status gw_handle_setup(gw_trainer *t, gw_handle *tensor, uint32_t id, const gw_spec *placed,
                          gw_error *err)
{
    tensor->trainer = t;
    tensor->id = id;
    tensor->layout = gw_layout_of(placed, gw_chunk_elements(gw_trainer_settings(t)));
    gw_list_init(&tensor->ops);
    tensor->align = gw_tensor_align_new(tensor);
    tensor->jumps = gw_tensor_jumps_new();
    tensor->iteration = gw_tensor_iteration_new();
    tensor->site = gw_site_tensor_new(tensor);
    tensor->feedback = gw_feedback_new();
    if (!tensor->align || !tensor->jumps || !tensor->iteration || !tensor->site ||
        !tensor->feedback)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    return gw_handle_find_parts(tensor, err);
}

void gw_handle_release(gw_handle *tensor)
{
    gw_handle_forget_parts(tensor);
    gw_tensor_align_free(tensor->align);
    free(tensor->jumps);
    free(tensor->iteration);
    gw_site_tensor_free(tensor->site);
    gw_feedback_free(tensor->feedback);
    tensor->align = NULL;
    tensor->jumps = NULL;
    tensor->iteration = NULL;
    tensor->site = NULL;
    tensor->feedback = NULL;
}

static void set_handle_at(gw_trainer *t, uint32_t id, gw_handle *tensor)
{
    ((gw_handle **)(void *)t->handles.data)[id] = tensor;
}

static gw_status open_handle(gw_trainer *t, gw_handle *tensor, const gw_declaration *declared,
                             gw_error *err)
{
    while (gw_handle_count(t) <= declared->tensor && !t->handles.failed)
        gw_buf_add(&t->handles, &(gw_handle *){NULL}, sizeof(gw_handle *));
    if (t->handles.failed)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    /* A restored table keeps the seed that it was saved with. */
    tensor->spec.options.sparse.seed = declared->spec.options.sparse.seed;
    if (gw_handle_setup(t, tensor, declared->tensor, &tensor->spec, err) ||
        (tensor->spec.sparse ? gw_rows_open(tensor, err) : gw_group_join(tensor, err))) {
        gw_handle_release(tensor);
        return err->status;
    }
    tensor->adopts = declared->adopts;
    tensor->first_step = declared->first_step;
    tensor->base = tensor->spec.options;
    gw_options original = tensor->base;
    original.hyper = declared->hyper;
    tensor->own_settings = gw_options_diff(&original, &tensor->base);
    set_handle_at(t, tensor->id, tensor);
    return GW_OK;
}

void gw_handle_close(gw_handle *tensor, const gw_error *why)
{
    gw_group_leave(tensor);
    gw_rows_close(tensor);
    gw_handle_release(tensor);
    set_handle_at(tensor->trainer, tensor->id, NULL);
    gw_handle_fail_all(tensor, why);
}

/* ---- Requests ---- */

void gw_declare_begin(gw_trainer *t, gw_op *op)
{
    t->unfinished++;
    t->has_model |= !gw_spec_is_scratch(&op->tensor->spec);
    gw_list_add(&t->awaiting_reply, &op->link);
    gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_DECLARE,
                                 .declaration = {.id = op->id, .spec = op->tensor->spec}});
}

/* Whether gw_set() may have changed the tensor before this trainer's time. */
static bool has_history(const gw_trainer *t, const gw_declaration *declared)
{
    return gw_trainer_settings(t)->job.mode != GW_MODE_ROUNDS && (declared->step || !t->initial);
}

void gw_declare_answered(gw_trainer *t, const gw_declaration *declared)
{
    gw_op *op = gw_trainer_find_awaiting(t, GW_OP_DECLARE, declared->id);
    gw_error err;
    if (!op)
        return;
    t->unfinished--;
    op->tensor->declared_step = declared->step;
    if (declared->status) {
        gw_op_finish(op, (gw_status)declared->status, declared->text);
    } else if (open_handle(t, op->tensor, declared, &err)) {
        gw_op_finish(op, err.status, err.text);
    } else if (has_history(t, declared)) {
        gw_list_remove(&op->link);
        gw_handle_submit(op);
    } else {
        gw_op_finish(op, GW_OK, "");
    }
}

void gw_declare_drop(gw_trainer *t, gw_op *op)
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
    gw_trainer_tell(t, &(gw_msg){.type = GW_MSG_DROP, .drop.tensor = op->tensor->id});
    gw_handle_close(op->tensor,
                    &(gw_error){.status = GW_ERR_INVALID, .text = "the tensor was dropped"});
    gw_op_finish(op, GW_OK, "");
}
