#include "server/checkpoint/model.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config/options.h"
#include "common/math/recast.h"
#include "server/checkpoint/model_files.h"
#include "server/checkpoint/model_tables.h"
#include "server/checkpoint/part.h"
#include "server/checkpoint/safetensors_read.h"

/* A model has no chunks; this is only the size of the pieces in which tools read it. */
enum { MODEL_CHUNK_ELEMENTS = 1 << 16 };

/* Finds NAME followed by `suffix` in any of the files, and says where it lies. NULL if absent. */
static const gw_st_entry *find(const gw_ckpt *ckpt, const char *name, const char *suffix,
                               gw_stored_slice *slice)
{
    char key[GW_PART_KEY_BYTES];
    snprintf(key, sizeof key, "%s%s", name, suffix);
    for (size_t i = 0; i < ckpt->file_count; i++) {
        const gw_st_entry *entry = gw_st_find(&ckpt->files[i].header, key);
        if (!entry)
            continue;
        *slice = (gw_stored_slice){.part = i,
                                   .rows = entry->shape[0],
                                   .planes[GW_PLANE_VALUES] = entry->offset,
                                   .type = entry->type};
        return entry;
    }
    return NULL;
}

/* Whether the entry is the NAME.rows or the NAME.ids of an exported table, and if so its NAME. */
static bool is_of_table(const gw_ckpt *ckpt, const gw_st_entry *entry, char name[GW_MAX_NAME + 1])
{
    const char *suffix = strrchr(entry->name, '.');
    if (!suffix || suffix - entry->name > GW_MAX_NAME ||
        (strcmp(suffix, GW_EXPORT_ROWS) != 0 && strcmp(suffix, GW_EXPORT_IDS) != 0))
        return false;
    snprintf(name, GW_MAX_NAME + 1, "%.*s", (int)(suffix - entry->name), entry->name);
    gw_stored_slice unused;
    const gw_st_entry *rows = find(ckpt, name, GW_EXPORT_ROWS, &unused);
    const gw_st_entry *ids = find(ckpt, name, GW_EXPORT_IDS, &unused);
    return rows && rows->ndim == 2 && gw_dtype_is_float(rows->type) && ids && ids->type == GW_U64 &&
           ids->ndim == 1 && ids->shape[0] == rows->shape[0] && !find(ckpt, name, "", &unused);
}

/* Lists the entry as a stored array or as a table, unless no job could have its name or shape. */
static gw_status list_entry(gw_ckpt *ckpt, const gw_st_entry *entry, gw_error *err)
{
    char table[GW_MAX_NAME + 1];
    gw_spec spec = {.name = entry->name, .dtype = entry->type, .ndim = entry->ndim};
    memcpy(spec.shape, entry->shape, sizeof spec.shape);
    gw_spec_set_stored(&spec);
    if (is_of_table(ckpt, entry, table)) {
        if (entry->type == GW_U64)
            return GW_OK;
        spec = (gw_spec){
            .name = table, .dtype = GW_F32, .ndim = 1, .shape = {entry->shape[1]}, .sparse = true};
        if (gw_options_parse("rule=sgd", &spec.options, err))
            return err->status;
    }
    gw_error ignored;
    if (gw_spec_check(&spec, &ignored))
        return GW_OK;
    if (!(spec.name = strdup(spec.name)))
        return gw_io_failed(err, "read", ckpt->path, ENOMEM);
    ckpt->manifest.tensors[ckpt->manifest.tensor_count++] =
        (gw_ckpt_tensor){.spec = spec, .hyper = spec.options.hyper};
    ckpt->left_out -= spec.sparse ? 2 : 1;
    return GW_OK;
}

static gw_status list_tensors(gw_ckpt *ckpt, gw_error *err)
{
    const gw_model_file *end = ckpt->files + ckpt->file_count;
    for (const gw_model_file *file = ckpt->files; file < end; file++)
        ckpt->left_out += file->header.count;
    ckpt->manifest.chunk_elements = MODEL_CHUNK_ELEMENTS;
    ckpt->manifest.tensors = calloc(ckpt->left_out + 1, sizeof *ckpt->manifest.tensors);
    if (!ckpt->manifest.tensors)
        return gw_io_failed(err, "read", ckpt->path, ENOMEM);
    for (const gw_model_file *file = ckpt->files; file < end; file++)
        for (size_t i = 0; i < file->header.count; i++)
            if (list_entry(ckpt, &file->header.entries[i], err))
                return err->status;
    return GW_OK;
}

static gw_status place_tensor(gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_error *err)
{
    const gw_spec *spec = &tensor->spec;
    gw_stored_tensor *stored = gw_ckpt_stored(ckpt, tensor);
    stored->slice_count = spec->sparse ? 2 : 1;
    stored->slices = calloc(stored->slice_count, sizeof *stored->slices);
    if (!stored->slices)
        return gw_io_failed(err, "read", ckpt->path, ENOMEM);
    find(ckpt, spec->name, spec->sparse ? GW_EXPORT_ROWS : "", &stored->slices[GW_SLICE_VALUES]);
    if (!spec->sparse)
        return GW_OK;
    find(ckpt, spec->name, GW_EXPORT_IDS, &stored->slices[GW_SLICE_IDS]);
    return gw_model_index_table(ckpt, tensor, err);
}

gw_status gw_model_load(gw_ckpt *ckpt, gw_error *err)
{
    gw_status status = gw_model_read_headers(ckpt, err);
    if (status == GW_OK)
        status = list_tensors(ckpt, err);
    if (status == GW_OK)
        status = gw_ckpt_index_names(ckpt, ckpt->path, err);
    for (size_t i = 0; i < ckpt->manifest.tensor_count && status == GW_OK; i++)
        status = place_tensor(ckpt, &ckpt->manifest.tensors[i], err);
    for (size_t i = 0; i < ckpt->file_count; i++)
        gw_st_free(&ckpt->files[i].header);
    return status;
}

gw_status gw_model_read(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, const gw_file *file,
                        uint64_t first, uint64_t count, void *out, gw_error *err)
{
    const gw_stored_slice *slice = &gw_ckpt_stored(ckpt, tensor)->slices[GW_SLICE_VALUES];
    size_t size = gw_dtype_size(slice->type);
    uint64_t offset = slice->planes[GW_PLANE_VALUES] + first * size;
    if (slice->type == tensor->spec.dtype)
        return gw_file_read(file, offset, out, count * size, err);
    void *stored = malloc(count * size + 1);
    gw_status status = stored ? gw_file_read(file, offset, stored, count * size, err)
                              : gw_io_failed(err, "read", file->path, ENOMEM);
    if (status == GW_OK)
        status = gw_convert(
            &(gw_stored_floats){file->path, tensor->spec.name, slice->type, stored, first, count},
            (gw_dtype)tensor->spec.dtype, out, err);
    free(stored);
    return status;
}
