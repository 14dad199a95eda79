#include "client/core/base/member.h"

gw_op *gw_trainer_find_awaiting(gw_trainer *t, gw_op_kind kind, uint64_t id)
{
    GW_LIST_EACH (op, &t->awaiting_reply, gw_op, link)
        if (op->kind == kind && op->id == id)
            return op;
    return NULL;
}

bool gw_trainer_awaits_group(const gw_trainer *t, const struct gw_group *group)
{
    for (size_t id = 0; id < gw_handle_count(t); id++) {
        const gw_handle *tensor = gw_handle_at(t, id);
        if (tensor && tensor->group == group && gw_handle_awaited(tensor))
            return true;
    }
    return false;
}
