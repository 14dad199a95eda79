/* A trainer: the real core, and a program that follows a script and checks each result. */
#include <stdlib.h>

#include "client/core/halt.h"
#include "client/core/state.h"
#include "common/base/random.h"
#include "common/config/options.h"
#include "server/coordinator/state.h"
#include "tests/sim/arrays.h"
#include "tests/sim/cast.h"
#include "tests/sim/iterations.h"
#include "tests/sim/ledger.h"
#include "tests/sim/plan.h"
#include "tests/sim/reduce.h"
#include "tests/sim/restore.h"
#include "tests/sim/rounds.h"
#include "tests/sim/rows.h"
#include "tests/sim/script.h"
#include "tests/sim/staleness.h"
#include "tests/sim/succession.h"
#include "tests/sim/tally.h"

/* One push of each tensor of the group. */
typedef struct group_step {
    uint32_t members, unfinished; /* a bit for each tensor */
    uint64_t steps;               /* see step_key() */
    bool late;
} group_step;

typedef struct trainer {
    sim_process process;
    gw_settings settings;
    gw_trainer core;
    gw_handle handles[SIM_MAX_TENSORS];
    sim_mark staged[SIM_MAX_TENSORS]; /* gradients */
    uint64_t staged_in[SIM_MAX_TENSORS];
    double norms[SIM_MAX_TENSORS]; /* as staged, before any replacement */
    group_step *group_step;        /* the latest */
    uint32_t last_stepped;         /* 1 + a synchronous tensor, or 0 */
    gw_buf script;
    sim_progress *progress;
    size_t done;      /* bytes of the script */
    gw_link requests; /* unfinished, oldest first */
    bool waiting, finished, save_wanted;
    bool surviving; /* the job has halted, and it is reading every tensor */
    uint32_t read;  /* a bit for each that it has got since */
    sim_event resume, thought;
} trainer;

typedef struct request {
    gw_op op;
    gw_link link;
    trainer *trainer;
    uint32_t tensor, epoch;
    sim_mark gradient, write;
    sim_mark edit;   /* a write in a staged step, or a replacement of its mean */
    sim_mark staged; /* the trainer's gradient, if the request edits or reads that step's mean */
    group_step *group_step;

    /* As it was made. */
    sim_writes due;
    uint64_t pushed_in; /* the view's epoch when its gradient was given */
    bool lacked_values, marked;
    uint64_t failed_writes;

    sim_attached state;
    sim_rows_request *rows; /* if it moves a table's */
} request;

/* ---- Results ---- */

