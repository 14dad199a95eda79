#include "tests/sim/ledger/versions.h"

#include <inttypes.h>

#include "tests/sim/ledger/tags.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

typedef struct history {
    sim_tag latest;  /* 0 before the first update */
    uint64_t closed; /* no step below this may change the chunk any more */
} history;

static history histories[SIM_MAX_TENSORS][SIM_MAX_CHUNKS];
static sim_tag initial_values[SIM_MAX_TENSORS]; /* the offer that was seen first */

void sim_versions_begin(void)
{
    memset(histories, 0, sizeof histories);
    memset(initial_values, 0, sizeof initial_values);
}

/* ---- Adding to a history ---- */

void sim_close_steps(uint32_t tensor, uint64_t step)
{
    for (history *h = histories[tensor]; h < histories[tensor] + SIM_MAX_CHUNKS; h++)
        h->closed = GW_MAX(h->closed, step);
}

/* An asynchronous push may be another step in each chunk. */
void sim_note_step(sim_record *gradient, uint64_t step)
{
    if (sim_is_async(gradient->tensor))
        return;
    SIM_REQUIRE(gradient->step == GW_NO_STEP || gradient->step == step,
                "a gradient of rank %u is in steps %" PRIu64 " and %" PRIu64, gradient->rank,
                gradient->step, step);
    gradient->step = step;
}

static bool has_nan_in(const sim_record *gradient, uint64_t chunk)
{
    return gradient->nan_at != SIM_NO_NAN &&
           (!gradient->staged ||
            gradient->nan_at / plan.tensors[gradient->tensor].layout.chunk_elements == chunk);
}

/* Checks each gradient in the version's sum, and returns their total weight. */
static float count_terms(const sim_record *version, uint64_t chunk)
{
    uint32_t tensor = version->tensor;
    uint64_t step = version->step;
    float weight = 0;
    for (const sim_record *sum = &sim_records[version->twin]; sum != sim_records;
         sum = &sim_records[sum->rest]) {
        sim_record *gradient = &sim_records[sum->summand];
        SIM_REQUIRE(gradient->tensor == tensor, "a gradient went to the wrong tensor");
        SIM_REQUIRE(!(gradient->counted >> chunk & 1),
                    "a gradient of rank %u counts twice in chunk %" PRIu64 " of tensor %u",
                    gradient->rank, chunk, tensor);
        SIM_REQUIRE(!plan.tensors[tensor].spec.options.deterministic || !sum->rest ||
                        sim_records[sum->rest].rank <= sum->rank,
                    "step %" PRIu64 " of tensor %u is not summed in rank order", step, tensor);
        SIM_REQUIRE(gradient->weight > 0 && !has_nan_in(gradient, chunk),
                    "a gradient of rank %u with a NaN or no weight was applied", gradient->rank);
        SIM_REQUIRE(!gradient->lr || gradient->lr == version->lr,
                    "step %" PRIu64 " of tensor %u has lr=%g, and rank %u asked for %g", step,
                    tensor, version->lr, gradient->rank, gradient->lr);
        sim_note_step(gradient, step);
        gradient->counted |= UINT64_C(1) << chunk;
        weight += gradient->weight;
    }
    return weight;
}

void sim_confirm_version(sim_tag version, uint64_t chunk)
{
    sim_record *r = &sim_records[version];
    if (!r->tentative)
        return;
    r->tentative = false;
    sim_confirm_version(r->rest, chunk);
    history *h = &histories[r->tensor][chunk];
    SIM_REQUIRE(r->step >= h->closed,
                "chunk %" PRIu64 " of tensor %u changes in step %" PRIu64 ", which had closed",
                chunk, r->tensor, r->step);
    SIM_REQUIRE(r->rest == h->latest, "step %" PRIu64 " of tensor %u starts from old values",
                r->step, r->tensor);
    SIM_REQUIRE(!r->lost_a_write, "step %" PRIu64 " of tensor %u ignores a write", r->step,
                r->tensor);
    if (r->rest)
        sim_check_version(r->tensor, chunk, r->rest, r->step, true);
    r->weight -= count_terms(r, chunk);
    SIM_REQUIRE(!sim_is_async(r->tensor) || (!sim_records[r->twin].rest && r->weight == 0),
                "an asynchronous step of tensor %u is more than one push", r->tensor);
    h->closed = r->step + 1;
    h->latest = version;
    tally.updates++;
    tally.tuned_updates += r->lr > 1;
}

/* ---- Reading ---- */

