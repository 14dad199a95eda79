#include "tests/sim/ledger/writes.h"

#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/plan.h"
#include "tests/sim/world.h"

static sim_writes writes_done[SIM_MAX_TENSORS], plain_writes_done[SIM_MAX_TENSORS];

void sim_writes_begin(void)
{
    memset(writes_done, 0, sizeof writes_done);
    memset(plain_writes_done, 0, sizeof plain_writes_done);
}

sim_tag sim_make_write(uint32_t tensor, sim_part part)
{
    return sim_record_add((sim_record){.kind = SIM_WRITE, .tensor = tensor, .part = part});
}

void sim_write_ended(sim_tag write)
{
    sim_record *r = &sim_records[write];
    sim_tag *done = &writes_done[r->tensor].of[r->part];
    SIM_REQUIRE(!r->torn, "a checkpoint has part of a write to tensor %u", r->tensor);
    r->ended = sim_tag_count;
    *done = GW_MAX(*done, write);
    if (!r->staged)
        plain_writes_done[r->tensor].of[r->part] = write;
}

uint64_t sim_count_for(sim_tag write)
{
    return (uint64_t)write << SIM_COUNT_BITS;
}

sim_writes sim_ledger_restore(uint32_t tensor)
{
    for (sim_part part = 0; part < SIM_PARTS; part++)
        if (part != SIM_STATE || gw_plane_name(&plan.tensors[tensor].spec, GW_PLANE_STATE0))
            sim_write_ended(sim_make_write(tensor, part));
    sim_close_steps(tensor, plan.tensors[tensor].first_step);
    return writes_done[tensor];
}

bool sim_write_was_cut_off(uint32_t tensor)
{
    for (const sim_record *r = sim_records + 1; r < sim_records + sim_tag_count; r++)
        if (r->kind == SIM_WRITE && r->tensor == tensor && !r->ended)
            return true;
    return false;
}

sim_writes sim_writes_done(uint32_t tensor)
{
    return writes_done[tensor];
}

sim_writes sim_plain_writes_done(uint32_t tensor)
{
    return plain_writes_done[tensor];
}

sim_tag sim_write_in(sim_tag tag, sim_part part)
{
    return sim_records[tag].kind == SIM_WRITE ? tag : sim_records[tag].writes.of[part];
}

void sim_check_written(uint32_t tensor, sim_part part, sim_tag tag, sim_writes due)
{
    SIM_REQUIRE(sim_write_in(tag, part) >= due.of[part], "tensor %u has lost a write to its %s",
                tensor, part == SIM_VALUES ? "values" : "state");
}

void sim_check_count(uint32_t tensor, uint64_t updates, sim_writes due)
{
    SIM_REQUIRE(updates >> SIM_COUNT_BITS >= due.of[SIM_COUNT],
                "tensor %u has lost a write to its count of updates", tensor);
}