static void check_values(const request *r)
{
    const sim_tensor *tensor = &plan.tensors[r->tensor];
    const gw_layout *layout = &tensor->layout;
    const gw_handle *handle = r->op.tensor;
    sim_part part = sim_part_of(r->op.plane);
    for (uint64_t chunk = 0; layout->elements && chunk < layout->chunks; chunk++) {
        const float *data = (const float *)r->op.out.data + gw_chunk_first(layout, chunk);
        sim_mark version = sim_read_part(r->tensor, chunk, part, data);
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

/* A mean has no values in a chunk until some step has had a gradient for it. */
static bool may_lack_values(const request *r)
{
    uint64_t pushed = r->op.tensor->pushed;
    if (!r->op.out.data || !r->lacked_values)
        return false;
    if (!plan.tensors[r->tensor].layout.elements)
        return !pushed;
    return sim_is_async(r->tensor) ? !r->gradient || !sim_counts_everywhere(r->gradient)
                                   : sim_lacks_values(r->tensor, pushed);
}

static bool is_initial_member(const trainer *t)
{
    return t->core.view.trainers[t->core.session.rank].initial;
}

/* The keys of several tensors add up to one for their group. */
static uint64_t step_key(uint32_t tensor, uint64_t step)
{
    return gw_mix((step + 1) * SIM_MAX_TENSORS + tensor);
}

/* A new owner does not have the norm of a step that was decided without this trainer. */
static bool may_lack_norm(const request *r)
{
    const trainer *t = r->trainer;
    return r->pushed_in != t->core.view.epoch &&
           (!is_initial_member(t) || sim_plan_has(SIM_QUORUM));
}

static void check_norm(const request *r, uint64_t steps)
{
    bool compared = sim_check_norm(steps, r->trainer->norms[r->tensor]);
    tally.replacement_norms += compared && !is_initial_member(r->trainer);
}

/* A replacement that is out of step has a group's tensors at other steps, and so another norm. */
static void check_group_norm(const request *r)
{
    group_step *g = r->group_step;
    g->steps += step_key(r->tensor, r->op.tensor->pushed - 1);
    g->late |= r->op.tensor->missed > 0 || may_lack_norm(r);
    g->unfinished &= ~(1U << r->tensor);
    if (!g->unfinished && !g->late)
        check_norm(r, g->steps);
}

static void check_gradient(const request *r)
{
    const gw_op *op = &r->op;
    bool initial = is_initial_member(r->trainer);
    if (!gw_op_decides(op))
        r->trainer->norms[r->tensor] = op->tensor->norm;
    if (r->group_step)
        check_group_norm(r);
    else if (sim_two_phases(r->tensor) && op->kind != GW_OP_STAGE && !op->tensor->missed &&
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
                       op->tensor->pushed - 1, op->tensor->missed, initial);
    tally.moved_norms += sim_two_phases(r->tensor) && may_lack_norm(r);
    tally.late_pushes += op->status == GW_ERR_LATE;
    tally.nonfinite_pushes += op->status == GW_ERR_NONFINITE;
    tally.mixed_phases += sim_two_phases(r->tensor) && (plan.tables || sim_plan_has(SIM_ASYNC));
}

static bool is_excused(const request *r)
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
        return r->op.kind == GW_OP_SAVE && (r->marked || sim_iterations_may_lack_state());
    case GW_ERR_LATE:
    case GW_ERR_NONFINITE:
        return r->gradient || r->staged; /* and the ledger judges */
    default:
        return false;
    }
}

/* Only a trainer whose decision the engines may not wait for finds its step closed. */
static void check_while_staged(const request *r)
{
    const gw_op *op = &r->op;
    const trainer *t = r->trainer;
    bool dispensable = !is_initial_member(t) || sim_plan_has(SIM_QUORUM);
    SIM_REQUIRE(op->status != GW_ERR_LATE || dispensable, "a step has closed under %s",
                t->process.log.who);
    if (r->edit)
        sim_staged_call_ended(r->edit, op->status);
    else if (!op->status)
        sim_check_mean(r->staged, op->tensor->next, op->out.data, op->tensor->has_mean);
}

static void check_result(const request *r)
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

static void check_inheritance(const trainer *t)
{
    const gw_session *s = &t->core.session;
    SIM_REQUIRE(s->incarnation > 1 ||
                    sim_restore_attached(s->rank, gw_buf_bytes(&t->core.inherited)),
                "rank %u starts with other state than was saved for it", s->rank);
}

/* No rank ever has two holders, unless one of them was harmed. */
static void check_join(const trainer *t)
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

/* Every chunk is at the same step. */
static void check_survivors_read(const request *r)
{
    const gw_layout *layout = &plan.tensors[r->tensor].layout;
    if (!r->trainer->surviving)
        return;
    for (uint64_t chunk = 0; layout->elements && chunk < layout->chunks; chunk++) {
        const float *data = (const float *)r->op.out.data + gw_chunk_first(layout, chunk);
        sim_check_version(r->tensor, chunk, sim_read_part(r->tensor, chunk, SIM_VALUES, data),
                          r->op.tensor->step, true);
    }
    r->trainer->read |= 1U << r->tensor;
    tally.survivors_reads++;
}

