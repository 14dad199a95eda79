#include "server/engine/data/table.h"

#include <inttypes.h>
#include <stdlib.h>

#include "server/engine/core/context.h"
#include "server/engine/core/memory.h"
#include "server/engine/core/shard.h"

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
    shard->engine->memory.restored_overhead -= table->restored_overhead;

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

/* Loads rows from a plain model, which start with fresh optimizer state as written rows do. */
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

/* Ignores the table's own max_memory, which stops growth but must never cost a saved row. */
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
    /* A bucket's pages are all taken for its first records, so this can wrap below zero. */
    uint64_t overhead = engine->store.owned_bytes - before - (shard->backup ? 0 : loaded);
    shard->table->restored_overhead += overhead;
    engine->memory.restored_overhead += overhead;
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