void sim_offer_initial_values(uint32_t tensor, void *values)
{
    sim_write_tags(values,
                   sim_record_add((sim_record){.kind = SIM_INITIAL_VALUES, .tensor = tensor}), 0,
                   plan.tensors[tensor].layout.elements);
}

sim_tag sim_read_chunk(uint32_t tensor, uint64_t chunk, sim_part part, const void *data)
{
    const gw_layout *layout = &plan.tensors[tensor].layout;
    if (part == SIM_STATE && !*(const uint32_t *)data)
        return 0;
    sim_tag tag = sim_read_tags(data, gw_chunk_first(layout, chunk), gw_chunk_length(layout, chunk),
                                "a chunk");
    const sim_record *r = &sim_records[tag];
    bool fits = r->kind == SIM_VERSION || (r->kind == SIM_WRITE && r->part == part) ||
                (r->kind == SIM_INITIAL_VALUES && part == SIM_VALUES);
    SIM_REQUIRE(r->tensor == tensor && fits,
                "chunk %" PRIu64 " of tensor %u holds something else than its %s", chunk, tensor,
                part == SIM_VALUES ? "values" : "state");
    sim_records[tag].seen = true;
    if (r->kind == SIM_INITIAL_VALUES && !initial_values[tensor])
        initial_values[tensor] = tag;
    SIM_REQUIRE(r->kind != SIM_INITIAL_VALUES || initial_values[tensor] == tag,
                "tensor %u mixes the initial values of two roots", tensor);
    return tag;
}

sim_tag sim_read_part(uint32_t tensor, uint64_t chunk, sim_part part, const void *data)
{
    sim_tag tag = sim_read_chunk(tensor, chunk, part, data);
    sim_confirm_version(tag, chunk);
    return tag;
}

bool sim_same_step(sim_tag values, sim_tag state)
{
    return sim_records[values].kind == SIM_WRITE || sim_records[state].kind == SIM_WRITE ||
           state == (sim_records[values].kind == SIM_VERSION ? values : 0);
}

sim_tag sim_version_before(uint32_t tensor, uint64_t chunk, uint64_t step)
{
    sim_tag version = histories[tensor][chunk].latest;
    while (version && sim_records[version].step >= step)
        version = sim_records[version].rest;
    return version;
}

bool sim_lacks_values(uint32_t tensor, uint64_t step)
{
    for (uint64_t chunk = 0; chunk < plan.tensors[tensor].layout.chunks; chunk++)
        if (!sim_version_before(tensor, chunk, step))
            return true;
    return false;
}

/* A write stands for the version that it replaced: the last from before it ended. */
static sim_tag version_behind(sim_tag tag, uint64_t chunk)
{
    const sim_record *r = &sim_records[tag];
    if (r->kind != SIM_WRITE)
        return tag;
    sim_tag version = histories[r->tensor][chunk].latest;
    while (r->staged ? version && sim_records[version].step >= r->step
                     : r->ended && version >= r->ended)
        version = sim_records[version].rest;
    return version;
}

bool sim_version_has(sim_tag version, uint64_t chunk, sim_tag gradient)
{
    const sim_record *r = &sim_records[gradient];
    if (r->kind == SIM_NULL_GRADIENT || r->weight == 0 || r->nan_at != SIM_NO_NAN)
        return true;
    version = version_behind(version, chunk);
    while (version && sim_records[version].summand != gradient)
        version = sim_records[version].rest;
    return version;
}

void sim_check_older(sim_tag version, uint64_t step)
{
    SIM_REQUIRE(sim_records[version].kind != SIM_VERSION || sim_records[version].step < step,
                "a chunk includes step %" PRIu64 ", at step %" PRIu64, sim_records[version].step,
                step);
}

void sim_check_version(uint32_t tensor, uint64_t chunk, sim_tag version, uint64_t step,
                       bool exactly)
{
    history *h = &histories[tensor][chunk];
    const sim_record *r = &sim_records[version];
    h->closed = GW_MAX(h->closed, step);
    version = version_behind(version, chunk);
    for (sim_tag later = h->latest; later && later != version; later = sim_records[later].rest)
        SIM_REQUIRE(sim_records[later].step >= step,
                    "chunk %" PRIu64 " of tensor %u lacks step %" PRIu64 ", at step %" PRIu64,
                    chunk, tensor, sim_records[later].step, step);
    SIM_REQUIRE(!exactly || r->kind != SIM_VERSION || r->step < step,
                "chunk %" PRIu64 " of tensor %u includes step %" PRIu64 ", at step %" PRIu64, chunk,
                tensor, r->step, step);
}
