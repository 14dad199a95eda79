#include "tests/sim/trainer/requests.h"

#include "client/core/steps/unsaved.h"
#include "common/config/options.h"
#include "server/coordinator/control/modules.h"
#include "tests/sim/coordinator.h"
#include "tests/sim/iterations.h"
#include "tests/sim/ledger/pushes.h"
#include "tests/sim/ledger/staged.h"
#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/memory.h"
#include "tests/sim/plan.h"
#include "tests/sim/reduce.h"
#include "tests/sim/rows.h"
#include "tests/sim/staleness.h"
#include "tests/sim/tally.h"
#include "tests/sim/trainer/program.h"
#include "tests/sim/world.h"

gw_span sim_request_buffer(size_t bytes)
{
    return plan.shm && !sim_one_in(4) ? sim_memory_new_shared(bytes) : sim_memory_new(bytes);
}

/* The core cannot scan device memory for NaNs, so it stages this push while others do not. */
static void put_on_device(const sim_request *r)
{
    ((gw_region *)r->op.in.region)->on_device = true;
    sim_note_unscanned(r->tensor);
}

static void give_gradient(sim_request *r, size_t bytes)
{
    gw_op *op = &r->op;
    uint64_t elements = bytes / sizeof(float), nan_at = SIM_NO_NAN;
    op->weight = sim_one_in(plan.oddity_odds) ? 0 : (double)sim_between(1, 4);
    if (sim_one_in(plan.oddity_odds))
        tally.null_pushes++;
    else
        op->in = op->out.data && sim_one_in(2) ? op->out : sim_request_buffer(bytes);
    if (op->in.data && elements && sim_one_in(plan.oddity_odds))
        nan_at = sim_below(elements);
    else if (op->in.data && !sim_is_async(r->tensor) && !op->tensor->spec.options.quorum &&
             !gw_span_shared(op->in) && sim_one_in(plan.oddity_odds))
        put_on_device(r);
    r->gradient = sim_make_gradient(r->tensor, r->trainer->core.session.rank, (float)op->weight,
                                    nan_at, op->in.data);
    if (op->in.data == op->out.data)
        sim_memory_keep_original(op->in);
}

/* Every rank discards the same steps. */
static void give_decision(sim_request *r, size_t bytes)
{
    r->gradient = r->trainer->staged[r->tensor];
    r->pushed_in = r->trainer->staged_in[r->tensor];
    r->op.weight = 1;
    if (r->op.tensor->next % 4 == 2)
        r->op.kind = GW_OP_DISCARD;
    else if (sim_one_in(2))
        r->op.out = sim_request_buffer(bytes);
}

/* Sets lr as gw_set() does. Ranks agree on the rate of each step, but need not under async. */
static void set_lr(sim_request *r)
{
    gw_op *op = &r->op;
    const gw_options *declared = &plan.tensors[r->tensor].spec.options;
    gw_options options = *declared;
    gw_error err;
    op->hyper = declared->hyper;
    if (!plan.epoch[r->epoch].lr || declared->rule == GW_RULE_AVERAGE)
        return;
    SIM_REQUIRE(!gw_options_change("lr=1", &options, &op->tuned, &err), "%s", err.text);
    op->hyper.lr = op->kind == GW_OP_APPLY   ? (double)(1 + op->tensor->next % 3)
                   : sim_is_async(r->tensor) ? (double)sim_between(1, 4)
                                             : plan.epoch[r->epoch].lr;
}

static void join_group_step(sim_request *r)
{
    sim_trainer *t = r->trainer;
    if (!t->group_step || t->group_step->members >> r->tensor & 1 || !t->group_step->unfinished)
        t->group_step = SIM_NEW(sim_group_step);
    r->group_step = t->group_step;
    r->group_step->members |= 1U << r->tensor;
    r->group_step->unfinished |= 1U << r->tensor;
}

static void give_write(sim_request *r, size_t bytes)
{
    const gw_handle *handle = r->op.tensor;
    sim_part part = sim_part_of(r->op.plane);
    sim_tag tag;
    if (!handle->staged)
        tag = r->write = sim_make_write(r->tensor, part);
    else if (r->op.plane == GW_PLANE_MEAN)
        tag = r->edit = sim_make_replacement(r->tensor, handle->next);
    else
        tag = r->edit =
            sim_make_staged_write(r->tensor, handle->next, part, r->trainer->core.session.rank);
    if (r->op.plane == GW_PLANE_UPDATES) {
        r->op.number = sim_count_for(tag);
        return;
    }
    r->op.in = sim_request_buffer(bytes);
    sim_write_tags(r->op.in.data, tag, 0, bytes / sizeof(float));
}

