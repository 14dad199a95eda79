#include "server/checkpoint/safetensors_write.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/json.h"
#include "server/checkpoint/safetensors_read.h"

gw_st_builder gw_st_begin(const char *format, const char *key, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    return (gw_st_builder){
        .root = json_pack("{s:{s:s, s:s}}", GW_ST_METADATA, "format", format, key, text)};
}

uint64_t gw_st_add(gw_st_builder *builder, const char *name, uint32_t type, size_t ndim,
                   const uint64_t *shape)
{
    uint64_t bits = gw_dtype_bits(type);
    for (size_t i = 0; i < ndim; i++)
        bits *= shape[i];
    uint64_t bytes = bits / 8;
    uint64_t range[2] = {builder->data_bytes, builder->data_bytes + bytes};
    builder->data_bytes += bytes;

    json_t *entry =
        json_pack("{s:s, s:o, s:o}", "dtype", gw_dtype_code(type), "shape",
                  gw_json_numbers(shape, ndim), "data_offsets", gw_json_numbers(range, 2));
    if (json_object_set_new(builder->root, name, entry) != 0) {
        json_decref(builder->root);
        builder->root = NULL;
    }
    return range[0];
}

static gw_status encode(const json_t *root, const char *path, gw_st_header *header, gw_error *err)
{
    size_t text_bytes = json_dumpb(root, NULL, 0, JSON_COMPACT);
    uint64_t padded = (text_bytes + 7) / 8 * 8;
    if (text_bytes == 0)
        return gw_fail(err, GW_ERR_STORAGE,
                       "cannot write %s: a tensor's name is not UTF-8, or memory ran out", path);
    if (padded > GW_ST_MAX_HEADER)
        return gw_fail(err, GW_ERR_STORAGE,
                       "cannot write %s: its header needs %" PRIu64 " bytes and safetensors allows "
                       "%d; use fewer tensors in a file, or shorter names",
                       path, padded, GW_ST_MAX_HEADER);
    header->bytes = sizeof padded + padded;
    header->raw = malloc(header->bytes);
    if (!header->raw)
        return gw_io_failed(err, "write", path, ENOMEM);
    memcpy(header->raw, &padded, sizeof padded);
    memset(header->raw + sizeof padded, ' ', padded);
    if (json_dumpb(root, header->raw + sizeof padded, text_bytes, JSON_COMPACT) != text_bytes)
        return gw_io_failed(err, "write", path, ENOMEM);
    return GW_OK;
}

static gw_status create(const gw_st_header *header, uint64_t data_bytes, const char *path,
                        gw_file *file, gw_error *err)
{
    gw_status status = gw_file_create(file, path, header->bytes + data_bytes, err);
    if (status != GW_OK)
        return status;
    status = gw_file_write(file, 0, header->raw, header->bytes, err);
    return status == GW_OK ? GW_OK : gw_file_finish(file, status, err);
}

gw_status gw_st_create(gw_st_builder *builder, const char *path, gw_file *file,
                       gw_st_header *header, gw_error *err)
{
    *header = (gw_st_header){0};
    gw_status status = encode(builder->root, path, header, err);
    json_decref(builder->root);
    builder->root = NULL;
    if (status == GW_OK)
        status = create(header, builder->data_bytes, path, file, err);
    if (status != GW_OK)
        gw_st_free(header);
    return status;
}
