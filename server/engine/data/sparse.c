#include "server/engine/data/sparse.h"

#include <string.h>

#include "server/engine/core/context.h"
#include "server/engine/core/mode.h"
#include "server/engine/core/overflow.h"
#include "server/engine/core/rank.h"
#include "server/engine/data/batch.h"
#include "server/engine/data/table.h"
#include "server/engine/data/table_room.h"
#include "server/optim/rows.h"

/* The bytes needed if every one of that many ids is new. */
static uint64_t most_needed(const gw_shard *shard, size_t ids)
{
    return ids * gw_record_cost(&shard->table->buckets, GW_SET_ROWS);
}

gw_status gw_chunk_write_rows(gw_chunk *chunk, gw_row_list *values, size_t *refused)
{
    gw_shard *shard = chunk->shard;
    uint64_t room = gw_table_room(shard, most_needed(shard, values->count));
    *refused = gw_bucket_fit(chunk->bucket, values, chunk->step, true, room);
    shard->table->refused += *refused;
    if (gw_bucket_write(chunk->bucket, values, chunk->step, &shard->table->trouble))
        return GW_ERR_LIMIT;
    gw_chunk_review_rows(chunk, chunk->step);
    return GW_OK;
}

/*
 * Averages the batches' rows for one bucket, in rank order so that timing cannot change the bits.
 */
static bool take_means(const gw_chunk *chunk, size_t most, bool alone, gw_row_list *means)
{
    gw_shard_table *table = chunk->shard->table;
    uint32_t width = gw_shard_width(chunk->shard);
    if (!gw_distinct_reset(&table->distinct, most) ||
        !gw_buf_reserve(&table->numbers, most * sizeof(uint32_t)) ||
        !gw_buf_reserve(&table->sums, most * width * sizeof(float)))
        return false;
    uint32_t *numbers = (uint32_t *)(void *)table->numbers.data;
    float *sums = (float *)(void *)table->sums.data;
    GW_LIST_EACH (batch, &table->batches, gw_batch, link) {
        gw_row_list list = gw_batch_list(batch, chunk->index, width);
        size_t known = table->distinct.count;
        gw_distinct_number(&table->distinct, list.ids, list.count, numbers);
        memset(sums + known * width, 0, (table->distinct.count - known) * width * sizeof *sums);
        for (size_t i = 0; i < list.count; i++)
            gw_row_accumulate(sums + (size_t)numbers[i] * width, list.rows + i * width,
                              alone ? 1 : batch->weight, width);
    }
    *means = (gw_row_list){table->distinct.count, table->distinct.ids, sums};
    gw_rows_divide(sums, alone ? 1 : (float)chunk->weight, means->count * width);
    return true;
}

/* Fails the step's pushes with GW_ERR_LIMIT, though their other rows are applied. */
static void report_full(const gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    for (gw_rank_state *rs = shard->ranks; rs < shard->ranks + shard->engine->trainers; rs++) {
        if (!shard->mode->includes(rs, chunk) || rs->push.status)
            continue;
        rs->push.status = GW_ERR_LIMIT;
        chunk->last_pushes[rs->rank].outcome = GW_OUTCOME_FULL;
    }
}

/*
 * Finds the means of the rows that exist or fit. A batch that has all the weight is its own mean.
 */
static bool gather(gw_chunk *chunk, gw_row_list *means)
{
    gw_shard *shard = chunk->shard;
    size_t most = 0;
    bool alone = false;
    GW_LIST_EACH (batch, &shard->table->batches, gw_batch, link) {
        *means = gw_batch_list(batch, chunk->index, gw_shard_width(shard));
        alone = means->count && !most && batch->weight == (float)chunk->weight;
        most += means->count;
    }
    if (!most)
        return true;
    uint64_t room = gw_table_room(shard, most_needed(shard, most));
    if (alone && room >= most_needed(shard, most))
        return true;
    if (!take_means(chunk, most, alone, means))
        return false;
    size_t refused = gw_bucket_fit(chunk->bucket, means, chunk->step, false, room);
    shard->table->refused += refused;
    if (refused)
        report_full(chunk);
    return true;
}

static bool has_gradients(const gw_shard *shard)
{
    GW_LIST_EACH (batch, &shard->table->batches, const gw_batch, link)
        if (!batch->empty)
            return true;
    return false;
}

void gw_sparse_fix_means(gw_chunk *chunk)
{
    gw_row_list means = {0};
    if (!has_gradients(chunk->shard))
        return;
    if (gather(chunk, &means))
        chunk->partial = gw_rows_to_block(chunk->shard, &means);
    else
        gw_engine_out_of_memory(chunk->shard->engine);
}

bool gw_sparse_apply(gw_chunk *chunk, bool aborted)
{
    gw_shard *shard = chunk->shard;
    gw_error err;
    bool fixed = shard->backup || chunk->replica.proposal.version;
    bool updates = !aborted && (fixed ? chunk->partial != NULL : has_gradients(shard));
    gw_row_list means =
        fixed && updates ? gw_rows_in_block(shard, chunk->partial) : (gw_row_list){0};
    if (shard->engine->broken || (updates && !shard->backup && !gw_table_may_grow(shard, 0)))
        return false;
    chunk->bucket->idle += !updates || !chunk->trains; /* if so, nothing below can fail */
    gw_status status = updates && !fixed && !gather(chunk, &means)
                           ? gw_fail(&err, GW_ERR_LIMIT, "out of memory")
                           : gw_bucket_apply(chunk->bucket, &means, &shard->options, chunk->step,
                                             chunk->updates, &err);
    if (status && status != GW_ERR_BUSY)
        gw_engine_break(shard->engine, shard, &err);
    if (status)
        return false;
    chunk->updates += updates;
    gw_chunk_review_rows(chunk, chunk->step + 1);

    return true;
}