static void prepare_dense(sim_request *r)
{
    gw_op *op = &r->op;
    size_t bytes = plan.tensors[r->tensor].layout.elements * sizeof(float);
    if (op->plane != GW_PLANE_UPDATES &&
        (op->kind == GW_OP_INIT || op->kind == GW_OP_PULL || op->kind == GW_OP_EXCHANGE))
        op->out = sim_request_buffer(bytes);
    if (op->kind == GW_OP_PUSH || op->kind == GW_OP_EXCHANGE || op->kind == GW_OP_STAGE) {
        give_gradient(r, bytes);
        r->trainer->staged[r->tensor] = r->gradient;
        r->trainer->staged_in[r->tensor] = r->pushed_in = r->trainer->core.view.epoch;
    } else if (op->kind == GW_OP_APPLY) {
        give_decision(r, bytes);
    } else if (op->kind == GW_OP_INIT) {
        op->in = op->out;
        sim_offer_initial_values(r->tensor, op->in.data);
    } else if (op->kind == GW_OP_STORE) {
        give_write(r, bytes);
    }
    r->staged = r->edit || op->plane == GW_PLANE_MEAN ? r->trainer->staged[r->tensor] : 0;
    if (r->gradient && op->kind != GW_OP_STAGE)
        sim_expect_lr(r->gradient, sim_lr_of(op, r->tensor));
    if (r->gradient && plan.tensors[r->tensor].stepping == SIM_GROUPED)
        join_group_step(r);
    r->due = sim_writes_done(r->tensor);
    r->lacked_values =
        !plan.tensors[r->tensor].initialized && sim_lacks_values(r->tensor, GW_NO_STEP);
}

/* A dropped tensor lives on if its last holder died or closed, and its name is then not free. */
static bool name_is_free(const char *name)
{
    const gw_coordinator *c = sim_coordinator();
    for (size_t id = 0; c && id < gw_entry_count(&c->catalog); id++) {
        const gw_entry *entry = gw_entry_at(&c->catalog, id);
        if (entry && entry->state != GW_DROPPED && strcmp(entry->spec.name, name) == 0)
            return false;
    }
    return c;
}

/* A tensor that is declared an epoch after a drop takes the dropped one's name. */
static void choose_name(sim_tensor *tensor)
{
    const sim_tensor *dropped = plan.tensors;
    if (!tensor->named && tensor->declared_at > dropped->dropped_at &&
        tensor->spec.shape[0] != dropped->spec.shape[0] && name_is_free(dropped->name)) {
        memcpy(tensor->name, dropped->name, sizeof tensor->name);
        tensor->layout = gw_layout_of(&tensor->spec, tensor->layout.chunk_elements);
        tally.names_retaken++;
    }
    tensor->named = true;
}

/* What the program attaches. The step leaves out requests that a pause is holding back. */
static sim_attached state_of(const sim_trainer *t, const sim_call *call)
{
    sim_attached state = {t->core.session.rank, call->epoch, call->iterations, t->last_stepped, 0};
    if (t->last_stepped && sim_is_declared_in(call->epoch, t->last_stepped - 1))
        state.step = gw_handle_projected_step(&t->handles[t->last_stepped - 1]);
    return state;
}

void sim_request_prepare(sim_request *r, const sim_call *call)
{
    sim_trainer *t = r->trainer;
    gw_op *op = &r->op;
    sim_tensor *tensor = &plan.tensors[call->tensor];
    r->tensor = call->tensor;
    r->epoch = call->epoch;
    r->failed_writes = tally.failed_writes;
    r->restarted_saves = tally.restarted_saves;
    r->marked = gw_unsaved_is_marked(&t->core);
    op->tensor = &t->handles[call->tensor];
    op->plane = call->plane;
    set_lr(r);
    if (op->kind == GW_OP_DECLARE) {
        choose_name(tensor);
    } else if (op->kind == GW_OP_ATTACH) {
        r->state = state_of(t, call);
        op->in.data = &r->state;
        op->number = sizeof r->state;
    } else if (op->kind == GW_OP_SET_UNSAVED) {
        bool clears = call->marking == SIM_CLEAR || (call->marking != SIM_MARK && t->save_wanted);
        op->text = clears ? NULL : "its own state";
        if (clears)
            sim_iterations_note_flush(call, sim_is_initial_member(t));
    } else if (op->kind == GW_OP_BARRIER && plan.epoch[r->epoch].reduces) {
        sim_reduce_prepare(op, r->epoch, &t->process);
    } else if (!tensor->spec.sparse) {
        prepare_dense(r);
    } else if (op->kind == GW_OP_PUSH || op->kind == GW_OP_PULL || op->kind == GW_OP_STORE) {
        r->rows = sim_rows_prepare(op, r->tensor, &t->process, &r->gradient);
    }
    if (gw_op_ends_step(op)) {
        sim_iterations_note_call(call, sim_is_initial_member(t));
        t->last_stepped = sim_iterates(r->tensor) ? r->tensor + 1 : t->last_stepped;
    }
    sim_progress_call(t->progress, op->kind, r->tensor, r->gradient);
}
