#include "server/checkpoint/buckets_read.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

#include "server/checkpoint/model_tables.h"
#include "server/checkpoint/part.h"

enum { WINDOW_BYTES = 256 << 10 };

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
