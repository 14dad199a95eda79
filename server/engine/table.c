/* A table's buckets: what they may grow to, and the means that close their steps. */
#include "server/engine/table.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/engine/overflow.h"
#include "server/optim/rows.h"

gw_status gw_table_open(gw_shard *shard, gw_error *err)
{
    gw_shard_table *table = shard->table = calloc(1, sizeof *table);
    if (!table)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    gw_buckets_init(&table->buckets, &shard->engine->store, &shard->spec);
    gw_list_init(&table->batches);
    return GW_OK;
}

void gw_table_close(gw_shard *shard)
{
    gw_shard_table *table = shard->table;
    if (!table)
        return;
    shard->engine->restored_overhead -= table->restored_overhead;
    gw_table_step_closed(shard);
    gw_buckets_free(&table->buckets);
    gw_distinct_free(&table->distinct);
    gw_buf_free(&table->numbers);
    gw_buf_free(&table->sums);
    free(table);
    shard->table = NULL;
}

typedef struct restorer {
    gw_bucket_reader reader;
    gw_chunk *chunk;
} restorer;

/* A model's rows start as written ones do, with fresh optimizer state. */
static gw_status write_records(gw_chunk *chunk, gw_bytes records, gw_error *err)
{
    size_t size = gw_batch_bytes(1, gw_shard_width(chunk->shard));
    const gw_records *rows = &chunk->bucket->sets[GW_SET_ROWS];
    for (size_t at = 0; at < records.size; at += size) {
        char *record = (char *)records.data + at;
        uint64_t id = gw_record_id(record), before = rows->count;
        gw_row_list row = {1, &id, (float *)(void *)(record + sizeof id)};
        if (gw_bucket_write(chunk->bucket, &row, chunk->step, err))
            return err->status;
        if (rows->count == before)
            return gw_fail(err, GW_ERR_STORAGE,
                           "the model has the id %" PRIu64 " twice; keep one row for each id", id);
    }
    return GW_OK;
}

/* The table's own max_memory does not apply: it stops growth, and never costs a row. */
static gw_status restore(gw_bucket_reader *reader, gw_record_set set, gw_bytes records,
                         gw_error *err)
{
    gw_chunk *chunk = GW_OWNER(reader, restorer, reader)->chunk;
    gw_shard *shard = chunk->shard;
    gw_engine *engine = shard->engine;
    const gw_records *own = &chunk->bucket->sets[set];
    uint64_t before = engine->store.owned_bytes, count = own->count;
    if (reader->values_only ? write_records(chunk, records, err)
                            : gw_bucket_load(chunk->bucket, set, records, reader->counts[set],
                                             chunk->step - reader->step, err))
        return err->status;
    uint64_t loaded = (own->count - count) * own->size;
    /* A bucket's pages are all taken for its first records, so later terms are negative. */
    uint64_t overhead = engine->store.owned_bytes - before - (shard->shadow ? 0 : loaded);
    shard->table->restored_overhead += overhead;
    engine->restored_overhead += overhead;
    return gw_engine_admit(engine, 0, 0, err);
}

gw_status gw_chunk_open_bucket(gw_chunk *chunk, const char *source, gw_error *err)
{
    chunk->bucket = malloc(sizeof *chunk->bucket);
    if (!chunk->bucket)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    gw_bucket_init(chunk->bucket, &chunk->shard->table->buckets);
    gw_chunk_mark_valued(chunk);
    gw_engine_host *host = chunk->shard->engine->config.host;
    restorer from = {.reader.take = restore, .chunk = chunk};
    if (*source && host->read_bucket(host, source, &chunk->shard->spec, (uint32_t)chunk->index,
                                     &from.reader, err))
        return err->status;
    chunk->updates = from.reader.updates;
    return GW_OK;
}

void gw_chunk_free_bucket(gw_chunk *chunk)
{
    if (chunk->bucket)
        gw_bucket_free(chunk->bucket);
    free(chunk->bucket);
    chunk->bucket = NULL;
}

/* ---- Room ---- */

/* Each bucket brings its engine an equal part of max_memory. */
static uint64_t share_of(const gw_shard *shard)
{
    uint64_t limit = shard->options.sparse.max_memory;
    return limit ? limit * shard->chunk_count / GW_BUCKETS : UINT64_MAX;
}

static uint64_t own_room(const gw_shard *shard)
{
    uint64_t share = share_of(shard);
    return share - GW_MIN(share, gw_buckets_cost(&shard->table->buckets));
}

static uint64_t room_now(gw_shard *shard, uint64_t wanted)
{
    gw_shard_table *table = shard->table;
    uint64_t own = own_room(shard), rows = table->buckets.counts[GW_SET_ROWS];
    gw_error why;
    uint64_t room = gw_engine_room(shard->engine, GW_MIN(own, wanted), &why);
    if (room < GW_MIN(own, wanted))
        gw_error_set(&table->trouble, GW_ERR_LIMIT,
                     "it is full, with %" PRIu64 " rows on one engine: %s", rows, why.text);
    return GW_MIN(own, room);
}

static void explain_limit(const gw_shard *shard)
{
    const gw_buckets *all = &shard->table->buckets;
    gw_error *trouble = &shard->table->trouble;
    gw_error_set(trouble, GW_ERR_LIMIT,
                 "it is full: one engine's part of max_memory=%s is %s, and holds %" PRIu64
                 " rows of %" PRIu64 " bytes",
                 gw_size_text(shard->options.sparse.max_memory).text,
                 gw_size_text(share_of(shard)).text, all->counts[GW_SET_ROWS],
                 gw_record_cost(all, GW_SET_ROWS));
    if (all->counts[GW_SET_CANDIDATES])
        gw_append(trouble->text, sizeof trouble->text, " and %" PRIu64 " ids that await admission",
                  all->counts[GW_SET_CANDIDATES]);
    gw_append(trouble->text, sizeof trouble->text,
              "; raise max_memory, or keep fewer rows with admit_after or expire_after");
}

