#include "tests/sim/rounds.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/random.h"
#include "common/rounds.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"

enum { MAX_ELEMENTS = 96 };

#define LARGE_INTEGER (INT64_C(1) << 60)

typedef struct entry {
    uint32_t begun, accepted; /* numbers of uploads */
    uint32_t accepted_weight, counted_weight;
    bool all_pushed[SIM_VARIANTS + 1], failed, late;
} entry;

static struct {
    uint64_t closed;
    entry entries[SIM_MAX_ROUNDS + 1][SIM_MAX_SITES];
    float models[SIM_MAX_ROUNDS + 1][SIM_MAX_TENSORS][MAX_ELEMENTS]; /* integers: less the large */
} ledger;

/* ---- The plan ---- */

static void draw_tensor(sim_tensor *tensor, uint32_t index)
{
    static const char *const kinds[] = {"rule=average", "rule=average", "rule=sgd lr=0.5",
                                        "rule=average compress=int8", "lr=0.5 compress=int8"};
    uint64_t kind = sim_below(GW_LENGTH(kinds));
    char *name = sim_alloc(16);
    gw_error err;
    snprintf(name, 16, "%u.%u", index, (unsigned)sim_below(1000));
    tensor->spec = (gw_spec){.name = name,
                             .dtype = kind == 0 && sim_one_in(2) ? GW_I64 : GW_F32,
                             .ndim = 1,
                             .shape = {4 * sim_below(MAX_ELEMENTS / 4)}};
    SIM_REQUIRE(!gw_options_parse(kinds[kind], &tensor->spec.options, &err), "%s", err.text);
    tensor->spec.options.mode = GW_MODE_ROUNDS;
    tensor->spec.options.quorum = plan.settings.quorum;
    tensor->layout = gw_layout_of(&tensor->spec, gw_chunk_elements(&plan.settings));
    sim_trace("tensor '%s': %u chunks of %s, %s", name, (unsigned)tensor->layout.chunks,
              gw_dtype_name(tensor->spec.dtype), kinds[kind]);
}

/* A job may start without some sites, and must then outlast the wait for them. */
void sim_rounds_draw(void)
{
    gw_settings *s = &plan.settings;
    memset(&ledger, 0, sizeof ledger);
    s->mode = GW_MODE_ROUNDS;
    s->trainers = sim_between(1, SIM_MAX_SITES);
    s->quorum = sim_one_in(2) ? sim_between(1, s->trainers) : 0;
    s->min_trainers = sim_one_in(3) ? sim_between(1, s->trainers) : s->quorum;
    s->round_time = sim_below(sim_one_in(2) ? 50 * GW_MS : 4 * SIM_DEAD_AFTER);
    s->rejoin_wait = (plan.launcher_restarts ? 20 : 2) * SIM_DEAD_AFTER;
    plan.tensor_count = sim_between(1, SIM_MAX_TENSORS);
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        draw_tensor(&plan.tensors[i], i);
    plan.slots = sim_between(1, sim_one_in(2) ? 3 : 40);
    plan.quota = sim_one_in(3) ? 1 << 20 : sim_below(800);
    plan.epochs = 1;
    plan.steps = sim_between(1, SIM_MAX_ROUNDS);
    plan.uneven = sim_one_in(3);
    plan.oddity_odds = sim_one_in(2) ? 0 : 15;
    plan.save_odds = sim_one_in(3) ? 4 : 0;
    plan.think = sim_one_in(3) ? 100 * GW_MS : 2 * GW_MS;
    sim_trace("rounds: quorum %u, round_time %gs", (unsigned)s->quorum, gw_seconds(s->round_time));
}

/* ---- Values ---- */

/* A whole number that fits 8 bits: the value or, under compress, the change. */
static float number_at(sim_upload upload, uint32_t tensor, uint64_t index)
{
    uint64_t chunk = index / plan.tensors[tensor].layout.chunk_elements;
    uint64_t variant = chunk % 2 ? upload.weight : 0;
    uint64_t key = upload.round << 40 | variant << 32 | upload.rank << 24 | tensor << 16 | index;
    return (float)(gw_mix(key) % 255) - 127;
}

void sim_first_values(uint32_t tensor, void *values)
{
    const sim_tensor *t = &plan.tensors[tensor];
    for (uint64_t i = 0; i < t->layout.elements; i++) {
        if (t->spec.dtype == GW_I64)
            ((int64_t *)values)[i] = LARGE_INTEGER;
        else
            ((float *)values)[i] = 0;
    }
}

void sim_train(sim_upload upload, uint32_t tensor, void *values)
{
    const sim_tensor *t = &plan.tensors[tensor];
    float *floats = values;
    for (uint64_t i = 0; i < t->layout.elements; i++) {
        if (t->spec.dtype == GW_I64)
            ((int64_t *)values)[i] = LARGE_INTEGER + (int64_t)number_at(upload, tensor, i);
        else
            floats[i] = number_at(upload, tensor, i) + (t->spec.options.compress ? floats[i] : 0);
    }
}

static float next_value(uint32_t tensor, uint64_t index)
{
    const gw_spec *spec = &plan.tensors[tensor].spec;
    bool averages = spec->options.rule == GW_RULE_AVERAGE;
    float before = ledger.models[ledger.closed][tensor][index], sum = 0, weights = 0;
    for (uint32_t rank = 0; rank < SIM_MAX_SITES; rank++) {
        sim_upload upload = {ledger.closed, rank,
                             ledger.entries[ledger.closed][rank].counted_weight};
        float number = number_at(upload, tensor, index);
        sum +=
            (float)upload.weight * (averages || spec->options.compress ? number : before - number);
        weights += (float)upload.weight;
    }
    if (weights == 0)
        return before;
    if (spec->options.compress)
        return before + (averages ? 1 : 0.5F) * sum / weights;
    if (spec->dtype == GW_I64)
        return rintf(sum / weights);
    return averages ? sum / weights : before - 0.5F * (sum / weights);
}

