#include "server/engine/core/overflow.h"

#include "server/engine/core/shard.h"
#include "server/store/bucket.h"

void gw_chunk_set_overflow(gw_chunk *chunk, uint32_t what)
{
    chunk->shard->overflowed_count += (what != 0) - (chunk->overflow != 0);
    chunk->overflow = what;
}

void gw_chunk_review_rows(gw_chunk *chunk, uint64_t step)
{
    uint64_t id;
    bool found = gw_bucket_find_overflow(chunk->bucket, step, &id);
    gw_chunk_set_overflow(chunk, found ? GW_OVERFLOW_ROWS : 0);
}

void gw_shard_report_overflow(const gw_shard *shard, gw_done_body *done)
{
    for (uint32_t i = 0; shard->overflowed_count && i < shard->chunk_count; i++) {
        const gw_chunk *chunk = &shard->chunks[i];
        if (chunk->bucket && chunk->overflow && !done->overflow)
            gw_bucket_find_overflow(chunk->bucket, chunk->step, &done->overflow_row);
        done->overflow |= chunk->overflow;
    }
}