static void on_done(gw_op *op)
{
    request *r = GW_OWNER(op, request, op);
    trainer *t = r->trainer;
    sim_trace("%s finished op=%u: status %d", t->process.log.who, (unsigned)op->id, op->status);
    if (t->core.halted && !op->status) {
        check_survivors_read(r);
    } else if (t->core.halted && op->kind == GW_OP_SAVE && op->status != t->core.failure.status) {
        check_result(r); /* it went on past the halt, and failed for a cause of its own */
    } else if (!t->core.failure.status) {
        sim_progress_done(t->progress, op->kind, r->tensor, r->gradient);
        if (op->kind == GW_OP_CONNECT && t->process.by_hand)
            check_join(t);
        if (op->kind == GW_OP_CONNECT) {
            check_inheritance(t);
            sim_arrays_start(&t->process, &t->core);
        }
        if (sim_plan_copies())
            sim_servers_publish();
        check_result(r);
        t->save_wanted = op->kind == GW_OP_SAVE_WANTED ? op->number : t->save_wanted;
        if (gw_op_ends_step(op))
            sim_iterations_note_step(r->tensor, op->tensor->pushed);
    } else if (!t->finished) {
        t->finished = true;
        gw_error_set(&t->process.outcome, op->status, "%s", op->status ? op->failure : "");
    }
    SIM_REQUIRE(!t->surviving || !op->status || t->core.session.ended ||
                    sim_write_was_cut_off(r->tensor),
                "a survivor cannot read: %s", op->failure);
    if (t->core.failure.status)
        sim_memory_abandon(op->in);
    if (op->in.region != op->out.region)
        sim_memory_free(op->in, "a gradient's buffer");
    sim_memory_free(op->out, "a buffer of values");
    gw_list_remove(&r->link);
    free(op->failure);
    free(r);
    sim_after(&t->resume, sim_below(100 * SIM_US));
}

/* ---- Requests ---- */

static request *new_request(trainer *t, gw_op_kind kind)
{
    request *r = sim_calloc(sizeof *r);
    r->op.kind = kind;
    r->op.done = on_done;
    r->op.text = "asked";
    r->trainer = t;
    gw_list_add(&t->requests, &r->link);
    return r;
}

static gw_span new_buffer(size_t bytes)
{
    return plan.shm && !sim_one_in(4) ? sim_memory_new_shared(bytes) : sim_memory_new(bytes);
}

/* The trainer cannot scan it there and stages it, though others push that step in one phase. */
static void put_on_device(const request *r)
{
    ((gw_region *)r->op.in.region)->on_device = true;
    sim_note_unscanned(r->tensor);
}

