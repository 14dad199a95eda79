#include "client/core/base/hyper.h"

#include "client/core/base/member.h"

gw_hyper gw_hyper_in_force(const gw_options *declared, const gw_hyper *base, const gw_hyper *own,
                           gw_row_set tuned)
{
    if (gw_hyper_equal(own, base))
        return *own;
    gw_options mine = *declared, merged = *declared;
    gw_error ignored;
    mine.hyper = *own;
    merged.hyper = *base;
    gw_options_copy(&merged, &mine, tuned);
    bool fits = !gw_options_diff(&merged, &mine) || !gw_options_check(&merged, &ignored);
    return fits ? merged.hyper : mine.hyper;
}

gw_hyper gw_hyper_of_push(const gw_handle *tensor, const gw_op *op)
{
    return gw_hyper_in_force(&tensor->spec.options, &tensor->base.hyper, &op->hyper, op->tuned);
}

/*
 * What is heard during the declaration is only for gw_get(), since other ranks may change more
 * before this one pushes.
 *
 * A setting that this trainer declared otherwise than was stored wins, but only at the start of a
 * restored job. Once a step has carried it, a replacement must not undo later changes.
 */
void gw_handle_inherit(gw_handle *tensor, const gw_entered_body *entered)
{
    const gw_trainer *t = tensor->trainer;
    if (tensor->inherited)
        return;
    tensor->inherited = gw_running(tensor)->kind != GW_OP_DECLARE;
    tensor->base.hyper = entered->hyper;
    if (t->view.trainers[t->session.rank].initial || entered->shard_step <= tensor->first_step)
        gw_options_copy(&tensor->base, &tensor->spec.options, tensor->own_settings);
}
