/*
 * A replacement falling into step. It joins each tensor above the open step, which can put it one
 * iteration further on in one tensor than in another. It would then wait in the first for trainers
 * that wait for it in the second. Engines tell it of each step that waits for it, and while the
 * program is blocked on a joining push it skips those steps. No gradient is lost, since it has
 * made none for them.
 *
 * Trainers that push several tensors at once also wait in the second, but would finish the first
 * regardless. Skipping for them makes the next push a joining one again, without end. So only a
 * tensor's first push skips at once; a later one must have been blocked for a while.
 *
 * A trainer that a quorum has overtaken is in the same position. It cannot tell when it is in step
 * again, since steps close without it, so all its pushes are joining ones until the next barrier.
 */
#include "client/core/state.h"

void gw_align_entered(gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    if (t->session.rank >= t->view.trainer_count || !t->view.trainers[t->session.rank].founder)
        gw_list_add(&t->joining, &tensor->joining);
}

void gw_align_push(gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    t->overtaken |= tensor->spec.options.quorum && tensor->next > tensor->pushed;
    if (t->overtaken)
        gw_list_add(&t->joining, &tensor->joining);
}

void gw_align_note(gw_trainer *t, const gw_transfer *awaited)
{
    gw_handle *tensor = gw_handle_at(t, awaited->tensor);
    if (!tensor)
        return;
    tensor->wanted_step = GW_MAX(tensor->wanted_step, awaited->step + 1);
    gw_list_add(&t->wanted, &tensor->wanted);
}

static bool still_pushing(const gw_handle *tensor)
{
    for (uint32_t i = 0; i < tensor->part_count; i++)
        if (tensor->parts[i].answer_due)
            return true;
    return false;
}

static const gw_handle *blocked_joining(gw_trainer *t)
{
    GW_LIST_EACH (tensor, &t->joining, gw_handle, joining) {
        bool awaited = !gw_list_empty(&t->held); /* a barrier or close waits for everything */
        GW_LIST_EACH (op, &tensor->ops, gw_op, link)
            awaited |= op->awaited;
        if (awaited && still_pushing(tensor))
            return tensor;
    }
    return NULL;
}

/* Patience doubles each time it runs out, so that it comes to exceed a slow push's own time. */
static bool must_skip(gw_trainer *t)
{
    const gw_handle *blocked = gw_list_empty(&t->wanted) ? NULL : blocked_joining(t);
    if (!blocked || (!blocked->pushed && !t->overtaken)) {
        t->skip_at = 0;
        return blocked;
    }
    if (!t->skip_at)
        t->skip_at = gw_trainer_now(t) + GW_MAX(t->skip_patience, GW_TICK);
    if (gw_trainer_now(t) < t->skip_at)
        return false;
    t->skip_patience =
        GW_MIN(2 * GW_MAX(t->skip_patience, GW_TICK), gw_trainer_settings(t)->dead_after / 2);
    return true;
}

/* A lane that is down is told when it reopens, since its engine then asks again. */
static void skip_to_next(gw_handle *tensor)
{
    for (const gw_part *part = tensor->parts; part < tensor->parts + tensor->part_count; part++)
        if (part->lane->open)
            gw_conn_send(part->lane->conn,
                         &(gw_msg){.type = GW_MSG_SKIP,
                                   .transfer = {.tensor = tensor->id, .step = tensor->next}});
}

void gw_align_review(gw_trainer *t)
{
    bool blocked = must_skip(t);
    GW_LIST_EACH (tensor, &t->wanted, gw_handle, wanted) {
        if (tensor->pushes_queued || (tensor->wanted_step > tensor->next && !blocked))
            continue;
        if (tensor->wanted_step > tensor->next) {
            tensor->next = tensor->wanted_step;
            tensor->entered = false;
        }
        if (tensor->wanted_step > tensor->pushed)
            skip_to_next(tensor);
        gw_list_remove(&tensor->wanted);
    }
}
