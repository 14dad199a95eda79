/*
 * After a new epoch, seats know nothing and a shard's chunks may be at different steps. What the
 * chunks remember of each rank's last push puts that right.
 */
#include "server/engine/table.h"

static uint32_t tag_of(uint64_t step)
{
    return (uint32_t)(step + 1);
}

void gw_mark_count(gw_chunk *chunk, const gw_seat *seat)
{
    chunk->marks[seat->rank] = (gw_mark){tag_of(seat->push.step), 0};
}

void gw_marks_void(gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    for (uint32_t rank = 0; rank < shard->engine->trainers; rank++) {
        gw_mark *mark = &chunk->marks[rank];
        gw_status status = shard->seats[rank].push.status;
        if (mark->step != tag_of(chunk->step))
            continue;
        if (shard->conflicted)
            mark->outcome = GW_MARK_MISMATCH;
        else if (status == GW_ERR_LATE)
            mark->outcome = GW_MARK_DROPPED;
        else if (status == GW_ERR_NONFINITE)
            mark->outcome = GW_MARK_NONFINITE;
    }
}

/* What the open step had not sealed is lost, and will be sent again. */
static void forget_open_step(gw_chunk *chunk)
{
    for (uint32_t rank = 0; rank < chunk->shard->engine->trainers; rank++) {
        gw_mark *mark = &chunk->marks[rank];
        bool open = chunk->async ? mark->step != (uint32_t)chunk->async->applied[rank]
                                 : mark->step == tag_of(chunk->step);
        if (open && !chunk->sealed)
            *mark = (gw_mark){0};
        else if (open && mark->outcome >= GW_MARK_DROPPED)
            mark->outcome = 0;
    }
}

uint32_t gw_marks_recall(gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    gw_seat_push *push = &seat->push;
    uint32_t counted = 0;
    for (uint32_t i = shard->chunk_count; i--;) {
        gw_mark mark = shard->chunks[i].marks[seat->rank];
        if (mark.step != tag_of(push->step) || mark.outcome == GW_MARK_DROPPED)
            continue;
        counted++;
        if (mark.outcome == GW_MARK_MISMATCH) {
            push->status = GW_ERR_MISMATCH;
        } else if (mark.outcome == GW_MARK_FULL && shard->table) {
            push->status = GW_ERR_LIMIT;
            gw_error_set(&shard->table->trouble, GW_ERR_LIMIT, "it is full");
        } else if (mark.outcome == GW_MARK_NONFINITE && push->status != GW_ERR_MISMATCH) {
            push->status = GW_ERR_NONFINITE;
        }
    }
    return counted;
}

bool gw_marks_await(const gw_seat *seat)
{
    const gw_shard *shard = seat->shard;
    return seat->push.state == GW_PUSH_NONE && seat->from <= shard->step &&
           shard->engine->peers[seat->rank].view.presence == GW_LIVE &&
           shard->chunks->marks[seat->rank].step == tag_of(shard->step);
}

/* A chunk that has closed the step is taken to have been sealed in it. */
void gw_shard_recount(gw_shard *shard)
{
    shard->phases = (gw_phases){0};
    shard->ahead_count = 0;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        shard->ahead_count += chunk->step > shard->step;
        if (chunk->step == shard->step && chunk->sealed) {
            shard->phases.wanted = true;
            gw_chunk_add_square(chunk);
        }
    }
    shard->closed_count = shard->ahead_count;
    shard->phases.sealed_count += shard->ahead_count;
}

void gw_shard_take_stock(gw_shard *shard)
{
    uint64_t lowest = GW_NO_STEP;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++) {
        forget_open_step(chunk);
        lowest = GW_MIN(lowest, chunk->step);
        shard->furthest = GW_MAX(shard->furthest, chunk->step);
        shard->barriers = chunk->step == shard->furthest ? chunk->barriers : shard->barriers;
        shard->first_free = GW_MAX(shard->first_free, chunk->step + chunk->sealed);
    }
    shard->step = gw_shard_async(shard) ? shard->furthest : lowest;
    if (!gw_shard_async(shard))
        gw_shard_recount(shard);
    gw_shard_report_step(shard);
}
