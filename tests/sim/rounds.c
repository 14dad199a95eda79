#include "tests/sim/rounds.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/base/random.h"
#include "common/proto/rounds.h"
#include "server/coordinator/control/modules.h"
#include "tests/sim/coordinator.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

enum { MAX_ELEMENTS = 96 };

#define LARGE_INTEGER (INT64_C(1) << 60)

/* One rank in one round. Only its last upload to reach the open round can count. */
typedef struct entry {
    const sim_process *uploader;
    bool finished, whole; /* as the uploader has told the coordinator */
    uint32_t weight, counted_weight;
    bool all_pushed[SIM_VARIANTS + 1];

    const sim_process *told; /* the latest uploader that has heard whether it counts, */
    bool told_it_counts;     /* and what */
    const sim_process *late; /* one that was told it was late, and had no excuse of its own */
} entry;

static struct {
    sim_site_calls calls;
    uint64_t closed;
    entry entries[SIM_MAX_ROUNDS + 1][SIM_MAX_SITES];
    float models[SIM_MAX_ROUNDS + 1][SIM_MAX_TENSORS]
                [MAX_ELEMENTS]; /* of integers, minus LARGE_INTEGER */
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
    tensor->spec.options.quorum = plan.settings.job.quorum;
    tensor->layout = gw_layout_of(&tensor->spec, gw_chunk_elements(&plan.settings));
    sim_trace("tensor '%s': %u chunks of %s, %s", name, (unsigned)tensor->layout.chunks,
              gw_dtype_name(tensor->spec.dtype), kinds[kind]);
}

/* A job may start without some sites, and must then outlast the wait for them. */
void sim_rounds_draw(void)
{
    gw_settings *s = &plan.settings;
    memset(&ledger, 0, sizeof ledger);
    s->job.mode = GW_MODE_ROUNDS;
    s->job.trainers = sim_between(1, SIM_MAX_SITES);
    s->job.quorum = sim_one_in(2) ? sim_between(1, s->job.trainers) : 0;
    s->job.min_trainers = sim_one_in(3) ? sim_between(1, s->job.trainers) : s->job.quorum;
    s->job.round_time = sim_below(sim_one_in(2) ? 50 * GW_MS : 4 * SIM_DEAD_AFTER);
    s->job.rejoin_wait = (plan.launcher_restarts ? 20 : 2) * SIM_DEAD_AFTER;
    plan.tensor_count = sim_between(1, SIM_MAX_TENSORS);
    for (uint32_t i = 0; i < plan.tensor_count; i++)
        draw_tensor(&plan.tensors[i], i);
    plan.buffer_count = sim_between(1, sim_one_in(2) ? 3 : 40);
    plan.quota = sim_one_in(3) ? 1 << 20 : sim_below(800);
    plan.epochs = 1;
    plan.steps = sim_between(1, SIM_MAX_ROUNDS);
    plan.uneven = sim_one_in(3);
    plan.oddity_odds = sim_one_in(2) ? 0 : 15;
    plan.save_odds = sim_one_in(3) ? 4 : 0;
    if (plan.save_odds) /* or no site could name a directory */
        snprintf(s->job.checkpoint_root, sizeof s->job.checkpoint_root, "/");
    plan.think = sim_one_in(3) ? 100 * GW_MS : 2 * GW_MS;
    if (sim_one_in(2)) {
        ledger.calls.at_start = sim_one_in(2);
        ledger.calls.before_pull = sim_one_in(3);
        ledger.calls.after_pull = (uint32_t)sim_below(3);
    }
    sim_trace("rounds: quorum %u, round_time %gs", (unsigned)s->job.quorum,
              gw_seconds(s->job.round_time));
}

sim_site_calls sim_rounds_calls(void)
{
    return ledger.calls;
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

void sim_initial_values(uint32_t tensor, void *values)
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

void sim_upload_all_pushed(sim_upload upload)
{
    ledger.entries[upload.round][upload.rank].all_pushed[upload.weight] = true;
}

void sim_upload_ended(const sim_process *site, sim_upload upload, gw_status status, bool excused)
{
    entry *e = &ledger.entries[upload.round][upload.rank];
    tally.late_sites += status == GW_ERR_LATE;
    if (status == GW_ERR_LATE && !excused)
        e->late = site;
    if (e->uploader == site) {
        e->told = site;
        e->told_it_counts = !status;
    }
    /* A site that was evicted may hear its answer after its replacement has begun. */
    SIM_REQUIRE(status || e->uploader == site || site->harm,
                "%s was told that it counts in round %" PRIu64 ", which never had its upload",
                site->log.who, upload.round);
}

static uint32_t whole_uploads(uint64_t round)
{
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < SIM_MAX_SITES; rank++)
        count += ledger.entries[round][rank].whole;
    return count;
}

