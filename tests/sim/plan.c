#include "tests/sim/plan.h"

#include <stdio.h>

#include "common/config/conflicts.h"
#include "tests/sim/restore.h"
#include "tests/sim/rounds.h"
#include "tests/sim/succession.h"
#include "tests/sim/world.h"

enum { CHUNK_ELEMENTS = 16 };

sim_plan plan;

void sim_member_settings(gw_settings *settings)
{
    static gw_settings common;
    if (!*common.net.coordinator) {
        gw_settings_init(&common);
        snprintf(common.net.coordinator, sizeof common.net.coordinator, "sim:%d",
                 SIM_COORDINATOR_PORT);
        common.job.dead_after = SIM_DEAD_AFTER;
        common.job.join_timeout = 6 * SIM_DEAD_AFTER;
    }
    *settings = common;
}

bool sim_plan_has(sim_stepping stepping)
{
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        if (plan.tensors[i].stepping == stepping)
            return true;
    return false;
}

double sim_lr_of(const gw_op *op, uint32_t tensor)
{
    if (plan.tensors[tensor].spec.options.rule == GW_RULE_AVERAGE)
        return 0;
    return op->tuned ? op->hyper.lr : plan.tensors[tensor].first_lr;
}

/* A tensor that takes the name of a dropped one has another length, which tells the two apart. */
uint32_t sim_tensor_of(const gw_spec *spec)
{
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        if (plan.tensors[i].spec.shape[0] == spec->shape[0] &&
            strcmp(plan.tensors[i].spec.name, spec->name) == 0)
            return i;
    sim_violation("nobody declared '%s'", spec->name);
}

static void draw_settings(gw_settings *s)
{
    sim_member_settings(s);
    s->job.servers = plan.large ? 64 : sim_between(1, 3);
    s->job.trainers = plan.large ? 1000 : sim_one_in(200) ? 20 : sim_between(1, 5);
    s->server.engines = plan.large ? 1 : sim_between(1, 2);
    s->job.chunk_size = CHUNK_ELEMENTS * sizeof(float);
    s->job.lane_timeout = 10 * SIM_DEAD_AFTER;
    s->job.step_timeout = 40 * SIM_DEAD_AFTER;
    s->job.min_trainers = sim_one_in(3) ? 0 : sim_between(1, s->job.trainers);
    s->job.rejoin_wait = sim_one_in(2) ? 0 : (plan.launcher_restarts ? 20 : 1) * SIM_DEAD_AFTER;
    if (plan.large || sim_one_in(2)) {
        snprintf(s->job.checkpoint_dir, sizeof s->job.checkpoint_dir, "periodic");
        s->job.checkpoint_every = sim_below(4);
    }
}

static uint64_t draw_elements(void)
{
    if (plan.large)
        return 64 * CHUNK_ELEMENTS;
    if (sim_one_in(10))
        return 0;
    return sim_between(1, CHUNK_ELEMENTS * (sim_one_in(3) ? 1 : sim_one_in(4) ? 14 : 5));
}

static void draw_array(sim_tensor *tensor, uint32_t index)
{
    static const char *const rules[] = {"rule=sgd lr=1", "rule=sgd lr=1 momentum=0.5",
                                        "rule=average"};
    snprintf(tensor->name, sizeof tensor->name, "%u.%u", index, (unsigned)sim_below(1000));
    tensor->spec =
        (gw_spec){.name = tensor->name, .dtype = GW_F32, .ndim = 1, .shape = {draw_elements()}};
    tensor->spec.sparse = plan.tables && sim_one_in(2);
    if (tensor->spec.sparse)
        tensor->spec.shape[0] = sim_one_in(8) ? CHUNK_ELEMENTS + 1 : sim_between(1, 6);
    tensor->rule = rules[tensor->spec.sparse ? 0 : sim_below(GW_LENGTH(rules))];
    tensor->initialized = tensor->rule != rules[2] || sim_one_in(2);
    tensor->first_lr = 1;
}

