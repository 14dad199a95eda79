#include "client/core/connections/narrow.h"

#include <stdalign.h>
#include <stdlib.h>

#include "common/math/convert.h"

typedef struct narrowed {
    gw_link link;
    gw_part *part;
    uint64_t chunk; /* if it is arriving; otherwise GW_NO_STEP */
    alignas(16) char data[];
} narrowed;

static narrowed *take(gw_part *part, uint64_t chunk)
{
    gw_trainer_lane *lane = part->lane;
    gw_link *spare = gw_list_pop(&lane->spare_buffers);
    narrowed *n = spare
                      ? GW_OWNER(spare, narrowed, link)
                      : malloc(sizeof *n + gw_trainer_settings(lane->trainer)->job.chunk_size / 2);
    if (!n)
        return NULL;
    *n = (narrowed){.part = part, .chunk = chunk};
    gw_list_add(&lane->buffers, &n->link);
    return n;
}

/* The buffer goes to the front, so that it is used again while it is in the cache. */
static void give_back(gw_trainer_lane *lane, narrowed *n)
{
    gw_list_remove(&n->link);
    gw_list_add(lane->spare_buffers.next, &n->link);
}

bool gw_narrow_buffer(gw_part *part, gw_payload *payload)
{
    narrowed *n = take(part, GW_NO_STEP);
    if (!n)
        return false;
    payload->span = (gw_span){n->data, NULL};
    payload->cookie = n;
    return true;
}

bool gw_narrow_payload(gw_part *part, uint32_t elements, gw_payload *payload)
{
    const float *values = payload->span.data;
    if (!gw_narrow_buffer(part, payload))
        return false;
    gw_narrow(gw_wire_dtype(&part->tensor->spec), values, payload->span.data, elements);
    return true;
}

gw_part *gw_narrow_sent(gw_trainer_lane *lane, void *cookie)
{
    GW_LIST_EACH (n, &lane->buffers, narrowed, link) {
        if (n == cookie) {
            give_back(lane, n);
            return n->part;
        }
    }
    return cookie;
}

bool gw_narrow_place(gw_part *part, uint64_t chunk, gw_span *span)
{
    narrowed *n = take(part, chunk);
    *span = (gw_span){n ? n->data : NULL, NULL};
    return n;
}

void gw_narrow_arrived(gw_part *part, uint64_t chunk, float *values, uint32_t elements)
{
    GW_LIST_EACH (n, &part->lane->buffers, narrowed, link) {
        if (n->part == part && n->chunk == chunk) {
            gw_widen(gw_wire_dtype(&part->tensor->spec), n->data, values, elements);
            give_back(part->lane, n);
            return;
        }
    }
}

void gw_narrow_free(gw_trainer_lane *lane)
{
    for (gw_link *link;
         (link = gw_list_pop(&lane->buffers)) || (link = gw_list_pop(&lane->spare_buffers));)
        free(GW_OWNER(link, narrowed, link));
}
