#include "server/checkpoint/safetensors_read.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/json.h"
#include "server/checkpoint/part.h"

static gw_status visit_metadata(void *context, const char *key, gw_json *json, gw_error *err)
{
    gw_st_header *header = context;
    json_t *value;
    gw_status status = gw_json_string(json, &value, err);
    if (status == GW_OK && strcmp(key, "format") == 0)
        header->is_part = strcmp(json_string_value(value), GW_PART_FORMAT) == 0;
    json_decref(value);
    return status;
}

/* Some writers say that they have no metadata with a null. */
static gw_status read_metadata(gw_st_header *header, gw_json *json, gw_error *err)
{
    size_t start = json->at;
    json_t *value;
    bool is_null = gw_json_value(json, &value, err) == GW_OK && json_is_null(value);
    json_decref(value);
    if (is_null)
        return GW_OK;
    json->at = start;
    return gw_json_object(json, visit_metadata, header, err);
}

static bool decode_shape(const json_t *shape, gw_st_entry *entry)
{
    uint64_t bits = gw_dtype_bits(entry->type);
    bool overflow = false, empty = false;
    entry->ndim = (uint32_t)json_array_size(shape);
    for (size_t i = 0; i < entry->ndim; i++) {
        uint64_t size;
        if (!gw_json_number(json_array_get(shape, i), INT64_MAX, &size))
            return false;
        if (i < GW_MAX_DIMS)
            entry->shape[i] = size;
        overflow |= __builtin_mul_overflow(bits, size, &bits);
        empty |= size == 0;
    }
    bool fits = entry->type == GW_UNKNOWN_DTYPE ||
                (bits % 8 == 0 && bits / 8 == entry->bytes && (empty || !overflow));
    return json_is_array(shape) && fits;
}

static bool decode_entry(const json_t *value, uint64_t data_start, gw_st_entry *entry)
{
    const char *type = json_string_value(json_object_get(value, "dtype"));
    const json_t *range = json_object_get(value, "data_offsets");
    uint64_t begin, end;
    if (!type || json_array_size(range) != 2 ||
        !gw_json_number(json_array_get(range, 1), INT64_MAX, &end) ||
        !gw_json_number(json_array_get(range, 0), end, &begin))
        return false;
    entry->type = gw_dtype_parse(type);
    entry->offset = data_start + begin;
    entry->bytes = end - begin;
    return decode_shape(json_object_get(value, "shape"), entry);
}

static gw_status append(gw_st_header *header, const char *name, gw_st_entry *entry, gw_error *err)
{
    gw_st_entry *entries = gw_list_grow(header->entries, header->count, sizeof *entries);
    if (entries)
        header->entries = entries;
    if (!entries || !(entry->name = strdup(name)))
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    entries[header->count++] = *entry;
    return GW_OK;
}

static gw_status visit_entry(void *context, const char *key, gw_json *json, gw_error *err)
{
    gw_st_header *header = context;
    if (strcmp(key, GW_ST_METADATA) == 0)
        return read_metadata(header, json, err);
    json_t *value;
    gw_status status = gw_json_value(json, &value, err);
    if (status != GW_OK)
        return status;
    gw_st_entry entry = {0};
    bool valid = decode_entry(value, header->bytes, &entry);
    json_decref(value);
    if (!valid)
        return gw_fail(err, GW_ERR_STORAGE, "'%s' lacks a type, shape and offsets that agree",
                       gw_shown(key).text);
    return append(header, key, &entry, err);
}

static int compare_offsets(const void *left, const void *right)
{
    const gw_st_entry *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    return strcmp(a->name, b->name);
}

static int compare_names(const void *left, const void *right)
{
    const gw_st_entry *const *a = left, *const *b = right;
    return strcmp((*a)->name, (*b)->name);
}

