/*
 * Writes a table's buckets into a part, straight from their pages. `offsets` say where the next
 * records of each set go, counted from the end of the header.
 */
#ifndef GW_SERVER_CHECKPOINT_BUCKETS_WRITE_H
#define GW_SERVER_CHECKPOINT_BUCKETS_WRITE_H

#include "server/checkpoint/buckets.h"
#include "server/checkpoint/part_write.h"
#include "server/checkpoint/safetensors_write.h"

/* Adds the table's entries to the header, and sets `offsets`. */
void gw_buckets_place(const gw_ckpt_slice *slice, gw_st_builder *builder,
                      uint64_t offsets[GW_SET_COUNT]);

/* Writes the next bucket, moves the offsets past it, and fills in its row. */
gw_status gw_bucket_save(const gw_ckpt_chunk *chunk, gw_file *file, uint64_t header_bytes,
                         uint64_t offsets[GW_SET_COUNT], gw_bucket_row *row, gw_error *err);

#endif
