/* Presents a plain safetensors file as a checkpoint with values only. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/reader.h"
#include "server/checkpoint/safetensors.h"

/* A model has no chunks; this is only the size of the pieces in which tools read it. */
enum { MODEL_CHUNK_ELEMENTS = 1 << 16 };

/* False if no trainer could declare such a tensor. The name is borrowed. */
static bool describe(const gw_st_entry *entry, const gw_options *options, gw_ckpt_tensor *tensor)
{
    gw_error ignored;
    *tensor = (gw_ckpt_tensor){.spec = {.name = entry->name,
                                        .dtype = entry->type,
                                        .ndim = entry->ndim,
                                        .options = *options},
                               .hyper = options->hyper};
    memcpy(tensor->spec.shape, entry->shape, sizeof entry->shape);
    return entry->type <= GW_I64 && entry->ndim <= GW_MAX_DIMS &&
           gw_spec_check(&tensor->spec, &ignored) == GW_OK;
}

static gw_status list_tensors(gw_ckpt *ckpt, const gw_st_header *header, gw_error *err)
{
    gw_options options; /* of the one rule that has no plane but the values */
    gw_status status = gw_options_parse("rule=average", &options, err);
    if (status != GW_OK)
        return status;
    gw_manifest *manifest = &ckpt->manifest;
    manifest->chunk_elements = MODEL_CHUNK_ELEMENTS;
    manifest->tensors = calloc(header->count + 1, sizeof *manifest->tensors);
    if (!manifest->tensors)
        return gw_io_failed(err, "read", ckpt->path, ENOMEM);
    for (size_t i = 0; i < header->count; i++) {
        gw_ckpt_tensor *tensor = &manifest->tensors[manifest->tensor_count];
        if (!describe(&header->entries[i], &options, tensor))
            continue;
        if (!(tensor->spec.name = strdup(tensor->spec.name)))
            return gw_io_failed(err, "read", ckpt->path, ENOMEM);
        manifest->tensor_count++;
    }
    ckpt->left_out = header->count - manifest->tensor_count;
    return GW_OK;
}

static gw_status place_tensors(gw_ckpt *ckpt, const gw_st_header *header, gw_error *err)
{
    for (size_t i = 0; i < ckpt->manifest.tensor_count; i++) {
        gw_stored_slice *slice = calloc(1, sizeof *slice);
        if (!slice)
            return gw_io_failed(err, "read", ckpt->path, ENOMEM);
        slice->planes[GW_PLANE_VALUES] =
            gw_st_find(header, ckpt->manifest.tensors[i].spec.name)->offset;
        ckpt->stored[i] = (gw_stored_tensor){.slice_count = 1, .slices = slice};
    }
    return GW_OK;
}

static gw_status adopt(gw_ckpt *ckpt, const gw_st_header *header, gw_error *err)
{
    if (header->is_part)
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s is one engine's part of a checkpoint; name its directory instead",
                       ckpt->path);
    gw_status status = list_tensors(ckpt, header, err);
    if (status == GW_OK)
        status = gw_ckpt_index_names(ckpt, ckpt->path, err);
    return status == GW_OK ? place_tensors(ckpt, header, err) : status;
}

gw_status gw_ckpt_load_model(gw_ckpt *ckpt, gw_error *err)
{
    ckpt->is_model = true;
    gw_file file;
    gw_status status = gw_file_open(&file, ckpt->path, err);
    if (status != GW_OK)
        return status;
    gw_st_header header;
    status = gw_st_read(&file, &header, err);
    gw_file_close(&file);
    if (status != GW_OK)
        return status;
    status = adopt(ckpt, &header, err);
    gw_st_free(&header);
    if (status == GW_OK)
        ckpt->checked[0] = file.stat;
    return status;
}
