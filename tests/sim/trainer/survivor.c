#include "tests/sim/trainer/survivor.h"

#include "tests/sim/iterations.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

bool sim_survivor_reads(const sim_trainer *t, uint32_t tensor)
{
    const gw_handle *handle = &t->handles[tensor];
    return gw_handle_at(&t->core, handle->id) == handle && handle->ready && !handle->spec.sparse &&
           sim_iterates(tensor) && plan.tensors[tensor].initialized;
}

void sim_survivor_check_read(const sim_request *r)
{
    const gw_layout *layout = &plan.tensors[r->tensor].layout;
    if (!r->trainer->surviving)
        return;
    for (uint64_t chunk = 0; layout->elements && chunk < layout->chunks; chunk++) {
        const float *data = (const float *)r->op.out.data + gw_chunk_first(layout, chunk);
        sim_check_version(r->tensor, chunk, sim_read_part(r->tensor, chunk, SIM_VALUES, data),
                          r->op.tensor->step, true);
    }
    SIM_REQUIRE(!(r->trainer->torn >> r->tensor & 1), "a survivor has read tensor %u at two steps",
                r->tensor);
    r->trainer->read |= 1U << r->tensor;
    tally.survivors_reads++;
}

void sim_survivor_observe(sim_process *process, const gw_msg *msg)
{
    if (msg->type != GW_MSG_VALUES || plan.rounds)
        return;
    sim_trainer *t = GW_OWNER(process, sim_trainer, process);
    for (uint32_t i = 0; t->surviving && i < plan.tensor_count; i++) {
        if (!sim_survivor_reads(t, i) || t->handles[i].id != msg->head.tensor)
            continue;
        if (t->sent_at[i] && t->sent_at[i] != msg->values.step + 1)
            t->torn |= 1U << i;
        t->sent_at[i] = msg->values.step + 1;
    }
}

/*
 * Under a quorum, an engine that has yet to hear of the halt can close a step that the others never
 * will. The tensor then has no whole value, and the read must fail.
 */
void sim_survivor_check_failure(const sim_request *r)
{
    const sim_trainer *t = r->trainer;
    if (!t->surviving || t->core.session.ended || sim_write_was_cut_off(r->tensor))
        return;
    SIM_REQUIRE(t->torn >> r->tensor & 1 && plan.tensors[r->tensor].stepping == SIM_QUORUM,
                "a survivor cannot read: %s", r->op.failure);
    tally.torn_halts++;
}

void sim_survivor_check_steps(const sim_trainer *t)
{
    gw_ckpt_tensor tensors[SIM_MAX_TENSORS];
    gw_manifest read = {.tensors = tensors};
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        if (t->read >> i & 1)
            tensors[read.tensor_count++] =
                (gw_ckpt_tensor){.spec = t->handles[i].spec, .step = t->handles[i].step};
    sim_iterations_check_halt(&read);
}
