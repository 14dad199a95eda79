#include "tests/sim/trainer/trainer.h"

#include <stdlib.h>

#include "client/core/halt.h"
#include "tests/sim/arrays.h"
#include "tests/sim/dial.h"
#include "tests/sim/iterations.h"
#include "tests/sim/launcher.h"
#include "tests/sim/memory.h"
#include "tests/sim/plan.h"
#include "tests/sim/script.h"
#include "tests/sim/server.h"
#include "tests/sim/site.h"
#include "tests/sim/staleness.h"
#include "tests/sim/succession.h"
#include "tests/sim/trainer/requests.h"
#include "tests/sim/trainer/results.h"
#include "tests/sim/trainer/survivor.h"
#include "tests/sim/world.h"

static void on_done(gw_op *op)
{
    sim_request *r = GW_OWNER(op, sim_request, op);
    sim_trainer *t = r->trainer;
    sim_trace("%s finished op=%u: status %d", t->process.log.who, (unsigned)op->id, op->status);
    if (t->core.halted && !op->status) {
        sim_survivor_check_read(r);
    } else if (t->core.halted && op->kind == GW_OP_SAVE && op->status != t->core.failure.status) {
        sim_check_result(r); /* it went on past the halt, and failed for a cause of its own */
    } else if (!t->core.failure.status) {
        sim_progress_done(t->progress, op->kind, r->tensor, r->gradient);
        if (op->kind == GW_OP_CONNECT) {
            sim_check_connected(t);
            sim_arrays_start(&t->process, &t->core);
        }
        if (sim_plan_copies())
            sim_servers_publish();
        sim_check_result(r);
        t->save_wanted = op->kind == GW_OP_SAVE_WANTED ? op->number : t->save_wanted;
        if (gw_op_ends_step(op))
            sim_iterations_note_step(r->tensor, op->tensor->pushed);
    } else if (!t->finished) {
        t->finished = true;
        gw_error_set(&t->process.outcome, op->status, "%s", op->status ? op->failure : "");
    }
    if (op->status)
        sim_survivor_check_failure(r);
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

static sim_request *new_request(sim_trainer *t, gw_op_kind kind)
{
    sim_request *r = sim_calloc(sizeof *r);
    r->op.kind = kind;
    r->op.done = on_done;
    r->op.text = "asked";
    r->trainer = t;
    gw_list_add(&t->requests, &r->link);
    return r;
}

static void make_call(sim_trainer *t, const sim_call *call)
{
    sim_request *r = new_request(t, call->kind);
    sim_request_prepare(r, call);
    t->waiting = call->waits;
    r->op.awaited = call->waits && t->requests.next == &r->link;
    gw_trainer_submit(&t->core, &r->op);
}

static const sim_call *next_call(const sim_trainer *t)
{
    return (const sim_call *)(const void *)(t->script.data + t->done);
}

static void on_thought(sim_event *event)
{
    sim_trainer *t = GW_OWNER(event, sim_trainer, thought);
    const sim_call *call = next_call(t);
    if (t->surviving) /* it has heard of the halt meanwhile */
        return;
    t->done += sizeof *call;
    make_call(t, call);
    sim_after(&t->resume, 0);
}

static void read_everything(sim_trainer *t)
{
    t->surviving = true;
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        if (!sim_survivor_reads(t, i))
            continue;
        sim_request *r = new_request(t, GW_OP_PULL);
        r->tensor = i;
        r->op.tensor = &t->handles[i];
        r->op.out = sim_request_buffer(plan.tensors[i].layout.elements * sizeof(float));
        gw_trainer_submit(&t->core, &r->op);
    }
    sim_after(&t->resume, 0);
}

/* After a halt, three programs in four read every tensor before they exit. */
static void finish(sim_trainer *t)
{
    bool may_read = gw_halt_may_read(&t->core) && !t->core.leaving;
    if (may_read && !gw_list_empty(&t->requests))
        return;
    if (may_read && !t->surviving && !sim_one_in(4)) {
        read_everything(t);
        return;
    }
    if (may_read && t->surviving && !gw_halt_mid_iteration(&t->core))
        sim_survivor_check_steps(t);
    sim_process_end(&t->process);
}

static void on_resume(sim_event *event)
{
    sim_trainer *t = GW_OWNER(event, sim_trainer, resume);
    if (t->finished) {
        finish(t);
    } else if (t->waiting && !gw_list_empty(&t->requests)) {
        GW_OWNER(t->requests.next, sim_request, link)->op.awaited = true;
    } else {
        if (!t->script.size)
            sim_script_draw(&t->script, t->core.session.rank, (uint32_t)t->core.view.barriers,
                            !t->process.newcomer || sim_one_in(2));
        t->waiting = false;
        sim_after(&t->thought, next_call(t)->think);
    }
}

static void tick(sim_process *process)
{
    gw_trainer_tick(&GW_OWNER(process, sim_trainer, process)->core);
}

static void destroy(sim_process *process)
{
    sim_trainer *t = GW_OWNER(process, sim_trainer, process);
    if (!t->finished)
        gw_error_set(&process->outcome, GW_ERR_SYSTEM, "killed");
    t->finished = true;
    gw_trainer_destroy(&t->core);
    SIM_REQUIRE(gw_list_empty(&t->requests), "a request of %s never ended", process->log.who);
    gw_buf_free(&t->script);
    sim_launcher_note_exit(process);
}

static void start(uint32_t rank, bool newcomer)
{
    if (plan.rounds) {
        sim_site_start(rank);
        return;
    }
    sim_trainer *t = SIM_NEW(sim_trainer);
    t->process.newcomer = newcomer;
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
    t->settings.job.max_trainers = plan.settings.job.max_trainers;
    gw_context context = sim_context(&t->process, &t->settings);
    SIM_REQUIRE(gw_trainer_init(&t->core, &context), "out of memory");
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

uint32_t sim_trainer_barriers(const sim_process *process)
{
    const sim_trainer *t = GW_OWNER(process, const sim_trainer, process);
    return t->done && !process->ended ? next_call(t)[-1].epoch : 0;
}

void sim_trainer_abort(sim_process *process)
{
    if (plan.rounds) {
        sim_site_abort(process);
        return;
    }
    sim_trainer *t = GW_OWNER(process, sim_trainer, process);
    gw_trainer_submit(&t->core, &new_request(t, GW_OP_ABORT)->op);
}
