#include "tests/sim/trainer/decisions.h"

#include "tests/sim/world.h"

typedef struct decision {
    const struct decision *next;
    const sim_process *trainer;
    uint32_t id;
    uint64_t step, view;
} decision;

static const decision *decisions;

void sim_decisions_begin(void)
{
    decisions = NULL;
}

void sim_decisions_observe(const sim_conn *conn, const gw_msg *msg)
{
    if (msg->type != GW_MSG_DECIDE)
        return;
    decision *made = SIM_NEW(decision);
    *made =
        (decision){decisions, conn->peer->process, msg->head.tensor, msg->decide.step, conn->view};
    decisions = made;
}

bool sim_decided_before(uint32_t id, uint64_t step, const sim_process *trainer, uint64_t epoch)
{
    for (const decision *d = decisions; d; d = d->next)
        if (d->id == id && d->step == step && d->trainer != trainer && d->view < epoch)
            return true;
    return false;
}
