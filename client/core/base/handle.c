#include "client/core/base/handle.h"

bool gw_handle_awaited(const gw_handle *tensor)
{
    GW_LIST_EACH (op, &tensor->ops, const gw_op, link)
        if (op->awaited)
            return true;
    return false;
}

uint32_t gw_handle_steps_queued(const gw_handle *tensor)
{
    uint32_t count = 0;
    GW_LIST_EACH (op, &tensor->ops, const gw_op, link)
        count += gw_op_ends_step(op);
    return count;
}

/* Until the engines have said which step is this trainer's next, the last one heard of counts. */
uint64_t gw_handle_projected_step(const gw_handle *tensor)
{
    uint64_t heard = tensor->entered ? 0 : GW_MAX(tensor->step, tensor->declared_step);
    return GW_MAX(tensor->next, heard) + gw_handle_steps_queued(tensor);
}
