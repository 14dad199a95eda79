#include "client/core/steps/jumps.h"

#include <stdlib.h>

#include "client/core/base/member.h"

enum { PUSHES_OUT_OF_STEP = 2 };

struct gw_tensor_jumps {
    uint64_t steps;  /* jumped over in all */
    uint64_t after;  /* the trainer's `count` of jumps at this tensor's last push */
    uint64_t pushes; /* since that jump */
};

struct gw_jumps {
    uint64_t count;
    uint64_t last_op;  /* the id of the newest request at the time of the last jump */
    bool under_quorum; /* some tensor that has jumped has a quorum */

    /* Of the tensors that have been pushed since the last jump: */
    bool any_pushed;
    uint64_t steps; /* how many steps the first has jumped over */
    bool uneven;    /* another has jumped over a different number */
};

gw_jumps *gw_jumps_new(void)
{
    return calloc(1, sizeof(gw_jumps));
}

gw_tensor_jumps *gw_tensor_jumps_new(void)
{
    return calloc(1, sizeof(gw_tensor_jumps));
}

/* Any other trainer misses steps only by waiting in a barrier, and its program knows that. */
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
    tensor->jumps->steps += step - from;
    *t->jumps = (gw_jumps){.count = t->jumps->count + 1,
                           .last_op = t->last_id,
                           .under_quorum = t->jumps->under_quorum || tensor->spec.options.quorum};
}

/*
 * A push that was already queued at the jump does not count: the program made it before it could
 * know.
 */
void gw_jumps_count_push(gw_handle *tensor, const gw_op *op)
{
    gw_jumps *all = tensor->trainer->jumps;
    gw_tensor_jumps *its = tensor->jumps;
    if (op->id <= all->last_op || !gw_handle_iterates(tensor))
        return;
    its->pushes = its->after == all->count ? its->pushes + 1 : 1;
    its->after = all->count;
    all->steps = all->any_pushed ? all->steps : its->steps;
    all->uneven |= its->steps != all->steps;
    all->any_pushed = true;
}

bool gw_jumps_hyper_is_current(const gw_handle *tensor)
{
    const gw_jumps *all = tensor->trainer->jumps;
    const gw_tensor_jumps *its = tensor->jumps;
    return !all->count || (its->after == all->count && its->pushes > PUSHES_OUT_OF_STEP &&
                           !(all->under_quorum && all->uneven));
}
