#include "client/core/requests/barrier.h"

#include "client/core/connections/lane.h"
#include "client/core/steps/align.h"
#include "common/base/random.h"

static uint64_t digest_of_steps(const gw_trainer *t)
{
    uint64_t digest = 0;
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        digest += tensor && tensor->pushed ? gw_mix(gw_mix(id) + tensor->pushed) : 0;
    }
    return digest;
}

/*
 * Under a quorum or async, ranks that run the same loop may differ in their number of pushes.
 * Pushes of scratch tensors count only if there is no other tensor, as when the servers merely
 * average.
 */
void gw_barrier_count_step(const gw_handle *tensor)
{
    gw_trainer *t = tensor->trainer;
    if (!t->has_model || !gw_spec_is_scratch(&tensor->spec))
        t->steps += !gw_handle_async(tensor) && !tensor->spec.options.quorum;
}

void gw_barrier_enter(gw_trainer *t, gw_op *op)
{
    gw_msg barrier = {
        .type = GW_MSG_BARRIER,
        .barrier = {.count = ++t->barriers,
                    .digest = digest_of_steps(t),
                    .steps = t->steps,
                    .reduction = op->reduction,
                    .numbers = {op->out.data, (uint32_t)(op->number * sizeof(double))}}};
    op->id = t->barriers;
    t->steps = 0;
    gw_align_reset_clocks(t);
    gw_lanes_tell(t, &(gw_msg){.type = GW_MSG_IDLE, .barrier.count = t->barriers});
    gw_trainer_tell(t, &barrier);
}

/*
 * Rank `passer` has closed without reaching this barrier. A plain barrier may be how a program
 * waits for the others to close, so that is an error only if this rank pushes again.
 */
static void on_passed(gw_trainer *t, gw_op *op, uint32_t passer)
{
    gw_error err;
    gw_error_set(&t->passed, GW_ERR_INVALID,
                 "rank %u cannot push again: it waited in %s while rank %u trained on, and closed "
                 "without reaching it; make each barrier and all-reduce on every rank",
                 t->session.rank, op->number ? "an all-reduce" : "a barrier", passer);
    gw_error_set(
        &err, op->number ? GW_ERR_MISMATCH : GW_OK,
        "rank %u waited in an all-reduce while rank %u trained on, and closed without "
        "reaching it; call gw_all_reduce() on every rank, also if only one needs the result",
        t->session.rank, passer);
    gw_op_finish(op, err.status, err.text);
}

void gw_barrier_release(gw_trainer *t, const gw_barrier_body *release)
{
    gw_op *op = gw_trainer_find_awaiting(t, GW_OP_BARRIER, t->barriers);
    if (!op)
        return;
    for (size_t id = 0; id < gw_handle_count(t) && !release->digest; id++)
        if (gw_handle_at(t, id))
            gw_handle_at(t, id)->entered = false;
    t->overtaken = false;
    t->fence = NULL;
    if (release->passed_by && !release->status) {
        on_passed(t, op, release->passed_by - 1);
        return;
    }
    if (release->alone && op->number)
        gw_log(t->session.context.log, GW_LOG_WARNING,
               "an all-reduce has only this site's own numbers: the site joined late, and meets "
               "the others after the first round that counts it");
    if (release->numbers.size && release->numbers.size == op->number * sizeof(double))
        memcpy(op->out.data, release->numbers.data, release->numbers.size);
    gw_op_finish(op, (gw_status)release->status, release->text);
}