/* The ways of stepping that a job mixes, with a bit for each. */
static uint32_t draw_mix(void)
{
    static const uint32_t odds[SIM_STEPPINGS] = {
        [SIM_PLAIN] = 4,    [SIM_QUORUM] = 6,  [SIM_ASYNC] = 3,
        [SIM_CLIPPED] = 12, [SIM_GROUPED] = 5, [SIM_STAGED] = 4};
    uint32_t mix = 0;
    /* A quorum puts trainers out of step, and they then hold up each other's decisions. */
    if (!plan.large && sim_one_in(10))
        return 1U << SIM_QUORUM | 1U << SIM_STAGED;
    for (uint32_t stepping = 0; stepping < SIM_STEPPINGS && !plan.large; stepping++)
        mix |= (uint32_t)sim_one_in(odds[stepping]) << stepping;
    return mix;
}

static void draw_stepping(sim_tensor *tensor, uint32_t mix, bool deterministic)
{
    gw_options *options = &tensor->spec.options;
    gw_error err;
    mix &= tensor->spec.sparse ? (1U << SIM_CLIPPED) - 1 : mix;
    do
        tensor->stepping = mix ? (sim_stepping)sim_below(SIM_STEPPINGS) : SIM_PLAIN;
    while (mix && !(mix >> tensor->stepping & 1));
    SIM_REQUIRE(!gw_options_parse(tensor->rule, options, &err), "%s", err.text);
    if (tensor->stepping == SIM_QUORUM) {
        options->quorum = sim_between(1, plan.settings.job.trainers);
    } else if (tensor->stepping == SIM_ASYNC) {
        options->mode = GW_MODE_ASYNC;
        options->staleness = sim_below(4);
    } else if (tensor->stepping == SIM_CLIPPED) {
        options->hyper.clip_norm = 1e20; /* which no norm reaches */
    } else if (tensor->stepping == SIM_GROUPED) {
        snprintf(options->group, sizeof options->group, "g");
    }
    options->deterministic = deterministic && !options->quorum && options->mode == GW_MODE_SYNC;
    SIM_REQUIRE(!gw_options_check(options, &err), "%s", err.text);
    tensor->layout = gw_layout_of(&tensor->spec, CHUNK_ELEMENTS);
    sim_trace("tensor '%s': %u chunks, %s, stepping %u, quorum %u, staleness %d, deterministic %d, "
              "initialized %d, epochs %u to %u",
              tensor->name, (unsigned)tensor->layout.chunks, tensor->rule, tensor->stepping,
              (unsigned)options->quorum, (int)options->staleness - 1, options->deterministic,
              tensor->initialized, tensor->declared_at, tensor->dropped_at);
}

static void draw_epochs(void)
{
    uint64_t training = sim_between(1, 3);
    bool sets = sim_one_in(2), writes = !plan.large && sim_one_in(3);
    plan.steps = sim_between(1, 6 / training);
    plan.writer = (uint32_t)sim_below(plan.settings.job.trainers);
    while (training--) {
        if (writes && sim_one_in(2))
            plan.epoch[plan.epochs++].writes = true;
        plan.epoch[plan.epochs++].lr = sets ? (double)sim_between(1, 4) : 0;
    }
    for (sim_epoch *epoch = plan.epoch; epoch < plan.epoch + plan.epochs; epoch++) {
        epoch->reduces = sim_one_in(2);
        epoch->reduction = (gw_reduction)sim_below(GW_REDUCE_MAX + 1);
    }
}

/* The first tensor is dropped, and the last may be declared only after that. */
static void draw_drop(void)
{
    sim_tensor *first = plan.tensors, *last = &plan.tensors[plan.tensor_count - 1];
    first->dropped_at = (uint32_t)sim_between(1, plan.epochs - 1);
    if (last != first && !plan.restores && sim_one_in(2))
        last->declared_at = (uint32_t)sim_between(first->dropped_at, plan.epochs - 1);
}

