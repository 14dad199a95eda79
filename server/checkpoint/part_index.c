#include "server/checkpoint/part_index.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "server/checkpoint/buckets_index.h"
#include "server/checkpoint/json.h"
#include "server/checkpoint/part.h"
#include "server/checkpoint/safetensors_read.h"

enum { BATCH_ROWS = 256 };

/* Streams the rows of one index. */
typedef struct row_reader {
    const gw_file *file;
    const gw_stored_slice *slice;
    size_t columns;
    uint64_t batch[BATCH_ROWS * GW_ROW_MAX];
} row_reader;

static void rows_begin(row_reader *rows, const gw_file *file, const gw_spec *spec,
                       const gw_stored_slice *slice)
{
    rows->file = file;
    rows->slice = slice;
    rows->columns = gw_part_column(spec, GW_PLANE_COUNT);
}

/* Returns row `at`, or NULL on failure. Rows must be asked for in order, from 0. */
static const uint64_t *rows_get(row_reader *rows, uint64_t at, gw_error *err)
{
    size_t row_bytes = rows->columns * sizeof(uint64_t);
    uint64_t left = rows->slice->rows - at;
    if (at % BATCH_ROWS == 0 &&
        gw_file_read(rows->file, rows->slice->index + at * row_bytes, rows->batch,
                     (left < BATCH_ROWS ? left : BATCH_ROWS) * row_bytes, err) != GW_OK)
        return NULL;
    return rows->batch + at % BATCH_ROWS * rows->columns;
}

typedef struct loader {
    gw_ckpt *ckpt;
    size_t part;
    const gw_file *file;
    gw_st_header header;
    XXH3_state_t *hash;
    size_t entries_used;
} loader;

static gw_status disagrees(const loader *load, const char *entry, gw_error *err)
{
    return gw_io_damaged(err, load->file->path, "its entry '%s' does not agree with the manifest",
                         gw_shown(entry).text);
}

/* Hashes an index, checks that its chunks exist and rise, and counts their elements. */
static gw_status scan_index(loader *load, const gw_spec *spec, const gw_stored_slice *slice,
                            uint64_t *elements, gw_error *err)
{
    row_reader rows;
    rows_begin(&rows, load->file, spec, slice);
    for (uint64_t at = 0, lowest = 0; at < slice->rows; at++) {
        const uint64_t *row = rows_get(&rows, at, err);
        if (!row)
            return err->status;
        uint64_t chunk = row[GW_ROW_CHUNK];
        uint64_t size = gw_part_chunk_size(spec, load->ckpt->manifest.chunk_elements, chunk);
        if (size == 0 || chunk < lowest)
            return gw_io_damaged(err, load->file->path,
                                 "chunk %" PRIu64 " of '%s' is repeated, or out of order or range",
                                 chunk, gw_shown(spec->name).text);
        lowest = chunk + 1;
        *elements += size;
        XXH3_64bits_update(load->hash, row, rows.columns * sizeof *row);
    }
    return GW_OK;
}

static gw_status find_planes(loader *load, const gw_spec *spec, uint64_t elements,
                             gw_stored_slice *slice, gw_error *err)
{
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        if (!gw_plane_name(spec, plane))
            continue;
        char key[GW_PART_KEY_BYTES];
        gw_part_key(gw_plane_name(spec, plane), spec->name, key);
        const gw_st_entry *entry = gw_st_find(&load->header, key);
        if (!entry || entry->type != gw_plane_dtype(spec, plane) || entry->ndim != 1 ||
            entry->shape[0] != elements)
            return disagrees(load, key, err);
        slice->planes[plane] = entry->offset;
        load->entries_used++;
    }
    return GW_OK;
}

static gw_status load_buckets(loader *load, const gw_st_entry *index, const gw_ckpt_tensor *table,
                              gw_error *err)
{
    gw_bucket_row rows[GW_BUCKETS];
    if (index->type != GW_U64 || index->ndim != 2 || index->shape[0] > GW_BUCKETS ||
        index->shape[1] != GW_BUCKET_COLUMNS)
        return disagrees(load, index->name, err);
    if (gw_file_read(load->file, index->offset, rows, index->bytes, err))
        return err->status;
    XXH3_64bits_update(load->hash, rows, index->bytes);
    load->entries_used += 1 + GW_SET_COUNT;
    return gw_buckets_locate(load->ckpt, load->part, table, load->file, &load->header, rows,
                             index->shape[0], err);
}

static gw_status load_slice(loader *load, const gw_st_entry *index, const char *name, gw_error *err)
{
    const gw_ckpt_tensor *tensor = gw_ckpt_find(load->ckpt, name);
    if (tensor && tensor->spec.sparse)
        return load_buckets(load, index, tensor, err);
    if (!tensor || index->type != GW_U64 || index->ndim != 2 || index->shape[0] > UINT32_MAX ||
        index->shape[1] != gw_part_column(&tensor->spec, GW_PLANE_COUNT))
        return disagrees(load, index->name, err);
    load->entries_used++;

    gw_stored_slice slice = {.part = load->part, .rows = index->shape[0], .index = index->offset};
    uint64_t elements = 0;
    gw_status status = scan_index(load, &tensor->spec, &slice, &elements, err);
    if (status == GW_OK)
        status = find_planes(load, &tensor->spec, elements, &slice, err);
    if (status != GW_OK)
        return status;

    gw_stored_tensor *stored = &load->ckpt->stored[tensor - load->ckpt->manifest.tensors];
    gw_stored_slice *slices = gw_list_grow(stored->slices, stored->slice_count, sizeof *slices);
    if (!slices)
        return gw_io_failed(err, "read", load->file->path, ENOMEM);
    stored->slices = slices;
    slices[stored->slice_count++] = slice;
    return GW_OK;
}

