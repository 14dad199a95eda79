/*
 * Whether a push's hyperparameters are meant for the step that it lands in. A replacement, or a
 * trainer that a quorum has overtaken, jumps over the steps that it has missed. Its program learns
 * of that afterwards, and meanwhile pushes with the learning rate of an older step.
 *
 * So after a jump in any tensor, the next two pushes of each are out of step. Without a quorum, a
 * trainer that has landed an iteration further on in one tensor than in another must skip by then,
 * which is another jump. A quorum lets it go on like that, so there it is out of step for as long
 * as its tensors have jumped over different numbers of steps.
 */
#include "client/core/state.h"

enum { PUSHES_OUT_OF_STEP = 2 };

/* Otherwise it has only waited in a barrier, and its program knows that. */
static bool may_fall_behind(const gw_handle *tensor)
{
    const gw_trainer *t = tensor->trainer;
    return tensor->spec.options.quorum || t->overtaken || !t->initial;
}

void gw_jump_to(gw_handle *tensor, uint64_t step)
{
    gw_trainer *t = tensor->trainer;
    uint64_t from = GW_MAX(tensor->next, tensor->first_step);
    tensor->next = GW_MAX(tensor->next, step);
    if (step <= from || gw_handle_async(tensor) || !may_fall_behind(tensor))
        return;
    tensor->jumps.steps += step - from;
    t->jumps = (gw_jumps){.count = t->jumps.count + 1,
                          .last_op = t->last_id,
                          .under_quorum = t->jumps.under_quorum || tensor->spec.options.quorum};
}

/* A request that was already queued at the jump shows nothing of what the program has learned. */
void gw_jumps_count_push(gw_handle *tensor, const gw_op *op)
{
    gw_jumps *all = &tensor->trainer->jumps;
    gw_tensor_jumps *its = &tensor->jumps;
    if (op->id <= all->last_op || !gw_handle_iterates(tensor))
        return;
    its->pushes = its->after == all->count ? its->pushes + 1 : 1;
    its->after = all->count;
    all->steps = all->any_pushed ? all->steps : its->steps;
    all->uneven |= its->steps != all->steps;
    all->any_pushed = true;
}

bool gw_jumps_in_step(const gw_handle *tensor)
{
    const gw_jumps *all = &tensor->trainer->jumps;
    const gw_tensor_jumps *its = &tensor->jumps;
    return !all->count || (its->after == all->count && its->pushes > PUSHES_OUT_OF_STEP &&
                           !(all->under_quorum && all->uneven));
}