/* Tensors that start late or stand idle, and those that are pushed twice in an iteration. */
static void draw_iterations(void)
{
    sim_tensor *last = &plan.tensors[plan.tensor_count - 1];
    bool idles = sim_one_in(3);
    plan.ends_iterations = sim_one_in(3);
    if (last != plan.tensors && !last->declared_at && !plan.restores && sim_one_in(4))
        last->declared_at = (uint32_t)sim_below(plan.epochs);
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        const sim_tensor *tensor = &plan.tensors[i];
        plan.twice |=
            (uint32_t)(plan.ends_iterations && tensor->stepping == SIM_PLAIN && sim_one_in(2)) << i;
        for (uint32_t e = 0; idles && tensor->stepping != SIM_GROUPED && e < plan.epochs; e++)
            plan.epoch[e].idle |= (uint32_t)sim_one_in(3) << i;
    }
    sim_trace("ends iterations %d, pushed twice %x", plan.ends_iterations, plan.twice);
}

/* A second job has only the tensors of its checkpoint, and so no scratch tensor. */
static void draw_scratch(void)
{
    sim_tensor *last = &plan.tensors[plan.tensor_count - 1];
    if (last == plan.tensors || plan.restores || last->declared_at ||
        last->stepping == SIM_GROUPED || !sim_one_in(4))
        return;
    snprintf(last->name, sizeof last->name, ".gradwire.scratch.%u", (unsigned)sim_below(1000));
    last->layout = gw_layout_of(&last->spec, CHUNK_ELEMENTS);
    last->named = true;
    sim_trace("the last tensor is scratch");
}

static void draw_tensors(void)
{
    uint32_t mix = draw_mix();
    bool deterministic = !plan.large && sim_one_in(4);
    plan.tables = !plan.large && sim_one_in(4);
    plan.tensor_count = plan.large ? 2 : sim_between(1, SIM_MAX_TENSORS);
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        draw_array(&plan.tensors[i], i);
    if (plan.restores)
        sim_restore_plan();
    if (!plan.large && plan.epochs > 1 && sim_one_in(4))
        draw_drop();
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        draw_stepping(&plan.tensors[i], mix, deterministic);
        plan.tables |= plan.tensors[i].spec.sparse;
    }
}

static void draw_work(void)
{
    draw_epochs();
    draw_tensors();
    if (!plan.large) {
        draw_scratch();
        draw_iterations();
        plan.unsaved = !sim_plan_has(SIM_QUORUM) && sim_one_in(4);
        sim_trace("unsaved state %d", plan.unsaved);
    }
    plan.buffer_count = sim_between(1, sim_one_in(2) ? 3 : 24);
    plan.quota = sim_one_in(2) ? sim_below(200) : 1 << 20;
    plan.uneven = sim_one_in(2);
    plan.reads_state = !plan.large && sim_one_in(3);
    plan.edits = sim_plan_has(SIM_STAGED) && !sim_one_in(3);
    /* A program must attach before it waits for a scratch tensor, but scripts attach after. */
    plan.attaches = sim_one_in(2) && !sim_is_scratch(plan.tensor_count - 1);
    plan.oddity_odds = sim_one_in(2) ? 0 : 10;
    plan.save_odds = sim_one_in(3) ? 6 : 0;
    plan.think = sim_one_in(3) ? 100 * GW_MS : 2 * GW_MS;
}

/* Faults are spread over roughly as many messages as the job will send. */
static void draw_surroundings(void)
{
    uint64_t chunks = 0;
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        chunks += plan.tensors[i].spec.sparse ? 5 : plan.tensors[i].layout.chunks;
    uint64_t messages = plan.settings.job.trainers * (20 + 4 * chunks * plan.epochs * plan.steps);
    plan.rdma = sim_one_in(2);
    plan.latency = sim_one_in(2) ? 200 * SIM_US : 5 * GW_MS;
    plan.stall_odds = sim_one_in(3) ? 0 : sim_between(8, 100);
    plan.disk_delay = sim_one_in(3) ? 60 * GW_MS : GW_MS;
    plan.disk_failure_odds = sim_one_in(4) ? 15 : 0;
    plan.faults = sim_below(7);
    plan.fault_odds = 1 + messages / (plan.faults + 1) / (sim_one_in(3) ? 5 : 1);
    plan.shm = !plan.large && sim_one_in(3);
    plan.trainers_die = !sim_one_in(4);
    plan.anyone_dies = sim_one_in(6);
    plan.launcher_watches = sim_one_in(2);
}

