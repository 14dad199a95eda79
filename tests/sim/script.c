/*
 * Scripts are correct programs: ranks may differ in style and in their number of steps, but those
 * that block do so on the tensors in one order.
 */
#include "tests/sim/script.h"

#include "tests/sim/plan.h"
#include "tests/sim/world.h"

typedef struct style {
    bool blocking, exchanges, runs_ahead;
} style;

static void add(gw_buf *script, gw_op_kind kind, uint32_t tensor, bool waits)
{
    sim_call call = {kind, tensor, sim_one_in(3) ? sim_below(plan.think) : 0, waits};
    if (plan.tensors[tensor].spec.sparse && kind == GW_OP_EXCHANGE) {
        gw_buf_add(script, &(sim_call){GW_OP_PUSH, tensor, call.think, false}, sizeof call);
        call = (sim_call){GW_OP_PULL, tensor, 0, waits};
    } else if (plan.tensors[tensor].spec.sparse && kind == GW_OP_INIT) {
        call.kind = GW_OP_STORE;
    }
    gw_buf_add(script, &call, sizeof call);
}

static void add_for_all(gw_buf *script, gw_op_kind kind, bool blocking, bool waits)
{
    uint32_t count = plan.tensor_count;
    uint32_t first = blocking && kind != GW_OP_DECLARE ? 0 : (uint32_t)sim_below(count);
    for (uint32_t i = 0; i < count; i++)
        if (kind != GW_OP_INIT || plan.tensors[i].initialized)
            add(script, kind, (first + i) % count, blocking || (waits && i + 1 == count));
}

static void add_step(gw_buf *script, style how)
{
    bool waits = !how.runs_ahead || sim_one_in(2);
    if (plan.staged)
        add_for_all(script, GW_OP_STAGE, false, true);
    add_for_all(script,
                plan.staged     ? GW_OP_APPLY
                : how.exchanges ? GW_OP_EXCHANGE
                                : GW_OP_PUSH,
                how.blocking, how.exchanges && waits);
    if (!how.exchanges)
        add_for_all(script, GW_OP_PULL, how.blocking, waits);
    if (plan.attaches)
        add(script, GW_OP_ATTACH, 0, waits);
    if (sim_one_in(plan.save_odds))
        add(script, GW_OP_SAVE, 0, sim_one_in(2));
}

void sim_script_draw(gw_buf *script, uint64_t epoch)
{
    style how;
    how.blocking = !plan.grouped && !plan.staged && sim_one_in(2);
    how.exchanges = sim_one_in(2);
    how.runs_ahead = sim_one_in(4);
    add_for_all(script, GW_OP_DECLARE, true, true);
    add_for_all(script, GW_OP_INIT, true, true);
    for (;; epoch++) {
        for (uint64_t left = plan.uneven ? sim_below(plan.steps + 2) : plan.steps; left; left--)
            add_step(script, how);
        if (epoch + 1 >= plan.epochs)
            break;
        add(script, GW_OP_BARRIER, 0, true);
    }
    add(script, GW_OP_CLOSE, 0, true);
}
