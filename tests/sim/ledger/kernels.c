#include "tests/sim/ledger/kernels.h"

#include <inttypes.h>
#include <math.h>

#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/ledger/writes.h"
#include "tests/sim/plan.h"
#include "tests/sim/server.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

static uint32_t start_of(const gw_sum *sum)
{
    return sim_first_index(sum->partial ? sum->partial : sum->summands[0].data);
}

static sim_tag read_sum(const gw_sum *sum)
{
    uint32_t first = start_of(sum);
    sim_tag total = sum->partial ? sim_read_tags(sum->partial, first, sum->count, "a sum") : 0;
    for (const gw_summand *summand = sum->summands; summand < sum->summands + sum->summand_count;
         summand++) {
        sim_tag tag = sim_read_tags(summand->data, first, sum->count, "a gradient");
        const sim_record *gradient = &sim_records[tag];
        SIM_REQUIRE(gradient->kind == SIM_GRADIENT && gradient->weight == summand->weight,
                    "a sum has a summand that is no gradient, or has another's weight");
        total = sim_record_add((sim_record){
            .kind = SIM_PARTIAL_SUM, .rank = gradient->rank, .rest = total, .summand = tag});
    }
    return total;
}

static void accumulate(const gw_sum *sum, float *out)
{
    uint32_t first = start_of(sum);
    tally.partial_sums++;
    sim_write_tags(out, read_sum(sum), first, sum->count);
}

/* Whether `updates` is the right count to start from. A first write of momentum counts as one. */
static bool follows_on(uint64_t updates, const sim_record *made)
{
    uint64_t expected =
        made->rest ? sim_records[made->rest].updates : made->writes.of[SIM_STATE] != 0;
    return updates == expected || (updates && updates == sim_count_for(made->writes.of[SIM_COUNT]));
}

/* Fills in what the update starts from: the version, or 0 for initial values, and the writes. */
static void read_inputs(const gw_update *update, uint64_t chunk, sim_record *made)
{
    uint32_t tensor = made->tensor;
    const void *in_state = update->in[GW_PLANE_STATE0];
    if (!update->updates && !plan.tensors[tensor].initialized)
        return;
    sim_tag values = sim_read_chunk(tensor, chunk, SIM_VALUES, update->in[GW_PLANE_VALUES]);
    sim_tag state = in_state ? sim_read_chunk(tensor, chunk, SIM_STATE, in_state) : 0;
    SIM_REQUIRE(!in_state || sim_same_step(values, state),
                "an update starts from old optimizer state");
    made->rest = sim_records[values].kind == SIM_VERSION ? values : 0;
    if (sim_records[values].kind == SIM_WRITE)
        made->rest = sim_version_before(tensor, chunk, made->step);
    made->writes = (sim_writes){{sim_write_in(values, SIM_VALUES), sim_write_in(state, SIM_STATE),
                                 (sim_tag)(update->updates >> SIM_COUNT_BITS)}};
    for (sim_part part = 0; part < SIM_PARTS; part++)
        made->lost_a_write |= made->writes.of[part] < sim_writes_done(tensor).of[part];
    SIM_REQUIRE(follows_on(update->updates, made), "tensor %u has miscounted its updates", tensor);
}

/* A follower makes a version before its owner does, and both must make the same. */
static uint32_t update_chunk(const gw_sum *sum, const gw_update *update)
{
    uint32_t first = start_of(sum);
    sim_tag total = read_sum(sum);
    bool follower = sim_update_is_a_followers(update);
    sim_record made = {.kind = SIM_VERSION,
                       .tensor = sim_records[sim_records[total].summand].tensor,
                       .summand = sim_records[total].summand,
                       .weight = update->weight,
                       .step = update->step,
                       .lr = update->options->hyper.lr,
                       .updates = update->updates + 1,
                       .twin = total,
                       .tentative = true};
    uint64_t chunk = first / plan.tensors[made.tensor].layout.chunk_elements;
    read_inputs(update, chunk, &made);
    if (!sim_records[total].twin)
        sim_records[total].twin = sim_record_add(made);
    sim_tag version = sim_records[total].twin;
    sim_record *r = &sim_records[version];
    SIM_REQUIRE(r->rest == made.rest && r->step == made.step && r->lr == made.lr &&
                    (!r->tentative || r->weight == made.weight),
                "two copies of tensor %u differ after step %" PRIu64, made.tensor, made.step);
    made.lost_a_write |= r->lost_a_write && !follower;
    if (r->tentative) /* after a write, the owner proposes the same sum again */
        *r = made;
    if (follower)
        tally.followed_updates++;
    else
        sim_confirm_version(version, chunk);
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++)
        if (update->out[plane])
            sim_write_tags(update->out[plane], version, first, sum->count);
    tally.copies_on_write += update->in[GW_PLANE_VALUES] != update->out[GW_PLANE_VALUES];
    return 0;
}

/* With no planes to start from, the engine only wants the mean, for a trainer that pulls it. */
static uint32_t update(const gw_sum *sum, const gw_update *update)
{
    if (update->in[GW_PLANE_VALUES])
        return update_chunk(sum, update);
    memcpy(update->out[GW_PLANE_VALUES], sum->partial, sum->count * sizeof(float));
    return 0;
}

static double squares(const float *data, size_t count)
{
    sim_tag sum = sim_read_tags(data, sim_first_index(data), count, "a sum");
    const sim_record *summand = &sim_records[sim_records[sum].summand];
    bool has_nan = summand->staged && summand->nan_at - sim_first_index(data) < count;
    return has_nan ? INFINITY : (double)sum;
}

/* A replacement becomes a sum of one summand. */
static void widen(gw_dtype dtype, const void *from, float *to, size_t count)
{
    accumulate(&(gw_sum){count, dtype, NULL, &(gw_summand){from, 1}, 1}, to);
    sim_records[sim_read_tags(from, sim_first_index(from), count, "a replacement")].seen = true;
}

const gw_kernels sim_kernels = {.name = "ledger",
                                .accumulate = accumulate,
                                .update = update,
                                .squares = squares,
                                .widen = widen};
