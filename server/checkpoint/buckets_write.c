#include "server/checkpoint/buckets_write.h"

#include <errno.h>
#include <xxhash.h>

#include "server/checkpoint/part.h"
#include "server/store/bucket.h"

void gw_buckets_place(const gw_ckpt_slice *slice, gw_st_builder *builder,
                      uint64_t offsets[GW_SET_COUNT])
{
    gw_record_format format = gw_record_format_of(slice->spec);
    for (gw_record_set set = 0; set < GW_SET_COUNT; set++) {
        char key[GW_PART_KEY_BYTES];
        uint64_t shape[2] = {0, format.sizes[set] / sizeof(float)};
        for (size_t i = 0; i < slice->chunk_count; i++)
            shape[0] += slice->chunks[i].bucket->sets[set].count;
        gw_part_key(gw_set_names[set], slice->spec->name, key);
        offsets[set] = gw_st_add(builder, key, GW_F32, 2, shape);
    }
}

gw_status gw_bucket_save(const gw_ckpt_chunk *chunk, gw_file *file, uint64_t header_bytes,
                         uint64_t offsets[GW_SET_COUNT], gw_bucket_row *row, gw_error *err)
{
    XXH3_state_t *hash = XXH3_createState();
    gw_status status = hash ? GW_OK : gw_io_failed(err, "write", file->path, ENOMEM);
    *row = (gw_bucket_row){
        .bucket = chunk->index, .updates = chunk->updates, .step = chunk->bucket->step};
    for (gw_record_set set = 0; set < GW_SET_COUNT && status == GW_OK; set++) {
        const gw_held_records *records = &chunk->bucket->sets[set];
        XXH3_64bits_reset(hash);
        for (size_t i = 0; i < records->page_count && status == GW_OK; i++) {
            gw_bytes page = records->pages[i];
            XXH3_64bits_update(hash, page.data, page.size);
            status = gw_file_write(file, header_bytes + offsets[set], page.data, page.size, err);
            offsets[set] += page.size;
        }
        row->sets[set].count = records->count;
        row->sets[set].checksum = XXH3_64bits_digest(hash);
    }
    XXH3_freeState(hash);
    return status;
}
