#include "tests/sim/site.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "client/core/requests/site.h"
#include "client/core/trainer.h"
#include "tests/sim/dial.h"
#include "tests/sim/launcher.h"
#include "tests/sim/memory.h"
#include "tests/sim/plan.h"
#include "tests/sim/rounds.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

typedef enum { CONNECTING, DECLARING, PULLING, PUSHING, SAVING, REDUCING, CLOSING } phase;

/*
 * Each site brings to an all-reduce: 1, a number that names the call, its square, and a bit for its
 * process.
 */
enum { SITES, NAMES, SQUARES, PROCESSES, NUMBERS };
enum { NAMES_AT_START = 10, NAMES_BEFORE_PULL = 20, NAMES_AFTER_PULL = 30 };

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
    bool has_uploaded, poisoned;
    gw_status outcome;
    uint64_t failed_spills; /* tally.failed_spills, when the upload began */
    uint32_t to_hear; /* a bit for each tensor whose pull has yet to tell how the round ended */
    uint32_t abandoned_pulls;

    phase before_reducing;
    uint32_t first_name;
    double numbers[NUMBERS];
    uint64_t companions;        /* the PROCESSES of its last all-reduce */
    uint64_t round_at_entry;    /* of the running one */
    uint32_t closed_in_barrier; /* a bit for each round that closed during one */
} site;

typedef struct request {
    gw_op op;
    site *site;
    uint32_t tensor;
    uint64_t failed_writes; /* tally.failed_writes, when it was made */
} request;

/* ---- Results ---- */

static void check_values(const site *s, uint32_t tensor)
{
    const sim_tensor *t = &plan.tensors[tensor];
    uint64_t step = s->handles[tensor].step;
    SIM_REQUIRE(!s->has_uploaded || step > s->upload.round, "a pull did not wait for its round");
    for (uint64_t chunk = 0; chunk < t->layout.chunks; chunk++) {
        size_t offset = gw_chunk_first(&t->layout, chunk) * gw_dtype_size(t->spec.dtype);
        SIM_REQUIRE(sim_rounds_of(tensor, chunk, (char *)s->values[tensor].data + offset) >> step,
                    "%s pulled a chunk that is older than gw_step() says", s->process.log.who);
    }
    tally.pulls++;
}

static uint64_t bit_of(const sim_process *process)
{
    SIM_REQUIRE(process->identity.pid < 53, "too many processes for the bits of a double");
    return UINT64_C(1) << process->identity.pid;
}

static bool is_initial(const site *s)
{
    return s->core.view.number && s->core.view.trainers[s->core.session.rank].initial;
}

/* Sites that began together, or have met once, meet in every call until one of them is gone. */
static void check_companions(const site *s, uint64_t present)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        if (!process->session || process->session->role != GW_ROLE_TRAINER)
            continue;
        const site *other = GW_OWNER(process, const site, process);
        bool known = s->companions & bit_of(process) ||
                     (!process->ended && is_initial(s) && is_initial(other));
        SIM_REQUIRE(!known || present & bit_of(process) || process->harm || other->phase == CLOSING,
                    "an all-reduce of %s left out %s", s->process.log.who, process->log.who);
    }
}

static void check_all_reduce(site *s)
{
    const double *sum = s->numbers, name = s->first_name + s->made;
    uint64_t present = (uint64_t)sum[PROCESSES];
    SIM_REQUIRE(sum[NAMES] == sum[SITES] * name && sum[SQUARES] == sum[SITES] * name * name,
                "an all-reduce of %s has the numbers of another call", s->process.log.who);
    SIM_REQUIRE(present & bit_of(&s->process) && __builtin_popcountll(present) == sum[SITES],
                "an all-reduce of %s does not have each site once", s->process.log.who);
    SIM_REQUIRE(sum[SITES] == 1 || is_initial(s) || sim_site_has_counted(&s->process),
                "%s met the others before any round had counted it", s->process.log.who);
    check_companions(s, present);
    tally.late_meetings += !is_initial(s) && sum[SITES] > 1;
    s->companions = present;
    for (uint64_t round = s->round_at_entry; round < s->core.round; round++)
        s->closed_in_barrier |= 1U << round;
}

/*
 * Returns the request's status, without the GW_ERR_QUORUM by which a tensor's first pull after an
 * upload tells of an abandoned round.
 */
static gw_status take_round_news(site *s, const request *r)
{
    uint32_t bit = r->op.tensor && r->op.out.data ? s->to_hear & 1U << r->tensor : 0;
    s->to_hear &= ~bit;
    if (!bit || r->op.status != GW_ERR_QUORUM)
        return r->op.status;
    s->abandoned_pulls++;
    return GW_OK;
}

static bool met_a_full_disk(const site *s, const request *r, bool pushes)
{
    if (pushes)
        return tally.failed_spills > s->failed_spills;
    return r->op.kind == GW_OP_SAVE && tally.failed_writes > r->failed_writes;
}

