#include "server/checkpoint/buckets_export.h"

#include <errno.h>
#include <stdio.h>

#include "server/checkpoint/buckets_read.h"
#include "server/checkpoint/part.h"

typedef struct exporter {
    gw_bucket_reader reader;
    gw_record_format format;
    uint64_t count;
    gw_file *file; /* NULL while the rows are only being counted */
    uint64_t ids_at, rows_at;
    gw_buf ids, rows;
} exporter;

static gw_status append(exporter *e, gw_buf *buf, uint64_t *offset, gw_error *err)
{
    size_t size = buf->size;
    if (buf->failed)
        return gw_io_failed(err, "write", e->file->path, ENOMEM);
    buf->size = 0;
    *offset += size;
    return size ? gw_file_write(e->file, *offset - size, buf->data, size, err) : GW_OK;
}

static gw_status take(gw_bucket_reader *reader, gw_record_set set, gw_bytes records, gw_error *err)
{
    exporter *e = GW_OWNER(reader, exporter, reader);
    for (size_t at = 0; set == GW_SET_ROWS && at < records.size; at += e->format.sizes[set]) {
        const char *record = (const char *)records.data + at;
        if (gw_record_expired(&e->format, record, reader->step))
            continue;
        e->count++;
        if (!e->file)
            continue;
        gw_buf_add(&e->ids, record, sizeof(uint64_t));
        gw_buf_add(&e->rows, record + e->format.body, e->format.width * sizeof(float));
    }
    if (e->file && (append(e, &e->ids, &e->ids_at, err) || append(e, &e->rows, &e->rows_at, err)))
        return err->status;
    return GW_OK;
}

static void name_entry(const gw_ckpt_tensor *table, bool ids, char name[GW_PART_KEY_BYTES])
{
    snprintf(name, GW_PART_KEY_BYTES, "%s%s", table->spec.name,
             ids ? GW_EXPORT_IDS : GW_EXPORT_ROWS);
}

gw_status gw_table_export_plan(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                               gw_table_export *plan, gw_error *err)
{
    for (int ids = 0; ids < 2; ids++) {
        char name[GW_PART_KEY_BYTES];
        name_entry(table, ids, name);
        const gw_ckpt_tensor *other = gw_ckpt_find(ckpt, name);
        if (other && !other->spec.sparse)
            return gw_fail(err, GW_ERR_STORAGE,
                           "the table '%s' needs the name '%s', which a tensor has",
                           gw_shown(table->spec.name).text, gw_shown(name).text);
    }
    exporter e = {.reader.take = take, .format = gw_record_format_of(&table->spec)};
    if (e.format.expire_after && gw_ckpt_read_table(ckpt, table, &e.reader, err))
        return err->status;
    plan->count = e.format.expire_after ? e.count : gw_ckpt_rows(ckpt, table);
    return GW_OK;
}

void gw_table_export_place(const gw_ckpt_tensor *table, bool ids, gw_st_builder *builder,
                           gw_table_export *plan)
{
    char name[GW_PART_KEY_BYTES];
    uint64_t shape[2] = {plan->count, gw_table_width(&table->spec)};
    name_entry(table, ids, name);
    if (ids)
        plan->ids = gw_st_add(builder, name, GW_U64, 1, shape);
    else
        plan->rows = gw_st_add(builder, name, GW_F32, 2, shape);
}

gw_status gw_table_export_write(const gw_ckpt *ckpt, const gw_ckpt_tensor *table,
                                const gw_table_export *plan, gw_file *file, uint64_t header_bytes,
                                gw_error *err)
{
    exporter e = {.reader.take = take,
                  .format = gw_record_format_of(&table->spec),
                  .file = file,
                  .ids_at = header_bytes + plan->ids,
                  .rows_at = header_bytes + plan->rows};
    gw_status status = gw_ckpt_read_table(ckpt, table, &e.reader, err);
    gw_buf_free(&e.ids);
    gw_buf_free(&e.rows);
    return status;
}
