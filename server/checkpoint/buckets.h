/*
 * Tables in a checkpoint. For a table of which it has buckets, an engine's file holds the entries
 * "rows/NAME" and "candidates/NAME", with the records as they lay in memory, bucket after bucket.
 */
#ifndef GW_SERVER_CHECKPOINT_BUCKETS_H
#define GW_SERVER_CHECKPOINT_BUCKETS_H

#include "server/checkpoint/files.h"
#include "server/checkpoint/safetensors.h"

/* A row of "index/NAME", for one bucket. */
typedef struct gw_bucket_row {
    uint64_t bucket, updates, step;
    struct {
        uint64_t count, checksum;
    } sets[GW_SET_COUNT];
} gw_bucket_row;

enum { GW_BUCKET_COLUMNS = sizeof(gw_bucket_row) / sizeof(uint64_t) };

typedef struct gw_stored_bucket {
    gw_bucket_row row;
    size_t part; /* counted from 1 */
    uint64_t offsets[GW_SET_COUNT];
    uint64_t first, end; /* in a model, the range of the table's rows that has all of its own */
} gw_stored_bucket;

extern const char *const gw_set_names[GW_SET_COUNT];

/* ---- buckets_write.c. `offsets` count from the end of the header. ---- */

void gw_buckets_place(const gw_ckpt_slice *slice, gw_st_builder *builder,
                      uint64_t offsets[GW_SET_COUNT]);

/* Writes the next bucket, moves the offsets past it, and fills in its row. */
gw_status gw_bucket_save(const gw_ckpt_chunk *chunk, gw_file *file, uint64_t header_bytes,
                         uint64_t offsets[GW_SET_COUNT], gw_bucket_row *row, gw_error *err);

/* ---- buckets_read.c ---- */

/* Checks a part's index of a table against its other entries, and notes where the buckets lie. */
gw_status gw_buckets_locate(gw_ckpt *ckpt, size_t part, const gw_ckpt_tensor *table,
                            const gw_file *file, const gw_st_header *header,
                            const gw_bucket_row *rows, size_t count, gw_error *err);

/* Once all parts are loaded. */
gw_status gw_buckets_check_whole(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, gw_error *err);

/* ---- buckets_export.c: the entries "NAME.ids" and "NAME.rows" of an export ---- */

#define GW_EXPORT_IDS ".ids"
#define GW_EXPORT_ROWS ".rows"

typedef struct gw_table_export {
    uint64_t count, ids, rows; /* the last two are offsets from the end of the header */
} gw_table_export;

/* Counts the rows that have not expired, and checks that no tensor has those names. */
gw_status gw_table_export_plan(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                               gw_table_export *plan, gw_error *err);
void gw_table_export_place(const gw_ckpt_tensor *table, bool ids, gw_st_builder *builder,
                           gw_table_export *plan);
gw_status gw_table_export_write(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                                const gw_table_export *plan, gw_file *file, uint64_t header_bytes,
                                gw_error *err);

#endif
