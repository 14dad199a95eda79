#include "tests/sim/ledger/pushes.h"

#include <inttypes.h>
#include <math.h>

#include "tests/sim/ledger/staged.h"
#include "tests/sim/ledger/tags.h"
#include "tests/sim/ledger/versions.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

enum { MAX_NORMS = 1024 };

typedef struct known_norm {
    uint64_t steps;
    double norm;
} known_norm;

static known_norm norms[MAX_NORMS];
static size_t norm_count;
static bool unscanned[SIM_MAX_TENSORS];

void sim_pushes_begin(void)
{
    norm_count = 0;
    memset(unscanned, 0, sizeof unscanned);
}

sim_tag sim_make_gradient(uint32_t tensor, uint32_t rank, float weight, uint64_t nan_at,
                          void *gradient)
{
    sim_tag tag = sim_record_add((sim_record){.kind = gradient ? SIM_GRADIENT : SIM_NULL_GRADIENT,
                                              .tensor = tensor,
                                              .rank = rank,
                                              .weight = weight,
                                              .step = GW_NO_STEP,
                                              .nan_at = nan_at});
    if (gradient)
        sim_write_tags(gradient, tag, 0, plan.tensors[tensor].layout.elements);
    if (gradient && nan_at != SIM_NO_NAN)
        memcpy((float *)gradient + nan_at, &(float){NAN}, sizeof(float));
    return tag;
}

void sim_expect_lr(sim_tag gradient, double lr)
{
    sim_records[gradient].lr = lr;
}

void sim_note_unscanned(uint32_t tensor)
{
    unscanned[tensor] = true;
    tally.device_pushes++;
}

/* Engines discard the staged step of a replacement trainer if it holds up the others. */
static bool may_be_late(uint32_t tensor, bool initial)
{
    return plan.tensors[tensor].spec.options.quorum ||
           (!initial && (sim_two_phases(tensor) || unscanned[tensor]));
}

void sim_check_push(sim_tag gradient, gw_status status, uint64_t step, uint64_t missed,
                    bool initial)
{
    sim_record *r = &sim_records[gradient];
    const sim_tensor *tensor = &plan.tensors[r->tensor];
    bool has_nan = r->nan_at != SIM_NO_NAN, late = missed;
    uint64_t counted = (uint64_t)__builtin_popcountll(r->counted);
    SIM_REQUIRE(!late || may_be_late(r->tensor, initial),
                "the push of rank %u missed step %" PRIu64 " of tensor %u, which has no quorum",
                r->rank, step, r->tensor);
    SIM_REQUIRE(status == GW_ERR_NO_VALUES || status == (has_nan ? GW_ERR_NONFINITE
                                                         : late  ? GW_ERR_LATE
                                                                 : GW_OK),
                "rank %u was told wrongly whether its gradient had a NaN or was late", r->rank);
    tally.late_replacements += late && !tensor->spec.options.quorum;
    sim_note_step(r, step);
    if (!sim_is_async(r->tensor))
        sim_close_steps(r->tensor, step + 1);
    r->fate = !late ? SIM_COUNTED : missed == tensor->layout.chunks ? SIM_ABORTED : SIM_UNKNOWN;
    if ((tensor->stepping == SIM_STAGED && sim_check_replacement(r, step, late)) ||
        r->kind == SIM_NULL_GRADIENT || r->weight == 0 || !tensor->layout.elements)
        return;
    missed = has_nan ? tensor->layout.chunks : missed;
    SIM_REQUIRE(counted + missed == tensor->layout.chunks,
                "the push of rank %u to step %" PRIu64 " of tensor %u counts in %" PRIu64
                " chunks, not %" PRIu64,
                r->rank, step, r->tensor, counted, tensor->layout.chunks - missed);
}

bool sim_counts_everywhere(sim_tag gradient)
{
    const sim_record *r = &sim_records[gradient];
    return (uint64_t)__builtin_popcountll(r->counted) == plan.tensors[r->tensor].layout.chunks;
}

gw_status sim_staged_status(sim_tag gradient)
{
    return sim_records[gradient].nan_at == SIM_NO_NAN ? GW_OK : GW_ERR_NONFINITE;
}

void sim_check_staged(sim_tag gradient, gw_status status)
{
    SIM_REQUIRE(status == sim_staged_status(gradient),
                "rank %u was told wrongly whether its staged gradient had a NaN",
                sim_records[gradient].rank);
}

void sim_check_discarded(sim_tag gradient)
{
    SIM_REQUIRE(!sim_records[gradient].counted, "a discarded gradient of rank %u counts",
                sim_records[gradient].rank);
    sim_records[gradient].fate = SIM_ABORTED;
    tally.discards++;
}

bool sim_check_norm(uint64_t steps, double norm)
{
    for (const known_norm *known = norms; known < norms + norm_count; known++) {
        if (known->steps != steps)
            continue;
        SIM_REQUIRE(known->norm == norm || (isnan(known->norm) && isnan(norm)),
                    "one step has the norms %g and %g", known->norm, norm);
        tally.norms++;
        return true;
    }
    SIM_REQUIRE(norm_count < MAX_NORMS, "the job is too long for the ledger");
    norms[norm_count++] = (known_norm){steps, norm};
    return false;
}
