/* A site: the real core, and a program that trains, uploads and pulls until its last round. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "client/core/trainer.h"
#include "tests/sim/cast.h"
#include "tests/sim/plan.h"
#include "tests/sim/rounds.h"
#include "tests/sim/tally.h"

typedef enum { CONNECTING, DECLARING, PULLING, PUSHING, SAVING, CLOSING } phase;

typedef struct site {
    sim_process process;
    gw_settings settings;
    gw_trainer core;
    gw_handle handles[SIM_MAX_TENSORS];
    gw_span values[SIM_MAX_TENSORS]; /* its only copy of the model */
    sim_event resume;
    bool finished;

    /* A phase makes one kind of request, for the job or on each tensor. */
    phase phase;
    gw_op_kind kind;
    uint32_t made, wanted, unfinished, first_tensor;
    bool blocking, has_pulled;

    uint64_t last_round;
    sim_upload upload;
    uint32_t number;
    bool poisoned;
    gw_status outcome;
} site;

typedef struct request {
    gw_op op;
    site *site;
    uint32_t tensor;
} request;

/* ---- Results ---- */

static void check_values(const site *s, uint32_t tensor)
{
    const sim_tensor *t = &plan.tensors[tensor];
    uint64_t step = s->handles[tensor].step;
    SIM_REQUIRE(!s->number || step > s->upload.round, "a pull did not wait for its round");
    for (uint64_t chunk = 0; chunk < t->layout.chunks; chunk++) {
        size_t offset = gw_chunk_first(&t->layout, chunk) * gw_dtype_size(t->spec.dtype);
        SIM_REQUIRE(sim_rounds_of(tensor, chunk, (char *)s->values[tensor].data + offset) >> step,
                    "%s pulled a chunk that is older than gw_step() says", s->process.log.who);
    }
    tally.pulls++;
}

static void check_result(site *s, const request *r)
{
    gw_op_kind kind = r->op.kind;
    gw_status status = r->op.status;
    bool pushes = kind == GW_OP_PUSH || kind == GW_OP_EXCHANGE;
    bool excused =
        status == GW_ERR_STORAGE
            ? plan.disk_failure_odds && (pushes || kind == GW_OP_SAVE)
            : pushes && (status == GW_ERR_LATE || (status == GW_ERR_NONFINITE && s->poisoned));
    excused |= status == GW_ERR_QUORUM && plan.settings.quorum && r->op.out.data;
    SIM_REQUIRE(!status || excused, "a request of %s failed: %s", s->process.log.who,
                r->op.failure);
    if (pushes && !s->outcome)
        s->outcome = status;
    if (r->op.out.data)
        check_values(s, r->tensor);
}

static void on_done(gw_op *op)
{
    request *r = GW_OWNER(op, request, op);
    site *s = r->site;
    sim_trace("%s finished op=%u: status %d", s->process.log.who, (unsigned)op->id, op->status);
    if (!s->core.session.ended) {
        check_result(s, r);
    } else if (!s->finished) {
        s->finished = true;
        gw_error_set(&s->process.outcome, op->status, "%s", op->status ? op->failure : "");
    }
    SIM_REQUIRE(!op->tensor ||
                    !GW_OWNER(s->values[r->tensor].region, sim_memory, region)->transfers,
                "a request of %s ended during a transfer", s->process.log.who);
    s->unfinished--;
    free(op->failure);
    free(r);
    sim_after(&s->resume, sim_below(100 * SIM_US));
}

/* ---- Requests ---- */

static request *new_request(site *s, gw_op_kind kind)
{
    request *r = sim_calloc(sizeof *r);
    r->op.kind = kind;
    r->op.done = on_done;
    r->op.text = "asked";
    r->site = s;
    s->unfinished++;
    return r;
}

static void give_values(site *s, request *r)
{
    const sim_tensor *t = &plan.tensors[r->tensor];
    r->op.in = s->values[r->tensor];
    r->op.weight = s->upload.weight;
    sim_train(s->upload, r->tensor, r->op.in.data);
    if (t->spec.dtype == GW_F32 && t->layout.elements && sim_one_in(plan.oddity_odds)) {
        ((float *)r->op.in.data)[sim_below(t->layout.elements)] = NAN;
        s->poisoned = true;
    }
    if (s->made == s->wanted && !s->poisoned)
        sim_upload_all_pushed(s->upload);
}

static void make_request(site *s)
{
    request *r = new_request(s, s->kind);
    gw_op *op = &r->op;
    r->tensor = (s->first_tensor + s->made++) % plan.tensor_count;
    if (s->phase < SAVING)
        op->tensor = &s->handles[r->tensor];
    if (op->kind == GW_OP_INIT || op->kind == GW_OP_PULL || op->kind == GW_OP_EXCHANGE)
        op->out = s->values[r->tensor];
    if (op->kind == GW_OP_INIT)
        op->in = op->out;
    if (s->phase == PUSHING)
        give_values(s, r);
    op->blocked = s->blocking || s->made == s->wanted;
    gw_trainer_submit(&s->core, op);
}

/* ---- The program ---- */