/* Only 8-bit deltas are inexact: by half a level in each round, and as much for its residual. */
static bool matches(uint32_t tensor, uint64_t chunk, const void *values, uint64_t closed)
{
    const sim_tensor *t = &plan.tensors[tensor];
    const float *model = ledger.models[closed][tensor] + gw_chunk_first(&t->layout, chunk);
    float tolerance = t->spec.options.compress ? 1.1F * (float)closed : 0;
    for (uint32_t i = 0; i < gw_chunk_length(&t->layout, chunk); i++) {
        float value = t->spec.dtype == GW_I64
                          ? (float)(((const int64_t *)values)[i] - LARGE_INTEGER)
                          : ((const float *)values)[i];
        if (!(fabsf(value - model[i]) <= tolerance))
            return false;
    }
    return true;
}

uint32_t sim_rounds_of(uint32_t tensor, uint64_t chunk, const void *values)
{
    uint32_t rounds = 0;
    for (uint64_t closed = 0; closed <= ledger.closed; closed++)
        rounds |= (uint32_t)matches(tensor, chunk, values, closed) << closed;
    SIM_REQUIRE(rounds, "chunk %" PRIu64 " of tensor %u is no round's mean of those who counted",
                chunk, tensor);
    return rounds;
}

/* ---- Who counts ---- */

uint32_t sim_upload_begun(sim_upload upload)
{
    return ++ledger.entries[upload.round][upload.rank].begun;
}

void sim_upload_all_pushed(sim_upload upload)
{
    ledger.entries[upload.round][upload.rank].all_pushed[upload.weight] = true;
}

void sim_upload_ended(sim_upload upload, uint32_t number, gw_status status)
{
    entry *e = &ledger.entries[upload.round][upload.rank];
    e->failed |= status != GW_OK;
    e->late |= status == GW_ERR_LATE;
    if (!status) {
        e->accepted = number;
        e->accepted_weight = upload.weight;
    }
}

static void close_round(gw_bytes list)
{
    SIM_REQUIRE(ledger.closed < SIM_MAX_ROUNDS, "a round closed that nobody pushed for");
    for (gw_codec codec = gw_reader(list); gw_codec_more(&codec);) {
        gw_counted site;
        gw_code_counted(&codec, &site);
        entry *e = &ledger.entries[ledger.closed][site.rank];
        e->counted_weight = (uint32_t)site.weight;
        SIM_REQUIRE(e->counted_weight <= SIM_VARIANTS && e->all_pushed[e->counted_weight],
                    "rank %u counts in round %" PRIu64 " without having pushed its whole model",
                    site.rank, ledger.closed);
    }
    for (uint32_t tensor = 0; tensor < plan.tensor_count; tensor++)
        for (uint64_t i = 0; i < plan.tensors[tensor].layout.elements; i++)
            ledger.models[ledger.closed + 1][tensor][i] = next_value(tensor, i);
    ledger.closed++;
    tally.rounds++;
}

void sim_rounds_observe(const gw_msg *msg)
{
    tally.kept_chunks += msg->type == GW_MSG_KEEP;
    if (msg->type == GW_MSG_ROUND && msg->round.number > ledger.closed)
        close_round(msg->round.list);
}

static bool anyone_harmed(void)
{
    GW_LIST_EACH (process, &world.processes, const sim_process, link)
        if (process->harm)
            return true;
    return false;
}

static void judge_round(uint64_t round)
{
    uint32_t counted = 0, late = 0, failed = 0;
    for (uint32_t rank = 0; rank < SIM_MAX_SITES; rank++) {
        counted += ledger.entries[round][rank].counted_weight > 0;
    }
    SIM_REQUIRE(!counted || counted >= plan.settings.quorum, "a round closed below its quorum");
    if (!counted && plan.settings.quorum)
        return;
    for (uint32_t rank = 0; rank < SIM_MAX_SITES; rank++) {
        const entry *e = &ledger.entries[round][rank];
        SIM_REQUIRE(
            !e->accepted || e->accepted < e->begun || e->counted_weight == e->accepted_weight,
            "rank %u was told that it counts in round %" PRIu64 ", and does not", rank, round);
        SIM_REQUIRE(!e->failed || e->begun > 1 || !e->counted_weight,
                    "rank %u was told that it does not count in round %" PRIu64 ", and does", rank,
                    round);
        late += e->late;
        failed += e->failed && !e->late;
    }
    tally.late_sites += late;
    uint64_t quorum = plan.settings.quorum;
    SIM_REQUIRE(!late || anyone_harmed() || (quorum && counted + failed >= quorum),
                "round %" PRIu64 " closed before its quorum, and made a site late", round);
}

void sim_rounds_end(void)
{
    for (uint64_t round = 0; round < ledger.closed; round++)
        judge_round(round);
    for (uint32_t rank = 0; rank < SIM_MAX_SITES && !anyone_harmed(); rank++)
        SIM_REQUIRE(!ledger.entries[ledger.closed][rank].accepted,
                    "the job ended without closing the round that rank %u had pushed for", rank);
}
