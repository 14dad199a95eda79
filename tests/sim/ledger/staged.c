#include "tests/sim/ledger/staged.h"

#include <inttypes.h>

#include "tests/sim/ledger/pushes.h"
#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

static sim_record *find_staged(sim_record_kind kind, uint32_t tensor, uint64_t step, sim_part part)
{
    for (sim_record *r = sim_records + sim_tag_count - 1; r > sim_records; r--)
        if (r->staged && r->kind == kind && r->tensor == tensor && r->step == step &&
            r->part == part)
            return r;
    return NULL;
}

sim_tag sim_make_staged_write(uint32_t tensor, uint64_t step, sim_part part, uint32_t rank)
{
    if (!find_staged(SIM_WRITE, tensor, step, part))
        for (uint32_t i = 0; i < gw_rank_count(&plan.settings); i++)
            sim_record_add((sim_record){
                .kind = SIM_WRITE, .tensor = tensor, .step = step, .part = part, .staged = true});
    sim_record *r = find_staged(SIM_WRITE, tensor, step, part) - rank;
    r->calls++;
    return (sim_tag)(r - sim_records);
}

static sim_record *replacement_in(uint32_t tensor, uint64_t step)
{
    return find_staged(SIM_GRADIENT, tensor, step, SIM_VALUES);
}

/* A NaN goes only into nan_at, so that every element keeps its tag. squares() reports it. */
sim_tag sim_make_replacement(uint32_t tensor, uint64_t step)
{
    uint64_t elements = plan.tensors[tensor].layout.elements;
    if (!replacement_in(tensor, step))
        sim_record_add(
            (sim_record){.kind = SIM_GRADIENT,
                         .tensor = tensor,
                         .weight = 1,
                         .step = step,
                         .nan_at = elements && sim_one_in(4) ? sim_below(elements) : SIM_NO_NAN,
                         .staged = true});
    sim_record *r = replacement_in(tensor, step);
    r->calls++;
    return (sim_tag)(r - sim_records);
}

void sim_staged_call_ended(sim_tag tag, gw_status status)
{
    sim_record *r = &sim_records[tag];
    bool has_nan = r->kind == SIM_GRADIENT && r->nan_at != SIM_NO_NAN;
    if (status == GW_ERR_LATE) {
        r->refused++;
        tally.late_edits++;
        return;
    }
    SIM_REQUIRE(status == (has_nan ? GW_ERR_NONFINITE : GW_OK),
                "a trainer was told wrongly whether its replacement had a NaN");
    r->taken++;
    tally.staged_writes += r->kind == SIM_WRITE;
    tally.replaced_means += r->kind == SIM_GRADIENT;
    if (r->kind == SIM_WRITE)
        sim_write_ended(tag);
}

static bool adds_to_the_sum(const sim_record *gradient)
{
    return gradient->kind == SIM_GRADIENT && gradient->weight > 0 && gradient->nan_at == SIM_NO_NAN;
}

void sim_check_mean(sim_tag gradient, uint64_t step, const float *mean, bool has_mean)
{
    const sim_record *own = &sim_records[gradient];
    const gw_layout *layout = &plan.tensors[own->tensor].layout;
    for (uint64_t chunk = 0; layout->elements && chunk < layout->chunks; chunk++) {
        uint64_t first = gw_chunk_first(layout, chunk);
        sim_tag sum = mean[first] == 0 ? 0
                                       : sim_read_tags(mean + first, first,
                                                       gw_chunk_length(layout, chunk), "a mean");
        bool whole = !adds_to_the_sum(own);
        for (; sum; sum = sim_records[sum].rest) {
            sim_record *summand = &sim_records[sim_records[sum].summand];
            SIM_REQUIRE(sim_records[sum].kind == SIM_PARTIAL_SUM && summand->tensor == own->tensor,
                        "the mean of tensor %u is something else", own->tensor);
            SIM_REQUIRE(has_mean || summand->staged, "tensor %u has a mean after all", own->tensor);
            sim_note_step(summand, step);
            whole |= summand == own || summand->staged;
        }
        SIM_REQUIRE(whole, "the mean of tensor %u lacks its reader's gradient", own->tensor);
    }
    tally.pulled_means++;
}

bool sim_check_replacement(const sim_record *gradient, uint64_t step, bool late)
{
    const sim_record *r = replacement_in(gradient->tensor, step);
    if (!r || r->refused == r->calls)
        return false;
    SIM_REQUIRE(!(r->counted & gradient->counted), "a chunk has a mean and its replacement");
    tally.uncertain_replacements += !r->taken;
    if (!r->taken || !plan.tensors[r->tensor].layout.elements)
        return true;
    SIM_REQUIRE(!gradient->counted, "step %" PRIu64 " of tensor %u has lost its replacement", step,
                r->tensor);
    SIM_REQUIRE(r->nan_at == SIM_NO_NAN ? late || sim_counts_everywhere((sim_tag)(r - sim_records))
                                        : !r->counted,
                "the replacement in step %" PRIu64 " of tensor %u counts in the wrong chunks", step,
                r->tensor);
    return true;
}

void sim_staged_end(void)
{
    for (const sim_record *r = sim_records + 1; r < sim_records + sim_tag_count; r++)
        SIM_REQUIRE(!r->staged || !r->seen || r->refused < r->calls,
                    "a call that was late for step %" PRIu64 " has changed tensor %u", r->step,
                    r->tensor);
}
