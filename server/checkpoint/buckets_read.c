/* Finds a table's buckets in the parts, and reads their records. */
#include "server/checkpoint/buckets.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "server/checkpoint/manifest.h"
#include "server/checkpoint/model.h"
#include "server/checkpoint/part.h"

enum { WINDOW_BYTES = 256 << 10 };

static gw_status locate_set(const gw_ckpt_tensor *table, gw_stored_bucket *buckets,
                            gw_record_set set, const gw_file *file, const gw_st_header *header,
                            const gw_bucket_row *rows, size_t count, gw_error *err)
{
    char key[GW_PART_KEY_BYTES];
    uint32_t size = gw_record_format_of(&table->spec).sizes[set];
    gw_part_key(gw_set_names[set], table->spec.name, key);
    const gw_st_entry *entry = gw_st_find(header, key);
    bool agrees = entry && entry->type == GW_F32 && entry->ndim == 2 &&
                  entry->shape[1] == size / sizeof(float);
    uint64_t before = 0;
    for (const gw_bucket_row *row = rows; agrees && row < rows + count; row++) {
        agrees = row->sets[set].count <= entry->shape[0] - before;
        buckets[row->bucket].offsets[set] = entry->offset + before * size;
        before += row->sets[set].count;
    }
    if (agrees && before == entry->shape[0])
        return GW_OK;
    return gw_io_damaged(err, file->path, "its entry '%s' does not agree with its index",
                         gw_shown(key).text);
}

gw_status gw_buckets_locate(gw_ckpt *ckpt, size_t part, const gw_ckpt_tensor *table,
                            const gw_file *file, const gw_st_header *header,
                            const gw_bucket_row *rows, size_t count, gw_error *err)
{
    gw_stored_tensor *stored = gw_ckpt_stored(ckpt, table);
    if (!stored->buckets && !(stored->buckets = calloc(GW_BUCKETS, sizeof *stored->buckets)))
        return gw_io_failed(err, "read", file->path, ENOMEM);
    for (const gw_bucket_row *row = rows; row < rows + count; row++) {
        if (row->bucket >= GW_BUCKETS || stored->buckets[row->bucket].part)
            return gw_io_damaged(err, file->path,
                                 "bucket %" PRIu64 " of '%s' is repeated, or out of range",
                                 row->bucket, gw_shown(table->spec.name).text);
        stored->buckets[row->bucket] = (gw_stored_bucket){.row = *row, .part = part + 1};
    }
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++)
        if (locate_set(table, stored->buckets, set, file, header, rows, count, err))
            return err->status;
    return GW_OK;
}

gw_status gw_buckets_check_whole(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, gw_error *err)
{
    const gw_stored_bucket *buckets = gw_ckpt_stored(ckpt, table)->buckets;
    unsigned found = 0;
    for (size_t i = 0; buckets && i < GW_BUCKETS; i++)
        found += buckets[i].part > 0;
    if (found == GW_BUCKETS)
        return GW_OK;
    return gw_fail(err, GW_ERR_STORAGE,
                   "the files that %s/" GW_MANIFEST_NAME
                   " lists hold only %u of the %d buckets of '%s'; use another checkpoint",
                   ckpt->path, found, GW_BUCKETS, gw_shown(table->spec.name).text);
}

uint64_t gw_ckpt_rows(const gw_ckpt *ckpt, const gw_ckpt_tensor *table)
{
    uint64_t count = 0;
    for (size_t i = 0; i < GW_BUCKETS; i++)
        count += gw_ckpt_stored(ckpt, table)->buckets[i].row.sets[GW_SET_ROWS].count;
    return count;
}

typedef struct source {
    const gw_ckpt_tensor *table;
    const gw_stored_bucket *bucket;
    gw_file file;
    XXH3_state_t *hash;
    void *window;
} source;

static gw_status read_set(source *from, gw_record_set set, gw_bucket_reader *reader, gw_error *err)
{
    const gw_bucket_row *row = &from->bucket->row;
    uint32_t size = gw_record_format_of(&from->table->spec).sizes[set];
    uint64_t bytes = row->sets[set].count * size, most = WINDOW_BYTES / size * size;
    XXH3_64bits_reset(from->hash);
    for (uint64_t done = 0; done < bytes; done += most) {
        gw_bytes records = {from->window, (uint32_t)GW_MIN(bytes - done, most)};
        if (gw_file_read(&from->file, from->bucket->offsets[set] + done, from->window, records.size,
                         err))
            return err->status;
        XXH3_64bits_update(from->hash, records.data, records.size);
        if (reader->take && reader->take(reader, set, records, err))
            return err->status;
    }
    if (XXH3_64bits_digest(from->hash) == row->sets[set].checksum)
        return GW_OK;
    return gw_io_damaged(err, from->file.path,
                         "the checksum is wrong for bucket %" PRIu64 " of '%s' (%s)", row->bucket,
                         gw_shown(from->table->spec.name).text, gw_set_names[set]);
}

gw_status gw_ckpt_read_bucket(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, uint32_t bucket,
                              gw_bucket_reader *reader, gw_error *err)
{
    _Static_assert(WINDOW_BYTES >= 12 + 3 * GW_MAX_WIDTH * sizeof(float), "holds any record");
    char path[PATH_MAX];
    source from = {.table = table, .bucket = &gw_ckpt_stored(ckpt, table)->buckets[bucket]};
    reader->values_only = gw_ckpt_is_model(ckpt);
    reader->step = from.bucket->row.step;
    reader->updates = from.bucket->row.updates;
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++)
        reader->counts[set] = from.bucket->row.sets[set].count;
    if (reader->values_only)
        return gw_model_read_bucket(ckpt, table, bucket, reader, err);
    if (gw_ckpt_reopen(ckpt, from.bucket->part - 1, path, &from.file, err))
        return err->status;
    from.hash = XXH3_createState();
    from.window = malloc(WINDOW_BYTES);
    gw_status status = from.hash && from.window ? GW_OK : gw_io_failed(err, "read", path, ENOMEM);
    for (gw_record_set set = 0; set < GW_SET_COUNT && status == GW_OK; set++)
        status = read_set(&from, set, reader, err);
    free(from.window);
    XXH3_freeState(from.hash);
    gw_file_close(&from.file);
    return status;
}

gw_status gw_ckpt_read_table(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                             gw_bucket_reader *reader, gw_error *err)
{
    for (uint32_t bucket = 0; bucket < GW_BUCKETS; bucket++)
        if (gw_ckpt_read_bucket(ckpt, table, bucket, reader, err))
            return err->status;
    return GW_OK;
}