static void check_result(site *s, const request *r)
{
    gw_op_kind kind = r->op.kind;
    gw_status status = take_round_news(s, r);
    bool pushes = kind == GW_OP_PUSH || kind == GW_OP_EXCHANGE;
    bool excused =
        status == GW_ERR_STORAGE
            ? met_a_full_disk(s, r, pushes)
            : pushes && (status == GW_ERR_LATE || (status == GW_ERR_NONFINITE && s->poisoned));
    SIM_REQUIRE(!status || excused, "a request of %s failed: %s", s->process.log.who,
                r->op.failure);
    if (pushes && !s->outcome)
        s->outcome = status;
    if (kind == GW_OP_BARRIER)
        check_all_reduce(s);
    else if (r->op.out.data)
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
    SIM_REQUIRE(!op->tensor || !sim_memory_is_held(s->values[r->tensor]),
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
    r->failed_writes = tally.failed_writes;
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

static void give_numbers(site *s, gw_op *op)
{
    double name = s->first_name + s->made;
    s->numbers[SITES] = 1;
    s->numbers[NAMES] = name;
    s->numbers[SQUARES] = name * name;
    s->numbers[PROCESSES] = (double)bit_of(&s->process);
    s->round_at_entry = s->core.round;
    op->out.data = s->numbers;
    op->number = NUMBERS;
    op->reduction = GW_REDUCE_SUM;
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
    if (s->phase == REDUCING)
        give_numbers(s, op);
    op->blocked = s->blocking || s->made == s->wanted;
    gw_trainer_submit(&s->core, op);
}

/* ---- The program ---- */

/* Initial values are agreed on tensor by tensor, so all sites ask for them in one order. */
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

/* Makes the all-reduces that follow the phase that has just ended. False if there are none. */
static bool begin_reducing(site *s)
{
    sim_site_calls calls = sim_rounds_calls();
    phase ended = s->phase;
    bool after_pull = ended == PULLING && s->has_uploaded;
    uint32_t count = ended == DECLARING ? calls.at_start
                     : ended == PUSHING ? calls.before_pull
                     : after_pull       ? calls.after_pull
                                        : 0;
    if (!count)
        return false;
    enter(s, REDUCING, GW_OP_BARRIER);
    s->before_reducing = ended;
    s->first_name = ended == DECLARING ? NAMES_AT_START
                    : after_pull       ? NAMES_AFTER_PULL
                                       : NAMES_BEFORE_PULL;
    s->wanted = count;
    s->blocking = true;
    return true;
}

static uint64_t round_to_push(const site *s)
{
    uint64_t round = s->has_pulled ? UINT64_MAX : s->core.site->earliest;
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
    s->has_uploaded = true;
    s->failed_spills = tally.failed_spills;
    s->abandoned_pulls = 0;
    s->to_hear = (1U << plan.tensor_count) - 1;
    s->poisoned = false;
    s->outcome = GW_OK;
    enter(s, PUSHING, sim_one_in(2) ? GW_OP_PUSH : GW_OP_EXCHANGE);
}

static void end_download(const site *s)
{
    bool abandoned = !s->outcome && sim_round_abandoned(s->upload.round);
    SIM_REQUIRE(s->abandoned_pulls == (abandoned ? plan.tensor_count : 0),
                "%u pulls of %s said that round %" PRIu64 " was abandoned", s->abandoned_pulls,
                s->process.log.who, s->upload.round);
}

static void end_upload(site *s)
{
    SIM_REQUIRE(s->core.site->round == s->upload.round,
                "%s trained from round %" PRIu64 ", and pushed for round %" PRIu64,
                s->process.log.who, s->upload.round, s->core.site->round);
    SIM_REQUIRE(!s->poisoned || s->outcome, "%s was not told of its NaN", s->process.log.who);
    sim_upload_ended(&s->process, s->upload, s->outcome,
                     s->closed_in_barrier >> s->upload.round & 1);
}

/*
 * A site that has restarted may push what it had saved. Under compress it must pull first, since
 * deltas need a base.
 */
static bool resumes_without_pulling(const site *s)
{
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        if (plan.tensors[i].spec.options.compress)
            return false;
    return s->core.round && sim_one_in(2);
}

static void next_phase(site *s)
{
    if (s->phase == PUSHING)
        end_upload(s);
    if (s->phase == PULLING && s->has_uploaded)
        end_download(s);
    if (s->phase == REDUCING)
        s->phase = s->before_reducing;
    else if (begin_reducing(s))
        return;
    if (s->phase == CONNECTING)
        enter(s, DECLARING, GW_OP_DECLARE);
    else if (s->phase == DECLARING && !resumes_without_pulling(s))
        enter(s, PULLING, GW_OP_INIT);
    else if (s->phase == PUSHING && s->upload.round + 1 == s->last_round && sim_one_in(3))
        enter(s, CLOSING, GW_OP_CLOSE);
    else if (s->phase == PUSHING)
        enter(s, PULLING, GW_OP_PULL);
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
        sim_initial_values(i, s->values[i].data);
    }
    sim_process_start(&s->process, "rank", rank);
    sim_member_settings(&s->settings);
    s->settings.rank = rank;
    gw_context context = sim_context(&s->process, &s->settings);
    SIM_REQUIRE(gw_trainer_init(&s->core, &context), "out of memory");
    gw_trainer_start(&s->core, &new_request(s, GW_OP_CONNECT)->op);
}

void sim_site_abort(sim_process *process)
{
    site *s = GW_OWNER(process, site, process);
    gw_trainer_submit(&s->core, &new_request(s, GW_OP_ABORT)->op);
}