static gw_status check_coverage(gw_st_header *header, uint64_t file_bytes, gw_error *err)
{
    if (header->count > 0)
        qsort(header->entries, header->count, sizeof *header->entries, compare_offsets);
    uint64_t end = header->bytes;
    for (size_t i = 0; i < header->count; i++) {
        const gw_st_entry *entry = &header->entries[i];
        if (entry->offset != end)
            return gw_fail(err, GW_ERR_STORAGE, "'%s' does not start where the data before it ends",
                           gw_shown(entry->name).text);
        end += entry->bytes;
    }
    if (end != file_bytes)
        return gw_fail(err, GW_ERR_STORAGE,
                       "it has %" PRIu64 " bytes and its header describes %" PRIu64, file_bytes,
                       end);
    return GW_OK;
}

static gw_status sort_names(gw_st_header *header, gw_error *err)
{
    header->by_name = calloc(header->count + 1, sizeof *header->by_name);
    if (!header->by_name)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    for (size_t i = 0; i < header->count; i++)
        header->by_name[i] = &header->entries[i];
    qsort(header->by_name, header->count, sizeof *header->by_name, compare_names);
    for (size_t i = 1; i < header->count; i++)
        if (compare_names(&header->by_name[i - 1], &header->by_name[i]) == 0)
            return gw_fail(err, GW_ERR_STORAGE, "'%s' appears twice",
                           gw_shown(header->by_name[i]->name).text);
    return GW_OK;
}

static gw_status parse(const gw_file *file, gw_st_header *header, gw_error *err)
{
    gw_json json = {.text = header->raw, .size = header->bytes, .at = sizeof(uint64_t)};
    gw_status status = gw_json_object(&json, visit_entry, header, err);
    if (status == GW_OK)
        status = gw_json_end(&json, err);
    if (status == GW_OK)
        status = check_coverage(header, (uint64_t)file->stat.st_size, err);
    if (status == GW_OK)
        status = sort_names(header, err);
    if (status == GW_ERR_LIMIT)
        return gw_io_failed(err, "read", file->path, ENOMEM);
    return status == GW_OK ? GW_OK : gw_io_damaged(err, file->path, "%s", err->text);
}

static gw_status read_length(const gw_file *file, uint64_t *length, gw_error *err)
{
    uint64_t file_bytes = (uint64_t)file->stat.st_size;
    *length = UINT64_MAX;
    if (file_bytes >= sizeof *length && gw_file_read(file, 0, length, sizeof *length, err) != GW_OK)
        return err->status;
    if (*length > GW_ST_MAX_HEADER)
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s does not start like a safetensors file; name a checkpoint's directory "
                       "or a safetensors model, or replace the file if it is damaged",
                       file->path);
    if (*length > file_bytes - sizeof *length)
        return gw_io_damaged(err, file->path, "it ends inside its header");
    return GW_OK;
}

gw_status gw_st_read(const gw_file *file, gw_st_header *header, gw_error *err)
{
    *header = (gw_st_header){0};
    uint64_t length;
    gw_status status = read_length(file, &length, err);
    if (status != GW_OK)
        return status;
    header->bytes = sizeof length + length;
    header->raw = malloc(header->bytes);
    if (!header->raw)
        return gw_io_failed(err, "read", file->path, ENOMEM);
    status = gw_file_read(file, 0, header->raw, header->bytes, err);
    if (status == GW_OK)
        status = parse(file, header, err);
    if (status != GW_OK)
        gw_st_free(header);
    return status;
}

void gw_st_free(gw_st_header *header)
{
    for (size_t i = 0; i < header->count; i++)
        free(header->entries[i].name);
    free(header->entries);
    free(header->by_name);
    free(header->raw);
    *header = (gw_st_header){0};
}

const gw_st_entry *gw_st_find(const gw_st_header *header, const char *name)
{
    const gw_st_entry wanted = {.name = (char *)name}, *key = &wanted;
    const gw_st_entry **found =
        bsearch(&key, header->by_name, header->count, sizeof *header->by_name, compare_names);
    return found ? *found : NULL;
}
