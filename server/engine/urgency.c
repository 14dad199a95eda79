/* Queues of work in which the most urgent tensor comes first. */
#include "server/engine/state.h"

/* A model declares first what its forward pass needs first. */
static uint64_t urgency_of(const gw_shard *shard)
{
    return shard->options.priority * GW_MAX_TENSORS + (GW_MAX_TENSORS - 1 - shard->tensor);
}

static uint64_t urgency_at(const gw_link *link)
{
    return GW_OWNER(link, const gw_turn, link)->urgency;
}

/*
 * Tensors mostly come in the order of their declaration or its reverse, and so at one of the ends.
 */
void gw_queue_add(gw_link *queue, gw_turn *turn, const gw_shard *shard)
{
    if (gw_linked(&turn->link))
        return;
    turn->urgency = urgency_of(shard);
    gw_link *front = queue->next, *back = queue->prev;
    while (front != queue && urgency_at(front) > turn->urgency &&
           urgency_at(back) < turn->urgency) {
        front = front->next;
        back = back->prev;
    }
    gw_list_add(front == queue || urgency_at(front) < turn->urgency ? front : back->next,
                &turn->link);
}
