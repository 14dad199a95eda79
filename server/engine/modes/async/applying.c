#include "server/engine/modes/async/applying.h"

#include "server/engine/core/lane.h"
#include "server/engine/core/pool.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/sum.h"
#include "server/engine/core/work.h"
#include "server/engine/data/batch.h"
#include "server/engine/data/update.h"
#include "server/engine/modes/async/clocks.h"
#include "server/engine/modes/push.h"
#include "server/engine/replication/changes.h"
#include "server/engine/replication/proposals.h"

/* Returns false, with nothing changed, if the chunk has to wait. */
static bool apply(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_async_chunk *async = chunk->async;
    uint64_t updates = chunk->updates;
    GW_ASSERT(async->number > chunk->applied[async->rank]);
    shard->options.hyper = async->hyper;
    if (shard->engine->view.paused || !gw_chunk_apply(chunk, false, 1))
        return false;
    if (shard->table && !--shard->table->busy)
        gw_batches_clear(shard);
    gw_replica_commit(chunk);
    gw_chunk_clear(chunk);
    chunk->step++;
    chunk->applied[async->rank] = async->number;
    async->number = 0;
    if (!chunk->index && chunk->updates > updates)
        gw_clock_note_update(&shard->ranks[async->rank], updates);
    return true;
}

void gw_async_finish_if_whole(gw_rank_state *rs)
{
    gw_shard *shard = rs->shard;
    if (rs->push.counted < shard->chunk_count)
        return;
    shard->applied = *rs->hyper;
    gw_push_finish(rs, NULL);
    gw_clock_advance(rs, rs->push.clock);
    gw_shard_mark_stepped(shard);
}

/* The push in the chunk may be from a process that has since died, and is applied all the same. */
static bool try_apply(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    gw_rank_state *rs = &shard->ranks[chunk->async->rank];
    bool running = rs->push.state == GW_PUSH_ADMITTED && rs->push.step + 1 == chunk->async->number;
    if (!engine->view.paused && !gw_replica_propose(chunk, GW_CHANGE_APPLY))
        return false;
    if (!apply(chunk)) {
        gw_list_add(&engine->work.stalled_chunks, &chunk->stalled);
        return false;
    }
    shard->step = GW_MAX(shard->step, chunk->step);
    gw_shard_report_step(shard);
    engine->report.updates++;
    gw_readers_wake(shard);
    if (running) {
        rs->push.counted++;
        gw_async_finish_if_whole(rs);
    }
    return true;
}

void gw_async_retry(gw_chunk *chunk)
{
    if (chunk->async->number && try_apply(chunk))
        gw_shard_mark_dirty(chunk->shard);
}

/*
 * A gradient that meets a busy chunk is dropped and asked for again later. If it waited, it could
 * keep the pool's last buffer.
 */
void gw_async_take(gw_rank_state *rs, gw_chunk *chunk, gw_recv_buffer *buffer)
{
    gw_shard *shard = chunk->shard;
    gw_async_chunk *async = chunk->async;
    if (async->number) {
        rs->push.cursor = GW_MIN(rs->push.cursor, (uint32_t)(chunk - shard->chunks));
        if (buffer)
            gw_buffer_free(shard->engine, buffer);
        return;
    }
    async->number = rs->push.step + 1;
    async->rank = rs->rank;
    async->since = *shard->engine->config.now;
    async->hyper = *rs->hyper;
    gw_sum_add(chunk, rs, buffer);
    if (!try_apply(chunk) && rs->push.zero_copy && chunk->waiting_count)
        gw_sum_reduce(chunk); /* the trainer's memory may go at any moment */
}

void gw_async_report(gw_engine *engine, gw_report *report)
{
    gw_time now = *engine->config.now;
    GW_LIST_EACH (chunk, &engine->work.stalled_chunks, gw_chunk, stalled) {
        if (chunk->async && engine->view.paused)
            chunk->async->since = now;
        if (!chunk->async || now - chunk->async->since <= report->stuck_for)
            continue;
        report->stuck_tensor = chunk->shard->tensor;
        report->stuck_step = chunk->step;
        report->stuck_for = now - chunk->async->since;
        report->stuck_on = (gw_ranks){0};
    }
}
