#include "server/engine/core/work.h"

#include "server/engine/core/context.h"
#include "server/engine/core/shard.h"

enum { SWEEP_CHUNKS = 2 };

void gw_work_init(gw_work *work)
{
    gw_link *queues[] = {&work->stepped,        &work->answered,        &work->dirty,
                         &work->ready,          &work->awaiting_buffer, &work->stalled_chunks,
                         &work->stalled_pushes, &work->stalled_stores};
    for (size_t i = 0; i < GW_LENGTH(queues); i++)
        gw_list_init(queues[i]);
}

/* Among equal priorities the earlier tensor wins, since the forward pass needs it first. */
static uint64_t urgency_of(const gw_shard *shard)
{
    return shard->options.priority * GW_MAX_TENSORS + (GW_MAX_TENSORS - 1 - shard->tensor);
}

static uint64_t urgency_at(const gw_link *link)
{
    return GW_OWNER(link, const gw_queue_entry, link)->urgency;
}

/*
 * Tensors mostly come in the order of their declaration or its reverse, so search from both ends.
 */
void gw_queue_add(gw_link *queue, gw_queue_entry *entry, const gw_shard *shard)
{
    if (gw_linked(&entry->link))
        return;
    entry->urgency = urgency_of(shard);
    gw_link *front = queue->next, *back = queue->prev;
    while (front != queue && urgency_at(front) > entry->urgency &&
           urgency_at(back) < entry->urgency) {
        front = front->next;
        back = back->prev;
    }
    gw_list_add(front == queue || urgency_at(front) < entry->urgency ? front : back->next,
                &entry->link);
}

void gw_shard_mark_dirty(gw_shard *shard)
{
    shard->sweep = 0;
    gw_queue_add(&shard->engine->work.dirty, &shard->dirty, shard);
}

void gw_shard_mark_stepped(gw_shard *shard)
{
    gw_list_add(&shard->engine->work.stepped, &shard->stepped);
}

void gw_chunk_mark_answered(gw_chunk *chunk)
{
    gw_list_add(&chunk->shard->engine->work.answered, &chunk->answered);
}

void gw_sweep_count(const gw_shard *shard, uint64_t elements)
{
    gw_engine *engine = shard->engine;
    engine->work.swept += elements;
    engine->work.yielded =
        engine->work.swept >= SWEEP_CHUNKS * (uint64_t)shard->layout.chunk_elements;
}