static void draw_copies(void)
{
    plan.settings.job.replicas = sim_one_in(3) ? 2 : 1;
    plan.servers_die = plan.settings.job.replicas > 1 && !sim_one_in(4);
    plan.resizes = sim_one_in(5) ? sim_between(1, 4) : 0;
    if (plan.servers_die)
        plan.settings.job.servers = sim_between(2, 4);
}

static bool has_writes(void)
{
    for (uint32_t epoch = 0; epoch < plan.epochs; epoch++)
        if (plan.epoch[epoch].writes)
            return true;
    return false;
}

/* Writes meet the quota only if one engine has many chunks that a slow checkpoint still holds. */
static void tighten_memory(void)
{
    plan.settings.job.servers = plan.settings.server.engines = plan.settings.job.replicas = 1;
    plan.servers_die = plan.reads_state = plan.edits = false;
    plan.resizes = 0;
    plan.buffer_count = 1;
    plan.quota = 0;
    plan.save_odds = 6;
    plan.disk_delay = 60 * GW_MS;
}

/* The large job has a fixed size, and only faults that it must survive. */
static void enlarge(void)
{
    plan.settings.job.min_trainers = 900;
    plan.buffer_count = 256;
    plan.epochs = plan.steps = 2;
    plan.settings.job.checkpoint_every = 3;
    plan.save_odds = 2000;
    plan.disk_delay = GW_MS;
    plan.disk_failure_odds = 0;
    plan.rdma = true;
    plan.latency = 200 * SIM_US;
    plan.think = 2 * GW_MS;
    plan.stall_odds = 10000;
    plan.faults = 40;
    plan.fault_odds = 30000;
    plan.trainers_die = true;
    plan.anyone_dies = false;
}

/* The simulator fills in settings directly, so it could draw a mix that no user can start. */
static void check_conflicts(void)
{
    gw_error err;
    SIM_REQUIRE(!gw_conflicts_check(gw_features_of_job(&plan.settings), GW_CHECK_ALL_OF_JOB, &err),
                "the plan is refused: %s", err.text);
    for (uint32_t i = 0; i < plan.tensor_count; i++) {
        gw_features features = gw_features_of_spec(&plan.tensors[i].spec);
        SIM_REQUIRE(!gw_conflicts_check(features, GW_CHECK_ALL_OF_TENSOR, &err),
                    "tensor %u is refused: %s", i, err.text);
    }
}

void sim_plan_draw(bool large, bool restores)
{
    plan = (sim_plan){
        .large = large, .restores = restores, .launcher_restarts = large || !sim_one_in(3)};
    draw_settings(&plan.settings);
    plan.rounds = !large && !restores && sim_one_in(6);
    if (!large && !plan.rounds)
        draw_copies();
    (plan.rounds ? sim_rounds_draw : draw_work)();
    draw_surroundings();
    if (!large && !plan.rounds && sim_one_in(4)) {
        plan.settings.job.max_trainers = plan.settings.job.trainers + sim_below(3);
        plan.settings.launcher.restarts =
            1; /* the first ranks are the launcher's while they are dead */
        plan.newcomers = (uint32_t)sim_between(1, 4);
    }
    if (large)
        enlarge();
    else if (has_writes() && sim_one_in(5))
        tighten_memory();
    sim_trace("replicas=%u, %u resizes", (unsigned)plan.settings.job.replicas, plan.resizes);
    sim_succession_draw();
    check_conflicts();
    sim_trace("%u trainers (at least %u), %u servers of %u engines, %u receive buffers, "
              "checkpoint_every=%u",
              (unsigned)plan.settings.job.trainers, (unsigned)plan.settings.job.min_trainers,
              (unsigned)plan.settings.job.servers, (unsigned)plan.settings.server.engines,
              plan.buffer_count, (unsigned)plan.settings.job.checkpoint_every);
}
