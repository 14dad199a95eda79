#include "tests/sim/ledger/weights.h"

#include <inttypes.h>
#include <math.h>

#include "tests/sim/ledger/tags.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

void sim_weights_add(sim_weights *weights, float weight, sim_fate fate)
{
    if (fate == SIM_COUNTED)
        weights->certain += weight;
    else if (fate == SIM_UNKNOWN && weight > 0)
        weights->extras |= (weights->extras | 1) << (unsigned)weight;
}

bool sim_weights_allow(const sim_weights *weights, float total)
{
    float extra = total - weights->certain;
    tally.uncertain_weights += weights->extras != 0;
    return extra == floorf(extra) && extra >= 0 && extra < 128 &&
           (weights->extras | 1) >> (unsigned)extra & 1;
}

static void check_null_weight(const sim_record *version)
{
    sim_weights weights = {0};
    for (const sim_record *r = sim_records + 1; r < version && !sim_is_async(version->tensor); r++)
        if (r->kind == SIM_NULL_GRADIENT && r->tensor == version->tensor &&
            (r->step == version->step || r->step == GW_NO_STEP))
            sim_weights_add(&weights, r->weight, r->fate);
    SIM_REQUIRE(sim_weights_allow(&weights, version->weight),
                "step %" PRIu64 " of tensor %u gives NULL gradients a weight of %g, not %g",
                version->step, version->tensor, version->weight, weights.certain);
}

void sim_weights_end(void)
{
    for (const sim_record *r = sim_records + 1; r < sim_records + sim_tag_count; r++)
        if (r->kind == SIM_VERSION && !r->tentative && !sim_records[r->summand].staged)
            check_null_weight(r);
}
