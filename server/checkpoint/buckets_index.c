#include "server/checkpoint/buckets_index.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "server/checkpoint/part.h"
#include "server/checkpoint/safetensors_read.h"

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
