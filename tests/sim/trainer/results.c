#include "tests/sim/trainer/results.h"

#include "common/base/random.h"
#include "tests/sim/iterations.h"
#include "tests/sim/ledger/pushes.h"
#include "tests/sim/ledger/staged.h"
#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/plan.h"
#include "tests/sim/reduce.h"
#include "tests/sim/restore.h"
#include "tests/sim/rows.h"
#include "tests/sim/staleness.h"
#include "tests/sim/tally.h"
#include "tests/sim/trainer/decisions.h"
#include "tests/sim/trainer/program.h"
#include "tests/sim/world.h"

static void check_values(const sim_request *r)
{
    const sim_tensor *tensor = &plan.tensors[r->tensor];
    const gw_layout *layout = &tensor->layout;
    const gw_handle *handle = r->op.tensor;
    sim_part part = sim_part_of(r->op.plane);
    for (uint64_t chunk = 0; layout->elements && chunk < layout->chunks; chunk++) {
        const float *data = (const float *)r->op.out.data + gw_chunk_first(layout, chunk);
        sim_tag version = sim_read_part(r->tensor, chunk, part, data);
        uint64_t pushed = sim_is_async(r->tensor) ? 0 : handle->pushed;
        sim_check_version(r->tensor, chunk, version, GW_MAX(pushed, handle->step), false);
        sim_check_written(r->tensor, part, version, r->due);
        if (sim_is_async(r->tensor) && part == SIM_VALUES)
            sim_check_staleness(r->trainer->progress, r->tensor, chunk, version);
    }
    SIM_REQUIRE(part != SIM_VALUES || handle->step >= tensor->first_step,
                "tensor %u is behind the step that it was restored at", r->tensor);
    tally.pulls++;
    tally.state_reads += part != SIM_VALUES;
}

/* With rule=average and no initial values, a chunk is empty until it has had a gradient. */
static bool may_lack_values(const sim_request *r)
{
    uint64_t pushed = r->op.tensor->pushed;
    if (!r->op.out.data || !r->lacked_values)
        return false;
    if (!plan.tensors[r->tensor].layout.elements)
        return !pushed;
    return sim_is_async(r->tensor) ? !r->gradient || !sim_counts_everywhere(r->gradient)
                                   : sim_lacks_values(r->tensor, pushed);
}

/* A hash of one step of one tensor. The sum of its members' hashes stands for a group's step. */
static uint64_t step_key(uint32_t tensor, uint64_t step)
{
    return gw_mix((step + 1) * SIM_MAX_TENSORS + tensor);
}

/* A new owner does not have the norm of a step that was decided without this trainer. */
static bool may_lack_norm(const sim_request *r)
{
    const sim_trainer *t = r->trainer;
    return r->pushed_in != t->core.view.epoch &&
           (!sim_is_initial_member(t) || sim_plan_has(SIM_QUORUM)) &&
           sim_decided_before(r->op.tensor->id, r->op.tensor->pushed - 1, &t->process,
                              t->core.view.epoch);
}

static void check_norm(const sim_request *r, uint64_t steps)
{
    bool compared = sim_check_norm(steps, r->trainer->norms[r->tensor]);
    tally.replacement_norms += compared && !sim_is_initial_member(r->trainer);
}

/* A replacement that is out of step has a group's tensors at other steps, and so another norm. */
static void check_group_norm(const sim_request *r)
{
    sim_group_step *g = r->group_step;
    g->steps += step_key(r->tensor, r->op.tensor->pushed - 1);
    g->late |= r->op.tensor->result.missed > 0 || may_lack_norm(r);
    g->unfinished &= ~(1U << r->tensor);
    if (!g->unfinished && !g->late)
        check_norm(r, g->steps);
}