bool sim_round_abandoned(uint64_t round)
{
    return whole_uploads(round) < plan.settings.job.quorum;
}

bool sim_site_has_counted(const sim_process *site)
{
    for (uint64_t round = 0; round < ledger.closed; round++) {
        const entry *e = &ledger.entries[round][site->session->rank];
        if (e->uploader == site && e->counted_weight)
            return true;
    }
    return false;
}

static void close_round(gw_bytes list)
{
    entry *entries = ledger.entries[ledger.closed];
    SIM_REQUIRE(ledger.closed < SIM_MAX_ROUNDS, "a round closed that nobody pushed for");
    for (gw_codec codec = gw_reader(list); gw_codec_more(&codec);) {
        gw_counted site;
        gw_code_counted(&codec, &site);
        entry *e = &entries[site.rank];
        e->counted_weight = (uint32_t)site.weight;
        SIM_REQUIRE(e->counted_weight <= SIM_VARIANTS && e->all_pushed[e->counted_weight],
                    "rank %u counts in round %" PRIu64 " without having pushed its whole model",
                    site.rank, ledger.closed);
    }
    for (uint32_t rank = 0; rank < SIM_MAX_SITES; rank++) {
        const entry *e = &entries[rank];
        uint32_t weight = e->whole && !sim_round_abandoned(ledger.closed) ? e->weight : 0;
        SIM_REQUIRE(e->counted_weight == weight,
                    "rank %u counts in round %" PRIu64 " with weight %u, and should with %u", rank,
                    ledger.closed, e->counted_weight, weight);
    }
    for (uint32_t tensor = 0; tensor < plan.tensor_count; tensor++)
        for (uint64_t i = 0; i < plan.tensors[tensor].layout.elements; i++)
            ledger.models[ledger.closed + 1][tensor][i] = next_value(tensor, i);
    tally.abandoned_rounds += sim_round_abandoned(ledger.closed);
    ledger.closed++;
    tally.rounds++;
}

/* The site of this name, if the coordinator listens to it and `round` is open. */
static const sim_process *heard_in(const char *name, uint64_t round)
{
    const gw_coordinator *c = sim_coordinator();
    if (!c || c->job.phase != GW_RUNNING || c->rounds.open != round)
        return NULL;
    GW_LIST_EACH (process, &world.processes, const sim_process, link) {
        if (!process->session || strcmp(process->log.who, name) != 0)
            continue;
        const gw_member *m = &c->members.trainers[process->session->rank];
        return m->presence == GW_LIVE && m->pid == process->identity.pid ? process : NULL;
    }
    return NULL;
}

static void observe_upload(const char *from, const gw_msg *msg)
{
    const sim_process *site = heard_in(from, msg->round.number);
    if (!site)
        return;
    entry *e = &ledger.entries[msg->round.number][site->session->rank];
    e->uploader = site;
    e->weight = (uint32_t)msg->round.weight;
    e->finished = msg->type == GW_MSG_UPLOADED;
    e->whole = e->finished && !msg->round.status;
}

void sim_rounds_observe(const char *from, const gw_msg *msg)
{
    tally.kept_chunks += msg->type == GW_MSG_KEEP;
    if (msg->type == GW_MSG_UPLOAD || msg->type == GW_MSG_UPLOADED)
        observe_upload(from, msg);
    if (msg->type == GW_MSG_ROUND && msg->round.number > ledger.closed)
        close_round(msg->round.list);
}

/* A round may close without a site once it has a quorum, or the upload of the site's forerunner. */
static void judge_entry(uint64_t round, uint32_t rank)
{
    const entry *e = &ledger.entries[round][rank];
    SIM_REQUIRE(!e->told || e->told != e->uploader || e->told_it_counts == e->whole,
                "rank %u was told that it %s in round %" PRIu64 ", which is wrong", rank,
                e->told_it_counts ? "counts" : "does not count", round);
    bool has_quorum = plan.settings.job.quorum && !sim_round_abandoned(round);
    bool stood_in = e->finished && e->uploader != e->late && e->uploader->harm;
    SIM_REQUIRE(!e->late || has_quorum || stood_in,
                "round %" PRIu64 " closed too early, and made rank %u late", round, rank);
}

void sim_rounds_end(void)
{
    const sim_process *coordinator = sim_coordinator_process();
    for (uint64_t round = 0; round < ledger.closed; round++)
        for (uint32_t rank = 0; rank < SIM_MAX_SITES; rank++)
            judge_entry(round, rank);
    SIM_REQUIRE(!whole_uploads(ledger.closed) || coordinator->outcome.status ||
                    (coordinator->harm && !coordinator->outcome.text[0]),
                "the job finished without closing round %" PRIu64 ", which has whole uploads",
                ledger.closed);
}