static void give_gradient(request *r, size_t bytes)
{
    gw_op *op = &r->op;
    uint64_t elements = bytes / sizeof(float), nan_at = SIM_NO_NAN;
    op->weight = sim_one_in(plan.oddity_odds) ? 0 : (double)sim_between(1, 4);
    if (sim_one_in(plan.oddity_odds))
        tally.null_pushes++;
    else
        op->in = op->out.data && sim_one_in(2) ? op->out : new_buffer(bytes);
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
static void give_decision(request *r, size_t bytes)
{
    r->gradient = r->trainer->staged[r->tensor];
    r->pushed_in = r->trainer->staged_in[r->tensor];
    r->op.weight = 1;
    if (r->op.tensor->next % 4 == 2)
        r->op.kind = GW_OP_DISCARD;
    else if (sim_one_in(2))
        r->op.out = new_buffer(bytes);
}

/* As gw_set() does. Ranks agree on the rate of each step, but need not under async. */
static void set_lr(request *r)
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

double sim_lr_of(const gw_op *op, uint32_t tensor)
{
    if (plan.tensors[tensor].spec.options.rule == GW_RULE_AVERAGE)
        return 0;
    return op->tuned ? op->hyper.lr : plan.tensors[tensor].first_lr;
}

static void join_group_step(request *r)
{
    trainer *t = r->trainer;
    if (!t->group_step || t->group_step->members >> r->tensor & 1 || !t->group_step->unfinished)
        t->group_step = SIM_NEW(group_step);
    r->group_step = t->group_step;
    r->group_step->members |= 1U << r->tensor;
    r->group_step->unfinished |= 1U << r->tensor;
}

static void give_write(request *r, size_t bytes)
{
    const gw_handle *handle = r->op.tensor;
    sim_part part = sim_part_of(r->op.plane);
    sim_mark mark;
    if (!handle->staged)
        mark = r->write = sim_make_write(r->tensor, part);
    else if (r->op.plane == GW_PLANE_MEAN)
        mark = r->edit = sim_make_replacement(r->tensor, handle->next);
    else
        mark = r->edit =
            sim_make_staged_write(r->tensor, handle->next, part, r->trainer->core.session.rank);
    if (r->op.plane == GW_PLANE_UPDATES) {
        r->op.number = sim_count_for(mark);
        return;
    }
    r->op.in = new_buffer(bytes);
    sim_write_marks(r->op.in.data, mark, 0, bytes / sizeof(float));
}

static void prepare_dense(request *r)
{
    gw_op *op = &r->op;
    size_t bytes = plan.tensors[r->tensor].layout.elements * sizeof(float);
    if (op->plane != GW_PLANE_UPDATES &&
        (op->kind == GW_OP_INIT || op->kind == GW_OP_PULL || op->kind == GW_OP_EXCHANGE))
        op->out = new_buffer(bytes);
    if (op->kind == GW_OP_PUSH || op->kind == GW_OP_EXCHANGE || op->kind == GW_OP_STAGE) {
        give_gradient(r, bytes);
        r->trainer->staged[r->tensor] = r->gradient;
        r->trainer->staged_in[r->tensor] = r->pushed_in = r->trainer->core.view.epoch;
    } else if (op->kind == GW_OP_APPLY) {
        give_decision(r, bytes);
    } else if (op->kind == GW_OP_INIT) {
        op->in = op->out;
        sim_offer_first_values(r->tensor, op->in.data);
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
    for (size_t id = 0; c && id < gw_entry_count(c); id++) {
        const gw_entry *entry = gw_entry_at(c, id);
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

/* Its step leaves out any requests that a pause is holding back. */
static sim_attached state_of(const trainer *t, const sim_call *call)
{
    sim_attached state = {t->core.session.rank, call->epoch, call->iterations, t->last_stepped, 0};
    if (t->last_stepped && sim_is_declared_in(call->epoch, t->last_stepped - 1))
        state.step = gw_handle_heading(&t->handles[t->last_stepped - 1]);
    return state;
}

static void make_call(trainer *t, const sim_call *call)
{
    request *r = new_request(t, call->kind);
    gw_op *op = &r->op;
    sim_tensor *tensor = &plan.tensors[call->tensor];
    r->tensor = call->tensor;
    r->epoch = call->epoch;
    r->failed_writes = tally.failed_writes;
    r->marked = t->core.unsaved.marked;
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
            sim_iterations_note_flush(call, is_initial_member(t));
    } else if (op->kind == GW_OP_BARRIER && plan.epoch[r->epoch].reduces) {
        sim_reduce_prepare(op, r->epoch, &t->process);
    } else if (!tensor->spec.sparse) {
        prepare_dense(r);
    } else if (op->kind == GW_OP_PUSH || op->kind == GW_OP_PULL || op->kind == GW_OP_STORE) {
        r->rows = sim_rows_prepare(op, r->tensor, &t->process, &r->gradient);
    }
    if (gw_op_ends_step(op)) {
        sim_iterations_note_call(call, is_initial_member(t));
        t->last_stepped = sim_iterates(r->tensor) ? r->tensor + 1 : t->last_stepped;
    }
    sim_progress_call(t->progress, op->kind, r->tensor, r->gradient);
    t->waiting = call->waits;
    op->awaited = call->waits && t->requests.next == &r->link;
    gw_trainer_submit(&t->core, op);
}

/* ---- The program ---- */

static const sim_call *next_call(const trainer *t)
{
    return (const sim_call *)(const void *)(t->script.data + t->done);
}

static void on_thought(sim_event *event)
{
    trainer *t = GW_OWNER(event, trainer, thought);
    const sim_call *call = next_call(t);
    if (t->surviving) /* it has heard of the halt meanwhile */
        return;
    t->done += sizeof *call;
    make_call(t, call);
    sim_after(&t->resume, 0);
}

static bool survivor_reads(const trainer *t, uint32_t tensor)
{
    const gw_handle *handle = &t->handles[tensor];
    return gw_handle_at(&t->core, handle->id) == handle && handle->ready && !handle->spec.sparse &&
           sim_iterates(tensor) && plan.tensors[tensor].initialized;
}

static void read_everything(trainer *t)
{
    t->surviving = true;
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        if (!survivor_reads(t, i))
            continue;
        request *r = new_request(t, GW_OP_PULL);
        r->tensor = i;
        r->op.tensor = &t->handles[i];
        r->op.out = new_buffer(plan.tensors[i].layout.elements * sizeof(float));
        gw_trainer_submit(&t->core, &r->op);
    }
    sim_after(&t->resume, 0);
}

static void check_steps_read(const trainer *t)
{
    gw_ckpt_tensor tensors[SIM_MAX_TENSORS];
    gw_manifest read = {.tensors = tensors};
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        if (t->read >> i & 1)
            tensors[read.tensor_count++] =
                (gw_ckpt_tensor){.spec = t->handles[i].spec, .step = t->handles[i].step};
    sim_iterations_check_halt(&read);
}

/* After a halt, most read what they can before they exit. */
static void finish(trainer *t)
{
    bool may_read = gw_halt_may_read(&t->core) && !t->core.leaving;
    if (may_read && !gw_list_empty(&t->requests))
        return;
    if (may_read && !t->surviving && !sim_one_in(4)) {
        read_everything(t);
        return;
    }
    if (may_read && t->surviving && !t->core.halted_mid_iteration)
        check_steps_read(t);
    sim_process_end(&t->process);
}

static void on_resume(sim_event *event)
{
    trainer *t = GW_OWNER(event, trainer, resume);
    if (t->finished) {
        finish(t);
    } else if (t->waiting && !gw_list_empty(&t->requests)) {
        GW_OWNER(t->requests.next, request, link)->op.awaited = true;
    } else {
        if (!t->script.size)
            sim_script_draw(&t->script, t->core.session.rank, (uint32_t)t->core.view.barriers,
                            !t->process.by_hand || sim_one_in(2));
        t->waiting = false;
        sim_after(&t->thought, next_call(t)->think);
    }
}

static void tick(sim_process *process)
{
    gw_trainer_tick(&GW_OWNER(process, trainer, process)->core);
}

static void destroy(sim_process *process)
{
    trainer *t = GW_OWNER(process, trainer, process);
    if (!t->finished)
        gw_error_set(&process->outcome, GW_ERR_SYSTEM, "killed");
    t->finished = true;
    gw_trainer_destroy(&t->core);
    SIM_REQUIRE(gw_list_empty(&t->requests), "a request of %s never ended", process->log.who);
    gw_buf_free(&t->script);
    sim_launcher_note_exit(process);
}

static void start(uint32_t rank, bool by_hand)
{
    if (plan.rounds) {
        sim_site_start(rank);
        return;
    }
    trainer *t = SIM_NEW(trainer);
    t->process.by_hand = by_hand;
    t->process.tick = tick;
    t->process.destroy = destroy;
    t->process.session = &t->core.session;
    t->resume = (sim_event){.run = on_resume, .process = &t->process};
    t->thought = (sim_event){.run = on_thought, .process = &t->process};
    t->waiting = true;
    t->progress = sim_progress_new(&t->process, rank, t->handles);
    gw_list_init(&t->requests);
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        t->handles[i].spec = plan.tensors[i].spec;
    sim_process_start(&t->process, "rank", rank);
    sim_member_settings(&t->settings);
    sim_succession_aim(&t->settings);
    t->settings.rank = rank;
    t->settings.max_trainers = plan.settings.max_trainers;
    gw_context context = sim_context(&t->process, &t->settings);
    gw_trainer_init(&t->core, &context);
    gw_trainer_start(&t->core, &new_request(t, GW_OP_CONNECT)->op);
}

void sim_trainer_start(uint32_t rank)
{
    start(rank, false);
}

void sim_trainer_join(uint32_t rank)
{
    start(rank, true);
}

void sim_trainer_abort(sim_process *process)
{
    if (plan.rounds) {
        sim_site_abort(process);
        return;
    }
    trainer *t = GW_OWNER(process, trainer, process);
    gw_trainer_submit(&t->core, &new_request(t, GW_OP_ABORT)->op);
}
