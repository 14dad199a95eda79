#include "tests/sim/reduce.h"

#include "tests/sim/memory.h"
#include "tests/sim/plan.h"
#include "tests/sim/tally.h"
#include "tests/sim/world.h"

typedef struct reduction {
    const sim_process **callers; /* by rank, the latest */
    double *result;              /* as the first caller to finish had it */
} reduction;

static reduction reductions[SIM_MAX_EPOCHS];

void sim_reduce_begin(void)
{
    memset(reductions, 0, sizeof reductions);
}

/*
 * What a trainer brings in its own place. Its sign makes it beat the others' zeros in any
 * reduction.
 */
static double number_of(const sim_process *trainer, gw_reduction kind)
{
    return (kind == GW_REDUCE_MIN ? -1.0 : 1.0) * trainer->identity.pid;
}

void sim_reduce_prepare(gw_op *op, uint32_t epoch, const sim_process *trainer)
{
    reduction *r = &reductions[epoch];
    op->reduction = plan.epoch[epoch].reduction;
    op->number = gw_rank_count(&plan.settings);
    op->out = sim_memory_new(op->number * sizeof(double));
    memset(op->out.data, 0, op->number * sizeof(double));
    ((double *)op->out.data)[trainer->session->rank] = number_of(trainer, op->reduction);
    if (!r->callers)
        r->callers = sim_alloc(op->number * sizeof(sim_process *));
    r->callers[trainer->session->rank] = trainer;
}

static void check_first(const reduction *r, const gw_op *op)
{
    double counted = 0;
    for (uint32_t rank = 0; rank < op->number; rank++)
        counted += r->result[rank] != 0;
    for (uint32_t rank = 0; rank < op->number; rank++) {
        const sim_process *caller = r->callers[rank];
        double brought = caller ? number_of(caller, op->reduction) : 0;
        bool left_out = caller && caller->harm && r->result[rank] == 0;
        SIM_REQUIRE(left_out || r->result[rank] ==
                                    brought / (op->reduction == GW_REDUCE_MEAN ? counted : 1),
                    "an all-reduce has %g for rank %u, which brought %g", r->result[rank], rank,
                    brought);
    }
}

void sim_reduce_check(const gw_op *op, uint32_t epoch)
{
    reduction *r = &reductions[epoch];
    size_t bytes = op->number * sizeof(double);
    if (!r->result) {
        r->result = memcpy(sim_alloc(bytes), op->out.data, bytes);
        check_first(r, op);
    }
    SIM_REQUIRE(!memcmp(r->result, op->out.data, bytes), "ranks got different all-reduces");
    tally.all_reduces++;
}