static void check_gradient(const sim_request *r)
{
    const gw_op *op = &r->op;
    bool initial = sim_is_initial_member(r->trainer);
    if (!gw_op_decides(op))
        r->trainer->norms[r->tensor] = op->tensor->norm;
    if (r->group_step)
        check_group_norm(r);
    else if (sim_two_phases(r->tensor) && op->kind != GW_OP_STAGE && !op->tensor->result.missed &&
             !may_lack_norm(r))
        check_norm(r, step_key(r->tensor, op->tensor->pushed - 1));
    if (op->kind == GW_OP_STAGE)
        sim_check_staged(r->gradient, op->status);
    else if (op->kind == GW_OP_DISCARD)
        sim_check_discarded(r->gradient);
    else
        sim_check_push(r->gradient,
                       op->kind == GW_OP_APPLY && sim_staged_status(r->gradient) ? GW_ERR_NONFINITE
                                                                                 : op->status,
                       op->tensor->pushed - 1, op->tensor->result.missed, initial);
    tally.moved_norms += sim_two_phases(r->tensor) && op->kind != GW_OP_STAGE && may_lack_norm(r);
    tally.late_pushes += op->status == GW_ERR_LATE;
    tally.nonfinite_pushes += op->status == GW_ERR_NONFINITE;
    tally.mixed_phases += sim_two_phases(r->tensor) && (plan.tables || sim_plan_has(SIM_ASYNC));
}

static bool is_excused(const sim_request *r)
{
    switch (r->op.status) {
    case GW_ERR_NO_VALUES:
        tally.valueless_pulls++;
        return may_lack_values(r);
    case GW_ERR_STORAGE:
        tally.failed_saves++;
        return r->op.kind == GW_OP_SAVE && tally.failed_writes > r->failed_writes;
    case GW_ERR_BUSY:
        tally.refused_saves++;
        return r->op.kind == GW_OP_SAVE &&
               (r->marked || tally.restarted_saves > r->restarted_saves ||
                sim_iterations_may_lack_state());
    case GW_ERR_LATE:
    case GW_ERR_NONFINITE:
        return r->gradient || r->staged; /* and the ledger judges */
    default:
        return false;
    }
}

/* A staged step may close early only under a quorum, or under a replacement trainer. */
static void check_while_staged(const sim_request *r)
{
    const gw_op *op = &r->op;
    const sim_trainer *t = r->trainer;
    bool dispensable = !sim_is_initial_member(t) || sim_plan_has(SIM_QUORUM);
    SIM_REQUIRE(op->status != GW_ERR_LATE || dispensable, "a step has closed under %s",
                t->process.log.who);
    if (r->edit)
        sim_staged_call_ended(r->edit, op->status);
    else if (!op->status)
        sim_check_mean(r->staged, op->tensor->next, op->out.data, op->tensor->has_mean);
}

void sim_check_result(const sim_request *r)
{
    const gw_op *op = &r->op;
    SIM_REQUIRE(!op->status || is_excused(r), "a request of %s failed: %s",
                r->trainer->process.log.who, op->failure);
    if (r->rows) {
        sim_rows_check(r->rows, op, r->trainer->progress);
        return;
    }
    if (r->staged) {
        check_while_staged(r);
        return;
    }
    if (r->gradient)
        check_gradient(r);
    if (r->write)
        sim_write_ended(r->write);
    else if (op->plane == GW_PLANE_UPDATES)
        sim_check_count(r->tensor, op->number, r->due);
    else if (op->kind == GW_OP_BARRIER && op->number)
        sim_reduce_check(op, r->epoch);
    else if (op->out.data && op->status != GW_ERR_NO_VALUES)
        check_values(r);
    tally.state_writes += r->write != 0;
    tally.drops += op->kind == GW_OP_DROP;
}

static void check_inheritance(const sim_trainer *t)
{
    const gw_session *s = &t->core.session;
    SIM_REQUIRE(s->incarnation > 1 ||
                    sim_restore_attached(s->rank, gw_buf_bytes(&t->core.inherited)),
                "rank %u starts with other state than was saved for it", s->rank);
}

/* No rank ever has two holders, unless one of them was harmed. */
static void check_join(const sim_trainer *t)
{
    const gw_session *mine = &t->core.session;
    SIM_REQUIRE(mine->rank < gw_rank_count(&plan.settings), "there is no rank %u", mine->rank);
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        const gw_session *other = process->session;
        if (!other || other->role != GW_ROLE_TRAINER || other->rank != mine->rank || !other->job ||
            other->incarnation >= mine->incarnation || process->harm)
            continue;
        SIM_REQUIRE(GW_OWNER(other, const gw_trainer, session)->leaving,
                    "rank %u was given away while its holder was training", mine->rank);
        tally.ranks_retaken++;
    }
    tally.joins++;
}

void sim_check_connected(const sim_trainer *t)
{
    if (t->process.newcomer)
        check_join(t);
    check_inheritance(t);
}
