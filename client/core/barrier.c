/* A trainer's side of barriers and all-reduces. */
#include "client/core/state.h"

#include "common/random.h"

static uint64_t digest_of_steps(const gw_trainer *t)
{
    uint64_t digest = 0;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        digest += tensor && tensor->pushed ? gw_mix(gw_mix(id) + tensor->pushed) : 0;
    }
    return digest;
}

void gw_barrier_enter(gw_trainer *t, gw_op *op)
{
    op->id = ++t->barriers;
    gw_align_reset_clocks(t);
    gw_lanes_tell(t, &(gw_msg){.type = GW_MSG_IDLE, .barrier.count = t->barriers});
    gw_session_send(
        &t->session,
        &(gw_msg){.type = GW_MSG_BARRIER,
                  .barrier = {t->barriers, digest_of_steps(t), op->reduction,
                              .numbers = {op->out.data, (uint32_t)(op->number * sizeof(double))}}});
}

/* Unless everyone made the same pushes, each tensor asks its engines for the step again. */
void gw_barrier_release(gw_trainer *t, const gw_barrier_body *release)
{
    gw_op *op = gw_trainer_asked(t, GW_OP_BARRIER, release->count);
    if (!op)
        return;
    for (size_t id = 0; id < gw_handle_count(t) && !release->digest; id++)
        if (gw_handle_at(t, id))
            gw_handle_at(t, id)->entered = false;
    t->overtaken = false;
    t->fence = NULL;
    if (release->numbers.size && release->numbers.size == op->number * sizeof(double))
        memcpy(op->out.data, release->numbers.data, release->numbers.size);
    gw_op_finish(op, (gw_status)release->status, release->text);
}