static gw_status load_slices(loader *load, uint64_t *checksum, gw_error *err)
{
    static const char prefix[] = GW_PART_INDEX "/";
    XXH3_64bits_reset(load->hash);
    XXH3_64bits_update(load->hash, load->header.raw, load->header.bytes);
    for (size_t i = 0; i < load->header.count; i++) {
        const gw_st_entry *entry = &load->header.entries[i];
        if (strncmp(entry->name, prefix, strlen(prefix)) != 0)
            continue;
        gw_status status = load_slice(load, entry, entry->name + strlen(prefix), err);
        if (status != GW_OK)
            return status;
    }
    /* No checksum would cover the bytes of any other entry. */
    if (load->entries_used != load->header.count)
        return gw_io_damaged(err, load->file->path, "it has entries that belong to no index");
    *checksum = XXH3_64bits_digest(load->hash);
    return GW_OK;
}

gw_status gw_ckpt_load_part(gw_ckpt *ckpt, size_t part, const gw_file *file, uint64_t *checksum,
                            gw_error *err)
{
    loader load = {.ckpt = ckpt, .part = part, .file = file};
    gw_status status = gw_st_read(file, &load.header, err);
    if (status != GW_OK)
        return status;
    load.hash = XXH3_createState();
    status = load.hash ? load_slices(&load, checksum, err)
                       : gw_io_failed(err, "read", file->path, ENOMEM);
    XXH3_freeState(load.hash);
    gw_st_free(&load.header);
    return status;
}

static gw_status doubled(const gw_ckpt *ckpt, size_t tensor, uint64_t chunk, const gw_file *file,
                         gw_error *err)
{
    const gw_stored_tensor *stored = &ckpt->stored[tensor];
    size_t part = stored->slices[stored->chunks[chunk].slice - 1].part;
    char other[PATH_MAX];
    if (gw_part_path(ckpt->path, ckpt->manifest.parts[part].engine, other, err) != GW_OK)
        return err->status;
    return gw_io_damaged(err, file->path, "it has chunk %" PRIu64 " of '%s', and so has %s", chunk,
                         gw_shown(ckpt->manifest.tensors[tensor].spec.name).text, other);
}

static gw_status map_rows(gw_ckpt *ckpt, size_t tensor, uint32_t slice, const gw_file *file,
                          gw_error *err)
{
    const gw_spec *spec = &ckpt->manifest.tensors[tensor].spec;
    gw_stored_tensor *stored = &ckpt->stored[tensor];
    uint64_t count = gw_part_chunk_count(spec, ckpt->manifest.chunk_elements);
    row_reader rows;
    rows_begin(&rows, file, spec, &stored->slices[slice]);
    for (uint32_t at = 0; at < rows.slice->rows; at++) {
        const uint64_t *row = rows_get(&rows, at, err);
        if (!row)
            return err->status;
        uint64_t chunk = row[GW_ROW_CHUNK];
        if (chunk >= count)
            return gw_io_damaged(err, file->path, "it changed while it was read");
        if (stored->chunks[chunk].slice != 0)
            return doubled(ckpt, tensor, chunk, file, err);
        stored->chunks[chunk] = (gw_stored_chunk){.slice = slice + 1, .row = at};
    }
    return GW_OK;
}

static gw_status map_slice(gw_ckpt *ckpt, size_t tensor, uint32_t slice, gw_error *err)
{
    char path[PATH_MAX];
    gw_file file;
    gw_status status =
        gw_ckpt_reopen(ckpt, ckpt->stored[tensor].slices[slice].part, path, &file, err);
    if (status != GW_OK)
        return status;
    status = map_rows(ckpt, tensor, slice, &file, err);
    gw_file_close(&file);
    return status;
}

/* With enough rows and no chunk twice, none is missing. Counting first bounds the allocation. */
static gw_status map_tensor(gw_ckpt *ckpt, size_t tensor, gw_error *err)
{
    const gw_spec *spec = &ckpt->manifest.tensors[tensor].spec;
    gw_stored_tensor *stored = &ckpt->stored[tensor];
    uint64_t count = gw_part_chunk_count(spec, ckpt->manifest.chunk_elements), rows = 0;
    for (size_t i = 0; i < stored->slice_count; i++)
        rows += stored->slices[i].rows;
    if (rows < count)
        return gw_fail(err, GW_ERR_STORAGE,
                       "the files that %s/" GW_MANIFEST_NAME " lists hold only %" PRIu64
                       " of the %" PRIu64 " chunks of '%s'; use another checkpoint",
                       ckpt->path, rows, count, gw_shown(spec->name).text);
    stored->chunks = calloc(count + 1, sizeof *stored->chunks);
    if (!stored->chunks)
        return gw_io_failed(err, "read", ckpt->path, ENOMEM);
    gw_status status = GW_OK;
    for (uint32_t i = 0; i < stored->slice_count && status == GW_OK; i++)
        status = map_slice(ckpt, tensor, i, err);
    return status;
}

gw_status gw_ckpt_map_chunks(gw_ckpt *ckpt, gw_error *err)
{
    gw_status status = GW_OK;
    for (size_t i = 0; i < ckpt->manifest.tensor_count && status == GW_OK; i++)
        status = ckpt->manifest.tensors[i].spec.sparse
                     ? gw_buckets_check_whole(ckpt, &ckpt->manifest.tensors[i], err)
                     : map_tensor(ckpt, i, err);
    return status;
}
