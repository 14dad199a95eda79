/*
 * Scripts are correct programs: ranks may differ in style and in their number of steps, but those
 * that block do so on the tensors in one order.
 */
#include "tests/sim/script.h"

#include "tests/sim/iterations.h"
#include "tests/sim/plan.h"
#include "tests/sim/world.h"

typedef struct generator {
    gw_buf *script;
    uint32_t epoch, iterations;
    uint32_t stepped, last_stepped; /* synchronous tensors, in this iteration and the one before */
    bool blocking, exchanges, runs_ahead;
    bool pushes_early; /* the tensors that it does not stage go with the first phase */
} generator;

static void add_call(generator *a, sim_call call)
{
    call.epoch = a->epoch;
    call.iterations = a->iterations;
    call.think = sim_one_in(3) ? sim_below(plan.think) : 0;
    gw_buf_add(a->script, &call, sizeof call);
}

/*
 * Without gw_end_iteration(), an iteration is known by its first repeated push. One that begins
 * with a tensor which the last one left out has none.
 */
static void note_step(generator *a, uint32_t tensor)
{
    if (!plan.ends_iterations && !a->stepped && a->last_stepped && !(a->last_stepped >> tensor & 1))
        sim_iterations_note_ambiguity(a->epoch);
    a->stepped |= 1U << tensor;
}

static void add(generator *a, gw_op_kind kind, uint32_t tensor, bool waits)
{
    if ((kind == GW_OP_PUSH || kind == GW_OP_EXCHANGE || kind == GW_OP_APPLY) &&
        sim_iterates(tensor))
        note_step(a, tensor);
    if (plan.tensors[tensor].spec.sparse && kind == GW_OP_EXCHANGE) {
        add_call(a, (sim_call){.kind = GW_OP_PUSH, .tensor = tensor});
        kind = GW_OP_PULL;
    } else if (plan.tensors[tensor].spec.sparse && kind == GW_OP_INIT) {
        kind = GW_OP_STORE;
    }
    add_call(a, (sim_call){.kind = kind, .tensor = tensor, .waits = waits});
}

static void wait_for_all(generator *a)
{
    if (a->script->size)
        ((sim_call *)(void *)(a->script->data + a->script->size))[-1].waits = true;
}

static void add_marking(generator *a, sim_marking marking)
{
    if (plan.unsaved && marking == SIM_CLEAR_IF_WANTED)
        add_call(a, (sim_call){.kind = GW_OP_SAVE_WANTED, .waits = true});
    if (plan.unsaved)
        add_call(a, (sim_call){.kind = GW_OP_SET_UNSAVED, .marking = marking, .waits = true});
}

/*
 * Adds a save, a barrier or a close. The program first sends its unsaved state, but may forget to
 * before a save.
 */
static void add_fence(generator *a, gw_op_kind kind, bool waits)
{
    if (plan.unsaved && (kind != GW_OP_SAVE || !sim_one_in(3)))
        add_marking(a, SIM_CLEAR);
    add(a, kind, 0, waits);
}

/* ---- Sets of tensors, with a bit for each ---- */

static uint32_t declared_in(uint32_t epoch)
{
    uint32_t set = 0;
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        set |= (uint32_t)sim_is_declared_in(epoch, i) << i;
    return set;
}

static uint32_t staged_by_program(void)
{
    uint32_t set = 0;
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        set |= (uint32_t)(plan.tensors[i].stepping == SIM_STAGED) << i;
    return set;
}

static void add_for_each(generator *a, gw_op_kind kind, uint32_t set, bool blocking)
{
    uint32_t count = plan.tensor_count;
    uint32_t first = blocking && kind != GW_OP_DECLARE ? 0 : (uint32_t)sim_below(count);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t tensor = (first + i) % count;
        if (set >> tensor & 1 && (kind != GW_OP_INIT || plan.tensors[tensor].initialized))
            add(a, kind, tensor, blocking);
    }
}

/* ---- Epochs ---- */

/* Reads or writes some of the values, the optimizer's state and the count of updates. */
static void add_state_moves(generator *a, gw_op_kind kind, uint32_t set)
{
    static const uint32_t planes[] = {GW_PLANE_VALUES, GW_PLANE_STATE0, GW_PLANE_UPDATES};
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        const sim_tensor *t = &plan.tensors[i];
        if (!(set >> i & 1) || t->spec.sparse || !t->initialized)
            continue;
        for (const uint32_t *plane = planes; plane < planes + GW_LENGTH(planes); plane++)
            if ((*plane == GW_PLANE_UPDATES || gw_plane_name(&t->spec, *plane)) && sim_one_in(2))
                add_call(a, (sim_call){.kind = kind, .tensor = i, .plane = *plane, .waits = true});
    }
}

