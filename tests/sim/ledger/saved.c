#include "tests/sim/ledger/saved.h"

#include <inttypes.h>

#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/plan.h"
#include "tests/sim/world.h"

sim_tag sim_read_saved(uint32_t tensor, const gw_ckpt_chunk *chunk, sim_writes due,
                       sim_writes *found)
{
    const void *state = chunk->planes[GW_PLANE_STATE0];
    sim_check_count(tensor, chunk->updates, due);
    *found = (sim_writes){.of[SIM_COUNT] = (sim_tag)(chunk->updates >> SIM_COUNT_BITS)};
    if (!plan.tensors[tensor].layout.elements)
        return 0;
    sim_tag values =
        sim_read_part(tensor, chunk->index, SIM_VALUES, chunk->planes[GW_PLANE_VALUES]);
    sim_check_written(tensor, SIM_VALUES, values, due);
    found->of[SIM_VALUES] = sim_write_in(values, SIM_VALUES);
    if (!state)
        return values;
    sim_tag its_state = sim_read_part(tensor, chunk->index, SIM_STATE, state);
    sim_check_written(tensor, SIM_STATE, its_state, due);
    found->of[SIM_STATE] = sim_write_in(its_state, SIM_STATE);
    SIM_REQUIRE(sim_same_step(values, its_state),
                "a checkpoint has values and optimizer state from different steps");
    return values;
}

/* Only a write whose trainer has died may be there in part. */
static void check_saved_part(uint32_t tensor, uint64_t step, sim_part part, const sim_writes *found)
{
    sim_tag least = UINT32_MAX, most = 0;
    for (uint64_t chunk = 0; chunk < plan.tensors[tensor].layout.chunks; chunk++) {
        least = GW_MIN(least, found[chunk].of[part]);
        most = GW_MAX(most, found[chunk].of[part]);
    }
    sim_record *newest = &sim_records[most];
    newest->torn |= least != most;
    SIM_REQUIRE(!most || !newest->torn || !newest->ended,
                "a checkpoint has part of a write to tensor %u", tensor);
    bool saved_at_once = plan.tensors[tensor].spec.options.rule == GW_RULE_AVERAGE;
    SIM_REQUIRE(!newest->staged || newest->step < step + saved_at_once,
                "a checkpoint has a write to tensor %u from a later step", tensor);
    for (const sim_record *r = sim_records + least + 1; r < sim_records + sim_tag_count; r++)
        SIM_REQUIRE(r->kind != SIM_WRITE || !r->staged || !r->ended || r->tensor != tensor ||
                        r->part != part || r->step >= step,
                    "a checkpoint lacks a write in step %" PRIu64 " of tensor %u", r->step, tensor);
}

void sim_check_saved_writes(uint32_t tensor, uint64_t step, const sim_writes found[])
{
    for (sim_part part = 0; part < SIM_PARTS; part++)
        if (part == SIM_COUNT || plan.tensors[tensor].layout.elements)
            check_saved_part(tensor, step, part, found);
}

void sim_check_saved_lr(sim_tag version, uint64_t step, double lr)
{
    const sim_record *r = &sim_records[version];
    SIM_REQUIRE(r->kind != SIM_VERSION || r->step + 1 != step || r->lr == lr,
                "a checkpoint has lr=%g for tensor %u, whose last step had %g", lr, r->tensor,
                r->lr);
}