/* The search reads every record, so a table that stays full does not make it in every step. */
static bool reclaim(gw_shard *shard)
{
    gw_shard_table *table = shard->table;
    uint32_t period = table->buckets.format.expire_after;
    if (!period || shard->step < table->reclaim_from)
        return false;
    table->reclaim_from = shard->step + period / 8 + 1;
    for (gw_chunk *chunk = shard->chunks; chunk < shard->chunks + shard->chunk_count; chunk++)
        gw_bucket_reclaim(chunk->bucket, chunk->step);
    return true;
}

uint64_t gw_table_room(gw_shard *shard, uint64_t wanted)
{
    uint64_t room = room_now(shard, wanted);
    if (room < wanted && reclaim(shard))
        room = room_now(shard, wanted);
    if (room < wanted && room == own_room(shard))
        explain_limit(shard);
    return room;
}

static uint64_t most_needed(const gw_shard *shard, size_t ids)
{
    return ids * gw_record_cost(&shard->table->buckets, GW_SET_ROWS);
}

/* New rows wait while a save's copies have the room, unless that save waits for this shard. */
static bool may_grow(gw_shard *shard, uint64_t copied)
{
    return shard->in_snapshot || gw_engine_may_copy(shard->engine, copied);
}

bool gw_chunk_may_write_rows(gw_chunk *chunk)
{
    uint64_t copied = 0;
    for (gw_records *set = chunk->bucket->sets; set < chunk->bucket->sets + GW_SET_COUNT; set++)
        copied += gw_records_held(set) ? (uint64_t)set->room * set->size : 0;
    return may_grow(chunk->shard, copied);
}

gw_status gw_chunk_write_rows(gw_chunk *chunk, gw_row_list *values)
{
    gw_shard *shard = chunk->shard;
    uint64_t room = gw_table_room(shard, most_needed(shard, values->count));
    size_t refused = gw_bucket_fit(chunk->bucket, values, chunk->step, true, room);
    shard->table->refused += refused;
    if (gw_bucket_write(chunk->bucket, values, chunk->step, &shard->table->trouble))
        return GW_ERR_LIMIT;
    gw_chunk_review_rows(chunk, chunk->step);
    gw_chunk_written(chunk, chunk->copies ? gw_rows_to_block(shard, values) : NULL);
    return refused ? GW_ERR_LIMIT : GW_OK;
}

/* ---- Steps ---- */

/* Adds in the order of the ranks, so that the bits do not depend on timing. */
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

static bool pushed_step(const gw_seat *seat, const gw_chunk *chunk)
{
    return seat->push.state == GW_PUSH_ADMITTED &&
           (!chunk->async ||
            (chunk->async->rank == seat->rank && chunk->async->number == seat->push.step + 1));
}

static void report_full(const gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    for (gw_seat *seat = shard->seats; seat < shard->seats + shard->engine->trainers; seat++) {
        if (!pushed_step(seat, chunk) || seat->push.status)
            continue;
        seat->push.status = GW_ERR_LIMIT;
        chunk->marks[seat->rank].outcome = GW_MARK_FULL;
    }
}

/* The means of the rows that exist or fit. A batch that has all the weight is its own mean. */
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

static bool counts_as_update(const gw_shard *shard)
{
    GW_LIST_EACH (batch, &shard->table->batches, const gw_batch, link)
        if (!batch->empty)
            return !shard->conflicted;
    return false;
}

void gw_chunk_fix_means(gw_chunk *chunk)
{
    gw_row_list means = {0};
    if (!counts_as_update(chunk->shard))
        return;
    if (gather(chunk, &means))
        chunk->partial = gw_rows_to_block(chunk->shard, &means);
    else
        gw_engine_out_of_memory(chunk->shard->engine);
}

bool gw_chunk_apply_rows(gw_chunk *chunk)
{
    gw_shard *shard = chunk->shard;
    gw_error err;
    bool fixed = shard->shadow || chunk->proposal.version;
    bool updates = fixed ? chunk->partial && !shard->conflicted : counts_as_update(shard);
    gw_row_list means =
        fixed && updates ? gw_rows_in_block(shard, chunk->partial) : (gw_row_list){0};
    if (shard->engine->broken || (updates && !shard->shadow && !may_grow(shard, 0)))
        return false;
    chunk->bucket->idle += !updates || !chunk->trains; /* and then nothing below can fail */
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
    if (chunk->async && !shard->shadow && !--shard->table->busy)
        gw_table_step_closed(shard);
    return true;
}

void gw_table_step_closed(gw_shard *shard)
{
    for (gw_link *link; shard->table && (link = gw_list_pop(&shard->table->batches));)
        gw_batch_free(shard->engine, &(gw_batch *){GW_OWNER(link, gw_batch, link)});
}

void gw_tables_list(const gw_engine *engine, gw_buf *out)
{
    GW_LIST_EACH (shard, &engine->shards, const gw_shard, in_engine) {
        const gw_buckets *all = shard->table ? &shard->table->buckets : NULL;
        if (all && out->size < GW_REPORTED_TENSORS * sizeof(gw_table_size))
            gw_buf_add(out,
                       &(gw_table_size){shard->tensor, all->counts[GW_SET_ROWS],
                                        all->counts[GW_SET_CANDIDATES], gw_buckets_cost(all),
                                        shard->table->refused},
                       sizeof(gw_table_size));
    }
}
