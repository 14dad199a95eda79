/* A trainer: the real core, and a program that follows a script and checks each result. */
#include <stdlib.h>

#include "tests/sim/cast.h"
#include "tests/sim/ledger.h"
#include "tests/sim/plan.h"
#include "tests/sim/rounds.h"
#include "tests/sim/rows.h"
#include "tests/sim/script.h"
#include "tests/sim/staleness.h"
#include "tests/sim/succession.h"
#include "tests/sim/tally.h"

typedef struct trainer {
    sim_process process;
    gw_settings settings;
    gw_trainer core;
    gw_handle handles[SIM_MAX_TENSORS];
    sim_mark staged[SIM_MAX_TENSORS]; /* gradients */
    gw_buf script;
    sim_progress *progress;
    size_t done;      /* bytes of the script */
    gw_link requests; /* unfinished, oldest first */
    bool waiting, finished;
    sim_event resume, thought;
} trainer;

typedef struct request {
    gw_op op;
    gw_link link;
    trainer *trainer;
    uint32_t tensor;
    sim_mark gradient;
    sim_attached state;
    sim_rows_request *rows; /* if it moves a table's */
} request;

/* ---- Results ---- */

static void check_values(const request *r)
{
    const gw_layout *layout = &plan.tensors[r->tensor].layout;
    const gw_handle *handle = r->op.tensor;
    for (uint64_t chunk = 0; layout->elements && chunk < layout->chunks; chunk++) {
        const float *values = (const float *)r->op.out.data + gw_chunk_first(layout, chunk);
        sim_mark version = sim_read_version(r->tensor, chunk, values);
        uint64_t pushed = sim_is_async(r->tensor) ? 0 : handle->pushed;
        sim_check_version(r->tensor, chunk, version, GW_MAX(pushed, handle->step), false);
        if (sim_is_async(r->tensor))
            sim_check_staleness(r->trainer->progress, r->tensor, chunk, version);
    }
    tally.pulls++;
}

/* A mean has no values in a chunk until some step has had a gradient for it. */
static bool may_lack_values(const request *r)
{
    return r->op.out.data && !plan.tensors[r->tensor].initialized;
}

static void check_result(const request *r)
{
    const gw_op *op = &r->op;
    const char *who = r->trainer->process.log.who;
    if (op->status == GW_ERR_NO_VALUES && may_lack_values(r))
        return;
    if (op->kind == GW_OP_SAVE && op->status == GW_ERR_STORAGE)
        return;
    bool moved = !op->status ||
                 (r->gradient && (op->status == GW_ERR_LATE || op->status == GW_ERR_NONFINITE));
    SIM_REQUIRE(moved, "a request of %s failed: %s", who, op->failure);
    if (r->rows) {
        sim_rows_check(r->rows, op, r->trainer->progress);
        return;
    }
    const gw_trainer *core = &r->trainer->core;
    bool founder = r->gradient && core->view.trainers[core->session.rank].founder;
    if (founder && (op->kind == GW_OP_STAGE || op->tensor->group))
        sim_check_norm(r->tensor,
                       op->kind == GW_OP_STAGE ? op->tensor->next : op->tensor->pushed - 1,
                       op->tensor->norm);
    if (op->kind == GW_OP_STAGE)
        sim_check_staged(r->gradient, op->status);
    else if (op->kind == GW_OP_DISCARD)
        sim_check_discarded(r->gradient);
    else if (r->gradient)
        sim_check_push(r->gradient,
                       op->kind == GW_OP_APPLY && !op->status ? sim_staged_status(r->gradient)
                                                              : op->status,
                       op->tensor->pushed - 1, op->tensor->detail, founder);
    if (op->out.data)
        check_values(r);
    tally.late_pushes += op->status == GW_ERR_LATE;
    tally.nonfinite_pushes += op->status == GW_ERR_NONFINITE;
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

static void on_done(gw_op *op)
{
    request *r = GW_OWNER(op, request, op);
    trainer *t = r->trainer;
    sim_trace("%s finished op=%u: status %d", t->process.log.who, (unsigned)op->id, op->status);
    if (!t->core.session.ended) {
        sim_progress_done(t->progress, op->kind, r->tensor, r->gradient);
        if (op->kind == GW_OP_CONNECT && t->process.by_hand)
            check_join(t);
        if (sim_plan_copies())
            sim_servers_publish();
        check_result(r);
    } else if (!t->finished) {
        t->finished = true;
        tally.full_jobs += op->status && strstr(op->failure, "the job is full");
        gw_error_set(&t->process.outcome, op->status, "%s", op->status ? op->failure : "");
    }
    if (t->core.session.ended)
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
    r->gradient = sim_make_gradient(r->tensor, r->trainer->core.session.rank, (float)op->weight,
                                    nan_at, op->in.data);
}

/* Every rank discards the same steps. */
static void give_decision(request *r, size_t bytes)
{
    r->gradient = r->trainer->staged[r->tensor];
    r->op.weight = 1;
    if (r->op.tensor->next % 4 == 2)
        r->op.kind = GW_OP_DISCARD;
    else if (sim_one_in(2))
        r->op.out = new_buffer(bytes);
}

static void make_call(trainer *t, const sim_call *call)
{
    request *r = new_request(t, call->kind);
    gw_op *op = &r->op;
    const sim_tensor *tensor = &plan.tensors[call->tensor];
    size_t bytes = tensor->layout.elements * sizeof(float);
    r->tensor = call->tensor;
    op->tensor = &t->handles[call->tensor];
    op->hyper = tensor->spec.options.hyper;
    if (!tensor->spec.sparse &&
        (op->kind == GW_OP_INIT || op->kind == GW_OP_PULL || op->kind == GW_OP_EXCHANGE))
        op->out = new_buffer(bytes);
    if (tensor->spec.sparse &&
        (op->kind == GW_OP_PUSH || op->kind == GW_OP_PULL || op->kind == GW_OP_STORE)) {
        r->rows = sim_rows_prepare(op, r->tensor, &t->process, &r->gradient);
    } else if (op->kind == GW_OP_PUSH || op->kind == GW_OP_EXCHANGE || op->kind == GW_OP_STAGE) {
        give_gradient(r, bytes);
        t->staged[call->tensor] = r->gradient;
    } else if (op->kind == GW_OP_APPLY) {
        give_decision(r, bytes);
    } else if (op->kind == GW_OP_INIT) {
        op->in = op->out;
        sim_offer_first_values(call->tensor, op->in.data);
    } else if (op->kind == GW_OP_ATTACH) {
        r->state = (sim_attached){t->core.session.rank, t->core.top};
        op->in.data = &r->state;
        op->number = sizeof r->state;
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
    t->done += sizeof *call;
    make_call(t, call);
    sim_after(&t->resume, 0);
}

static void on_resume(sim_event *event)
{
    trainer *t = GW_OWNER(event, trainer, resume);
    if (t->finished) {
        sim_process_end(&t->process);
    } else if (t->waiting && !gw_list_empty(&t->requests)) {
        GW_OWNER(t->requests.next, request, link)->op.awaited = true;
    } else {
        if (!t->script.size)
            sim_script_draw(&t->script, t->process.by_hand && sim_one_in(2)
                                            ? plan.epochs
                                            : t->core.view.barriers);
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
    t->progress = sim_progress_new(&t->process, rank);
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
