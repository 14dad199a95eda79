#include "server/engine/modes/sync/counting.h"

#include <string.h>

#include "server/engine/core/chunk.h"
#include "server/engine/core/lane.h"
#include "server/engine/core/shard.h"
#include "server/engine/core/sum.h"
#include "server/engine/modes/sync/step.h"
#include "server/engine/modes/sync/waits.h"
#include "server/engine/modes/zero_copy.h"

void gw_count_gradient(gw_chunk *chunk, gw_rank_state *rs, gw_recv_buffer *buffer)
{
    gw_shard *shard = chunk->shard;
    GW_ASSERT(chunk->step == shard->step && rs->push.step == shard->step);
    GW_ASSERT(gw_chunk_takes_gradients(chunk) && !gw_bit(chunk->sync->counted, rs->rank));
    GW_ASSERT(rs->push.counted < shard->chunk_count);
    gw_sum_add(chunk, rs, buffer);
    gw_bit_set(chunk->sync->counted, rs->rank, true);
    chunk->sync->counted_count++;
    if (++rs->push.counted == shard->chunk_count && !rs->push.zero_copy)
        gw_waits_note_whole(rs);
    uint32_t next = shard->options.deterministic ? gw_chunk_first_missing(chunk) : UINT32_MAX;
    if (next != UINT32_MAX)
        gw_push_wake(&shard->ranks[next]);
}

static uint32_t ranks_counted(const gw_chunk *chunk)
{
    uint32_t count = 0;
    for (uint32_t word = 0; word < chunk->shard->engine->words; word++)
        count += (uint32_t)__builtin_popcountll(chunk->sync->counted[word]);
    return count;
}

void gw_count_reset(gw_chunk *chunk)
{
    gw_sync_chunk *sync = chunk->sync;
    GW_ASSERT(sync->counted_count == ranks_counted(chunk));
    sync->counted_count = 0;
    memset(sync->counted, 0, chunk->shard->engine->words * sizeof *sync->counted);
}

static bool waits_for(const gw_chunk *chunk, const gw_rank_state *rs)
{
    return gw_bit(chunk->shard->sync->awaited, rs->rank) && !gw_bit(chunk->sync->counted, rs->rank);
}

/*
 * Zero-copy pushes of the ranks below the one returned are to be counted now. They are put off
 * until the chunk can close, so that the update reads them directly, except where `deterministic`
 * needs them before the next rank's.
 */
static uint32_t zero_copy_due(const gw_chunk *chunk)
{
    const gw_shard *shard = chunk->shard;
    uint32_t trainers = shard->engine->trainers, present = chunk->sync->counted_count;
    uint32_t first_other = trainers;
    for (const gw_rank_state *rs = shard->ranks; rs < shard->ranks + trainers; rs++) {
        if (!waits_for(chunk, rs))
            continue;
        if (gw_zero_copy_ready(rs))
            present++;
        else if (!shard->options.quorum && !shard->options.deterministic)
            return 0;
        else if (shard->options.deterministic) /* this rank gets no buffer before those */
            return rs->push.state == GW_PUSH_ADMITTED ? rs->rank : 0;
        else
            first_other = 0;
    }
    return present >= shard->options.quorum || shard->snapshot.overdue ? trainers : first_other;
}

bool gw_count_zero_copy(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    uint32_t before = chunk->sync->counted_count;
    gw_rank_state *end =
        shard->ranks +
        (shard->sync->has_zero_copy && gw_chunk_takes_gradients(chunk) ? zero_copy_due(chunk) : 0);
    for (gw_rank_state *rs = shard->ranks; rs < end; rs++) {
        if (!waits_for(chunk, rs) || !gw_zero_copy_ready(rs))
            continue;
        if (chunk->waiting_count == GW_MAX_WAITING)
            gw_sum_reduce(chunk);
        gw_count_gradient(chunk, rs, gw_zero_copy_buffer(chunk, rs));
    }
    return chunk->sync->counted_count > before;
}