static void add_mean_moves(generator *a, gw_op_kind kind, uint32_t staged)
{
    for (uint32_t i = 0; plan.edits && i < plan.tensor_count; i++)
        if (staged >> i & 1 && sim_one_in(3))
            add_call(a, (sim_call){.kind = kind, .tensor = i, .plane = GW_PLANE_MEAN});
}

/* Each rank does any of these alone, once its stages have ended. */
static void add_edits(generator *a, uint32_t staged)
{
    add_mean_moves(a, GW_OP_STORE, staged);
    if (plan.edits && sim_one_in(2))
        add_state_moves(a, GW_OP_STORE, staged);
    add_mean_moves(a, GW_OP_PULL, staged);
}

static void add_step(generator *a)
{
    uint32_t all = declared_in(a->epoch) & ~plan.epoch[a->epoch].idle,
             staged = all & staged_by_program();
    gw_op_kind push = a->exchanges ? GW_OP_EXCHANGE : GW_OP_PUSH;
    bool waits = !a->runs_ahead || sim_one_in(2);
    add_for_each(a, GW_OP_STAGE, staged, false);
    add_mean_moves(a, GW_OP_PULL, staged);
    if (a->pushes_early)
        add_for_each(a, push, all & ~staged, a->blocking);
    if (staged)
        wait_for_all(a);
    add_edits(a, staged);
    add_for_each(a, GW_OP_APPLY, staged, false);
    if (!a->pushes_early)
        add_for_each(a, push, all & ~staged, a->blocking);
    add_for_each(a, push, all & plan.twice, a->blocking);
    if (!a->exchanges)
        add_for_each(a, GW_OP_PULL, all, a->blocking);
    if (waits)
        wait_for_all(a);
    a->iterations++;
    a->last_stepped = a->stepped ? a->stepped : a->last_stepped;
    a->stepped = 0;
    add_marking(a, SIM_MARK);
    add_marking(a, SIM_CLEAR_IF_WANTED);
    bool ends_first = plan.ends_iterations && sim_one_in(2);
    if (ends_first)
        add(a, GW_OP_END_ITERATION, 0, false);
    if (plan.attaches)
        add(a, GW_OP_ATTACH, 0, waits);
    if (plan.ends_iterations && !ends_first)
        add(a, GW_OP_END_ITERATION, 0, false);
    if (sim_one_in(plan.save_odds))
        add_fence(a, GW_OP_SAVE, sim_one_in(2));
    if (plan.reads_state && sim_one_in(6))
        add_state_moves(a, GW_OP_PULL, declared_in(a->epoch));
}

static void add_epoch(generator *a, uint32_t rank)
{
    if (plan.reads_state && a->epoch && plan.epoch[a->epoch - 1].writes)
        add_state_moves(a, GW_OP_PULL, declared_in(a->epoch));
    if (!plan.epoch[a->epoch].writes)
        for (uint64_t left = plan.uneven ? sim_below(plan.steps + 2) : plan.steps; left; left--)
            add_step(a);
    else if (rank == plan.writer)
        add_state_moves(a, GW_OP_STORE, declared_in(a->epoch));
    else if (plan.save_odds)
        add_fence(a, GW_OP_SAVE, true);
}

void sim_script_draw(gw_buf *script, uint32_t rank, uint32_t epoch, bool trains)
{
    generator a = {.script = script, .epoch = epoch};
    a.blocking = !sim_plan_has(SIM_GROUPED) && !sim_plan_has(SIM_STAGED) && sim_one_in(2);
    a.exchanges = sim_one_in(2);
    a.runs_ahead = sim_one_in(4);
    a.pushes_early = sim_one_in(2);
    add_marking(&a, SIM_MARK);
    if (plan.ends_iterations)
        add(&a, GW_OP_END_ITERATION, 0, true);
    for (uint32_t held = 0;; a.epoch++) {
        uint32_t wanted = declared_in(a.epoch);
        a.iterations = 0;
        add_for_each(&a, GW_OP_DROP, held & ~wanted, true);
        add_for_each(&a, GW_OP_DECLARE, wanted & ~held, true);
        add_for_each(&a, GW_OP_INIT, wanted & ~held, true);
        held = wanted;
        if (trains)
            add_epoch(&a, rank);
        if (!trains || a.epoch + 1 >= plan.epochs)
            break;
        add_fence(&a, GW_OP_BARRIER, true);
    }
    add_fence(&a, GW_OP_CLOSE, true);
}
