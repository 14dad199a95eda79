#include "server/checkpoint/model_tables.h"

#include "server/checkpoint/model.h"

#include <errno.h>
#include <stdlib.h>

enum { WINDOW_IDS = 4096, WINDOW_FLOATS = 1 << 16 };

/* Reads up to WINDOW_IDS ids. */
static gw_status read_ids(const gw_file *file, const gw_stored_slice *ids, uint64_t first,
                          uint64_t count, uint64_t *out, gw_error *err)
{
    return gw_file_read(file, ids->planes[GW_PLANE_VALUES] + first * sizeof *out, out,
                        count * sizeof *out, err);
}

static uint32_t bucket_of(uint64_t id)
{
    return gw_hash_bucket(gw_id_hash(id));
}

gw_status gw_model_index_table(gw_ckpt *ckpt, const gw_ckpt_tensor *table, gw_error *err)
{
    gw_stored_tensor *stored = gw_ckpt_stored(ckpt, table);
    const gw_stored_slice *slice = &stored->slices[GW_SLICE_IDS];
    char path[PATH_MAX];
    gw_file file;
    if (!(stored->buckets = calloc(GW_BUCKETS, sizeof *stored->buckets)))
        return gw_io_failed(err, "read", ckpt->path, ENOMEM);
    if (gw_ckpt_reopen(ckpt, slice->part, path, &file, err))
        return err->status;
    gw_status status = GW_OK;
    for (uint64_t first = 0; first < slice->rows && status == GW_OK; first += WINDOW_IDS) {
        uint64_t ids[WINDOW_IDS], count = GW_MIN(slice->rows - first, (uint64_t)WINDOW_IDS);
        status = read_ids(&file, slice, first, count, ids, err);
        for (uint64_t i = 0; i < count && status == GW_OK; i++) {
            gw_stored_bucket *bucket = &stored->buckets[bucket_of(ids[i])];
            if (!bucket->row.sets[GW_SET_ROWS].count++)
                bucket->first = first + i;
            bucket->end = first + i + 1;
        }
    }
    gw_file_close(&file);
    return status;
}

typedef struct source {
    const gw_ckpt *ckpt;
    const gw_ckpt_tensor *table;
    gw_bucket_reader *reader;
    gw_file ids, rows;
    float *values;  /* WINDOW_FLOATS */
    gw_buf records; /* for the reader */
} source;

/* Gives the reader `count` rows that follow each other in the file, from row `first` on. */
static gw_status pass_run(source *from, const uint64_t *ids, uint64_t first, uint64_t count,
                          gw_error *err)
{
    size_t width = gw_table_width(&from->table->spec);
    if (gw_model_read(from->ckpt, from->table, &from->rows, first * width, count * width,
                      from->values, err))
        return err->status;
    from->records.size = 0;
    for (size_t i = 0; i < count; i++) {
        gw_buf_add(&from->records, &ids[i], sizeof *ids);
        gw_buf_add(&from->records, from->values + i * width, width * sizeof(float));
    }
    if (from->records.failed)
        return gw_io_failed(err, "read", from->rows.path, ENOMEM);
    gw_bucket_reader *reader = from->reader;
    return reader->take ? reader->take(reader, GW_SET_ROWS, gw_buf_bytes(&from->records), err)
                        : GW_OK;
}

static gw_status pass_bucket(source *from, uint32_t bucket, gw_error *err)
{
    _Static_assert((int)WINDOW_FLOATS >= (int)GW_MAX_WIDTH, "holds any row");
    const gw_stored_tensor *stored = gw_ckpt_stored(from->ckpt, from->table);
    uint64_t end = stored->buckets[bucket].end;
    uint64_t longest = WINDOW_FLOATS / gw_table_width(&from->table->spec);
    for (uint64_t first = stored->buckets[bucket].first; first < end; first += WINDOW_IDS) {
        uint64_t ids[WINDOW_IDS], count = GW_MIN(end - first, (uint64_t)WINDOW_IDS);
        if (read_ids(&from->ids, &stored->slices[GW_SLICE_IDS], first, count, ids, err))
            return err->status;
        for (uint64_t at = 0, run; at < count; at += GW_MAX(run, UINT64_C(1))) {
            for (run = 0; run < longest && at + run < count && bucket_of(ids[at + run]) == bucket;)
                run++;
            if (run && pass_run(from, ids + at, first + at, run, err))
                return err->status;
        }
    }
    return GW_OK;
}

gw_status gw_model_read_bucket(const gw_ckpt *ckpt, const gw_ckpt_tensor *table, uint32_t bucket,
                               gw_bucket_reader *reader, gw_error *err)
{
    const gw_stored_slice *slices = gw_ckpt_stored(ckpt, table)->slices;
    char ids_path[PATH_MAX], rows_path[PATH_MAX];
    source from = {.ckpt = ckpt, .table = table, .reader = reader};
    if (gw_ckpt_reopen(ckpt, slices[GW_SLICE_IDS].part, ids_path, &from.ids, err))
        return err->status;
    gw_status status =
        gw_ckpt_reopen(ckpt, slices[GW_SLICE_VALUES].part, rows_path, &from.rows, err);
    if (status == GW_OK) {
        from.values = malloc(WINDOW_FLOATS * sizeof *from.values);
        status = from.values ? pass_bucket(&from, bucket, err)
                             : gw_io_failed(err, "read", rows_path, ENOMEM);
        gw_file_close(&from.rows);
    }
    free(from.values);
    gw_buf_free(&from.records);
    gw_file_close(&from.ids);
    return status;
}
