#include "server/engine/requests/pushes.h"

#include <string.h>

#include "server/engine/core/grants.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/mode.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/work.h"
#include "server/engine/data/dense.h"
#include "server/engine/data/table_room.h"
#include "server/engine/requests/rows.h"

/* A small gradient comes inside its PUSH. */
static void take_inline(gw_rank_state *rs, gw_bytes data)
{
    gw_engine *engine = rs->shard->engine;
    const gw_mode_ops *mode = rs->shard->mode;
    gw_chunk *chunk = rs->shard->chunks;
    if (rs->shard->table) {
        gw_rows_take_inline(rs, data);
        return;
    }
    gw_recv_buffer *buffer =
        mode->wants(rs, chunk) && mode->may_grant(rs, chunk) ? gw_buffer_obtain(engine) : NULL;
    if (!buffer) /* the gradient is asked for again, with a grant */
        return;
    memcpy(buffer->span.data, data.data, data.size);
    engine->report.bytes_in += data.size;
    mode->take(rs, chunk, buffer);
}

bool gw_on_push(gw_lane *lane, gw_rank_state *rs, const gw_push_body *push)
{
    gw_announced announced = rs->shard->mode->announce(lane, rs, push);
    if (announced == GW_ANNOUNCED_NEW && push->data.size)
        take_inline(rs, push->data);
    return announced != GW_ANNOUNCED_INVALID;
}

/*
 * Whether there is memory to change the push's next chunk. If not, the gradient stays with its
 * trainer: in the engine it would end as a partial sum, which takes the very memory that is
 * lacking.
 */
static bool has_room(const gw_rank_state *rs)
{
    const gw_shard *shard = rs->shard;
    const gw_rank_push *push = &rs->push;
    if (shard->table)
        return gw_chunk_may_write_rows(&shard->chunks[push->counted]);
    return push->cursor >= shard->chunk_count || gw_chunk_may_copy(&shard->chunks[push->cursor]);
}

bool gw_push_grant_one(gw_lane *lane, gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    gw_rank_push *push = &rs->push;
    if (shard->table)
        return gw_rows_grant_one(lane, rs);
    while (push->cursor < shard->chunk_count &&
           !shard->mode->wants(rs, &shard->chunks[push->cursor]))
        push->cursor++;
    gw_chunk *chunk = shard->chunks + push->cursor;
    if (push->cursor == shard->chunk_count || !shard->mode->may_grant(rs, chunk)) {
        gw_list_remove(&push->entry.link);
        return true;
    }
    if (!has_room(rs)) {
        gw_push_stall(rs);
        return true;
    }
    if (push->empty || !chunk->elements) {
        push->cursor++;
        shard->mode->take(rs, chunk, NULL);
        return true;
    }
    return gw_lane_grant_next(lane, shard, push->op, &push->cursor, chunk->index,
                              gw_wire_bytes(chunk));
}

void gw_push_take(gw_rank_state *rs, gw_recv_buffer *buffer)
{
    gw_shard *shard = rs->shard;
    if (shard->table) {
        gw_rows_take_fragment(rs, buffer);
    } else if (shard->mode->wants(rs, &shard->chunks[buffer->position])) {
        shard->mode->take(rs, &shard->chunks[buffer->position], buffer);
        return;
    }
    gw_buffer_free(shard->engine, buffer);
}

bool gw_pushes_resume(gw_engine *engine)
{
    GW_LIST_EACH (rs, &engine->work.stalled_pushes, gw_rank_state, push.entry.link) {
        if (!has_room(rs))
            continue;
        gw_list_remove(&rs->push.entry.link);
        gw_push_wake(rs);
        if (rs->push.zero_copy)
            gw_shard_mark_dirty(rs->shard);
        return true;
    }
    return false;
}
