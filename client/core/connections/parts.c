#include "client/core/connections/parts.h"

#include <stdlib.h>

gw_status gw_handle_find_parts(gw_handle *tensor, gw_error *err)
{
    const gw_trainer *t = tensor->trainer;
    const gw_layout *layout = &tensor->layout;
    uint64_t distinct = GW_MIN(layout->chunks, (uint64_t)GW_PARTITIONS);
    gw_part *parts = calloc(t->view.engine_count, sizeof *parts);
    if (!parts)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    for (uint64_t chunk = distinct; chunk--;) {
        gw_part *part = &parts[t->view.owners[gw_chunk_partition(layout, chunk)]];
        part->chunk_count += gw_chunks_alongside(layout, chunk);
        part->first_chunk = chunk;
    }
    for (uint32_t engine = 0; engine < t->view.engine_count; engine++) {
        parts[engine].tensor = tensor;
        parts[engine].lane = &t->lanes[engine];
        if (parts[engine].chunk_count)
            parts[tensor->part_count++] = parts[engine];
    }
    gw_part *fewer = realloc(parts, GW_MAX(tensor->part_count, 1U) * sizeof *parts);
    tensor->parts = fewer ? fewer : parts;
    return GW_OK;
}

void gw_handle_forget_parts(gw_handle *tensor)
{
    for (uint32_t i = 0; i < tensor->part_count; i++)
        gw_list_remove(&tensor->parts[i].link);
    free(tensor->parts);
    tensor->parts = NULL;
    tensor->part_count = 0;
}

static int by_lane(const void *lane, const void *part)
{
    const gw_trainer_lane *a = lane, *b = ((const gw_part *)part)->lane;
    return (a > b) - (a < b);
}

gw_part *gw_handle_part(const gw_handle *tensor, const gw_trainer_lane *lane)
{
    return bsearch(lane, tensor->parts, tensor->part_count, sizeof(gw_part), by_lane);
}

bool gw_part_try_finish(gw_part *part)
{
    if (part->answer_due || part->values_due || part->sending || part->arriving)
        return false;
    GW_ASSERT(gw_linked(&part->link) && part->tensor->parts_busy > 0);
    gw_list_remove(&part->link);
    return --part->tensor->parts_busy == 0;
}
