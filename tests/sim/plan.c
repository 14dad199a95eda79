#include "tests/sim/plan.h"

#include <stdio.h>

#include "tests/sim/rounds.h"
#include "tests/sim/succession.h"
#include "tests/sim/world.h"

enum { CHUNK_ELEMENTS = 16 };

sim_plan plan;

void sim_member_settings(gw_settings *settings)
{
    static gw_settings common;
    if (!*common.coordinator) {
        gw_settings_init(&common);
        snprintf(common.coordinator, sizeof common.coordinator, "sim:%d", SIM_COORDINATOR_PORT);
        common.dead_after = SIM_DEAD_AFTER;
        common.join_timeout = 6 * SIM_DEAD_AFTER;
    }
    *settings = common;
}

static void draw_settings(gw_settings *s)
{
    sim_member_settings(s);
    s->servers = plan.large ? 64 : sim_between(1, 3);
    s->trainers = plan.large ? 1000 : sim_one_in(200) ? 20 : sim_between(1, 5);
    s->engines = plan.large ? 1 : sim_between(1, 2);
    s->chunk_size = CHUNK_ELEMENTS * sizeof(float);
    s->lane_timeout = 10 * SIM_DEAD_AFTER;
    s->step_timeout = 40 * SIM_DEAD_AFTER;
    s->min_trainers = sim_one_in(3) ? 0 : sim_between(1, s->trainers);
    s->rejoin_wait = sim_one_in(2) ? 0 : (plan.launcher_restarts ? 20 : 1) * SIM_DEAD_AFTER;
    if (plan.large || sim_one_in(2)) {
        snprintf(s->checkpoint_dir, sizeof s->checkpoint_dir, "periodic");
        s->checkpoint_every = sim_below(4);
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

static void draw_tensor(sim_tensor *tensor, uint32_t index, uint64_t quorum, bool deterministic)
{
    static const char *const rules[] = {"rule=sgd lr=1", "rule=sgd lr=1 momentum=0.5",
                                        "rule=average"};
    char *name = sim_alloc(16);
    gw_error err;
    snprintf(name, 16, "%u.%u", index, (unsigned)sim_below(1000));
    tensor->spec = (gw_spec){.name = name, .dtype = GW_F32, .ndim = 1, .shape = {draw_elements()}};
    gw_options *options = &tensor->spec.options;
    tensor->spec.sparse = plan.tables && sim_one_in(2);
    if (tensor->spec.sparse)
        tensor->spec.shape[0] = sim_one_in(8) ? CHUNK_ELEMENTS + 1 : sim_between(1, 6);
    SIM_REQUIRE(!gw_options_parse(rules[tensor->spec.sparse ? 0 : sim_below(GW_LENGTH(rules))],
                                  options, &err),
                "%s", err.text);
    options->quorum = quorum;
    options->deterministic = deterministic;
    if (plan.grouped && !sim_one_in(5))
        snprintf(options->group, sizeof options->group, "g");
    if (plan.async && !sim_one_in(6)) {
        options->mode = GW_MODE_ASYNC;
        options->staleness = sim_below(4);
    }
    tensor->layout = gw_layout_of(&tensor->spec, CHUNK_ELEMENTS);
    tensor->initialized = options->rule != GW_RULE_AVERAGE || sim_one_in(2);
    sim_trace("tensor '%s': mode %u, staleness %d", name, options->mode,
              (int)options->staleness - 1);
    sim_trace("tensor '%s': %u chunks, rule %u, quorum %u, deterministic %d, initialized %d", name,
              (unsigned)tensor->layout.chunks, options->rule, (unsigned)quorum, deterministic,
              tensor->initialized);
}

static void draw_work(void)
{
    uint64_t quorum = !plan.large && sim_one_in(5) ? sim_between(1, plan.settings.trainers) : 0;
    bool deterministic = !plan.large && !quorum && sim_one_in(4);
    plan.grouped = !plan.large && !quorum && sim_one_in(5);
    plan.staged = !plan.large && !quorum && !plan.grouped && sim_one_in(5);
    plan.async =
        !plan.large && !quorum && !deterministic && !plan.grouped && !plan.staged && sim_one_in(2);
    plan.tables = !plan.large && !plan.grouped && !plan.staged && sim_one_in(4);
    plan.tensor_count = plan.large ? 2 : sim_between(1, SIM_MAX_TENSORS);
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        draw_tensor(&plan.tensors[i], i, quorum, deterministic);
    plan.slots = sim_between(1, sim_one_in(2) ? 3 : 24);
    plan.quota = sim_one_in(2) ? sim_below(200) : 1 << 20;
    plan.epochs = sim_between(1, 3);
    plan.steps = sim_between(1, 6 / plan.epochs);
    plan.uneven = sim_one_in(2);
    plan.attaches = sim_one_in(2);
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
    uint64_t messages = plan.settings.trainers * (20 + 4 * chunks * plan.epochs * plan.steps);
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
    plan.settings.replicas = sim_one_in(3) ? 2 : 1;
    plan.servers_die = plan.settings.replicas > 1 && !sim_one_in(4);
    plan.resizes = sim_one_in(5) ? sim_between(1, 4) : 0;
    if (plan.servers_die)
        plan.settings.servers = sim_between(2, 4);
}

/* The large job has a fixed size, and only faults that it must survive. */
static void enlarge(void)
{
    plan.settings.min_trainers = 900;
    plan.slots = 256;
    plan.epochs = plan.steps = 2;
    plan.settings.checkpoint_every = 3;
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

void sim_plan_draw(bool large)
{
    plan = (sim_plan){.large = large, .launcher_restarts = large || !sim_one_in(3)};
    draw_settings(&plan.settings);
    plan.rounds = !large && sim_one_in(6);
    if (!large && !plan.rounds)
        draw_copies();
    (plan.rounds ? sim_rounds_draw : draw_work)();
    draw_surroundings();
    if (!large && !plan.rounds && sim_one_in(4)) {
        plan.settings.max_trainers = plan.settings.trainers + sim_below(3);
        plan.settings.restarts = 1; /* the first ranks are the launcher's while they are dead */
        plan.joiners = (uint32_t)sim_between(1, 4);
    }
    if (large)
        enlarge();
    sim_trace("replicas=%u, %u resizes", (unsigned)plan.settings.replicas, plan.resizes);
    sim_succession_draw();
    sim_trace("%u trainers (at least %u), %u servers of %u engines, %u slots, checkpoint_every=%u",
              (unsigned)plan.settings.trainers, (unsigned)plan.settings.min_trainers,
              (unsigned)plan.settings.servers, (unsigned)plan.settings.engines, plan.slots,
              (unsigned)plan.settings.checkpoint_every);
}