/* First values are agreed on tensor by tensor, so all sites ask for them in one order. */
static void enter(site *s, phase next, gw_op_kind kind)
{
    s->phase = next;
    s->kind = kind;
    s->made = 0;
    s->wanted = next < SAVING ? plan.tensor_count : 1;
    s->first_tensor = kind == GW_OP_INIT ? 0 : (uint32_t)sim_below(plan.tensor_count);
    s->blocking = kind != GW_OP_EXCHANGE && sim_one_in(2);
    s->has_pulled |= next == PULLING;
}

static uint64_t round_to_push(const site *s)
{
    uint64_t round = s->has_pulled ? UINT64_MAX : s->core.site.earliest;
    for (uint32_t i = 0; s->has_pulled && i < plan.tensor_count; i++)
        round = GW_MIN(round, s->handles[i].step);
    return round;
}

static void begin_round(site *s)
{
    uint64_t round = round_to_push(s);
    if (round >= s->last_round) {
        enter(s, CLOSING, GW_OP_CLOSE);
        return;
    }
    s->upload = (sim_upload){round, s->core.session.rank, (uint32_t)sim_between(1, SIM_VARIANTS)};
    s->number = sim_upload_begun(s->upload);
    s->poisoned = false;
    s->outcome = GW_OK;
    enter(s, PUSHING, sim_one_in(2) ? GW_OP_PUSH : GW_OP_EXCHANGE);
}

static void end_round(site *s)
{
    SIM_REQUIRE(s->core.site.round == s->upload.round,
                "%s trained from round %" PRIu64 ", and pushed for round %" PRIu64,
                s->process.log.who, s->upload.round, s->core.site.round);
    SIM_REQUIRE(!s->poisoned || s->outcome, "%s was not told of its NaN", s->process.log.who);
    sim_upload_ended(s->upload, s->number, s->outcome);
    if (s->upload.round + 1 == s->last_round && sim_one_in(3))
        enter(s, CLOSING, GW_OP_CLOSE);
    else
        enter(s, PULLING, GW_OP_PULL);
}

/* One that has restarted may push what it had saved. Deltas need the values to take them from. */
static bool resumes_without_pulling(const site *s)
{
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        if (plan.tensors[i].spec.options.compress)
            return false;
    return s->core.round && sim_one_in(2);
}

static void next_phase(site *s)
{
    if (s->phase == CONNECTING)
        enter(s, DECLARING, GW_OP_DECLARE);
    else if (s->phase == DECLARING && !resumes_without_pulling(s))
        enter(s, PULLING, GW_OP_INIT);
    else if (s->phase == PUSHING)
        end_round(s);
    else if (s->phase == PULLING && sim_one_in(plan.save_odds))
        enter(s, SAVING, GW_OP_SAVE);
    else
        begin_round(s);
}

static void on_resume(sim_event *event)
{
    site *s = GW_OWNER(event, site, resume);
    bool gave_up = s->phase == PUSHING && s->outcome && s->blocking && sim_one_in(2);
    if (s->finished) {
        sim_process_end(&s->process);
    } else if (s->unfinished && (s->blocking || s->made == s->wanted)) {
        return;
    } else if (s->made < s->wanted && !gave_up) {
        make_request(s);
        sim_after(event, sim_below(plan.think / 8));
    } else {
        next_phase(s);
        sim_after(event, sim_below(plan.think));
    }
}

static void tick(sim_process *process)
{
    gw_trainer_tick(&GW_OWNER(process, site, process)->core);
}

static void destroy(sim_process *process)
{
    site *s = GW_OWNER(process, site, process);
    if (!s->finished)
        gw_error_set(&process->outcome, GW_ERR_SYSTEM, "killed");
    s->finished = true;
    gw_trainer_destroy(&s->core);
    SIM_REQUIRE(!s->unfinished, "a request of %s never ended", process->log.who);
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        sim_memory_free(s->values[i], "a site's model");
    sim_launcher_note_exit(process);
}

void sim_site_start(uint32_t rank)
{
    site *s = SIM_NEW(site);
    s->process.tick = tick;
    s->process.destroy = destroy;
    s->process.session = &s->core.session;
    s->resume = (sim_event){.run = on_resume, .process = &s->process};
    s->last_round = plan.uneven ? sim_between(1, plan.steps) : plan.steps;
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        const sim_tensor *t = &plan.tensors[i];
        s->handles[i].spec = t->spec;
        s->values[i] = sim_memory_new(t->layout.elements * gw_dtype_size(t->spec.dtype));
        sim_first_values(i, s->values[i].data);
    }
    sim_process_start(&s->process, "rank", rank);
    sim_member_settings(&s->settings);
    s->settings.rank = rank;
    gw_context context = sim_context(&s->process, &s->settings);
    gw_trainer_init(&s->core, &context);
    gw_trainer_start(&s->core, &new_request(s, GW_OP_CONNECT)->op);
}

void sim_site_abort(sim_process *process)
{
    site *s = GW_OWNER(process, site, process);
    gw_trainer_submit(&s->core, &new_request(s, GW_OP_ABORT)->op);
}
