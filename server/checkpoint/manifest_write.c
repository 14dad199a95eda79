#include "server/checkpoint/manifest_write.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/config/options.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/json.h"

static json_t *encode_tensor(const gw_manifest *manifest, size_t i)
{
    const gw_ckpt_tensor *tensor = &manifest->tensors[i];
    const gw_spec *spec = &tensor->spec;
    if (spec->stored)
        return json_pack("{s:s, s:b, s:s, s:o}", "name", spec->name, "stored", true, "dtype",
                         gw_dtype_code(spec->dtype), "shape",
                         gw_json_numbers(spec->shape, spec->ndim));
    char declared[GW_OPTIONS_TEXT], current[GW_OPTIONS_TEXT];
    gw_options options = spec->options;
    gw_options_format(&options, declared);
    options.hyper = tensor->hyper;
    gw_options_format(&options, current);
    return json_pack("{s:s, s:o*, s:s, s:o, s:I, s:s, s:s}", "name", spec->name, "table",
                     spec->sparse ? json_true() : NULL, "dtype", gw_dtype_code(spec->dtype),
                     "shape", gw_json_numbers(spec->shape, spec->ndim), "step",
                     (json_int_t)tensor->step, "declared", declared, "current", current);
}

static json_t *encode_hex(uint64_t number)
{
    return json_sprintf("%016" PRIx64, number);
}

static json_t *encode_id(uint64_t id)
{
    return id ? encode_hex(id) : json_null();
}

static json_t *encode_part(const gw_manifest *manifest, size_t i)
{
    const gw_ckpt_part *part = &manifest->parts[i];
    return json_pack("{s:I, s:I, s:o}", "engine", (json_int_t)part->engine, "bytes",
                     (json_int_t)part->bytes, "checksum", encode_hex(part->checksum));
}

static json_t *encode_attached(const gw_manifest *manifest, size_t i)
{
    static const char digits[] = "0123456789abcdef";
    const gw_ckpt_attached *attached = &manifest->attached[i];
    const unsigned char *data = attached->data;
    char *hex = calloc((size_t)attached->bytes + 1, 2);
    if (!hex)
        return NULL;
    for (size_t at = 0; at < attached->bytes; at++) {
        hex[2 * at] = digits[data[at] >> 4];
        hex[2 * at + 1] = digits[data[at] & 15];
    }
    json_t *value = json_pack("{s:I, s:s}", "rank", (json_int_t)attached->rank, "hex", hex);
    free(hex);
    return value;
}

static json_t *encode_alias(const gw_manifest *manifest, size_t i)
{
    const gw_ckpt_alias *alias = &manifest->aliases[i];
    return json_pack("{s:s, s:s}", "name", alias->name, "target", alias->target);
}

static json_t *encode_list(const gw_manifest *manifest, size_t count,
                           json_t *(*encode)(const gw_manifest *, size_t))
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(array, encode(manifest, i)) != 0) {
            json_decref(array);
            return NULL;
        }
    return array;
}

json_t *gw_manifest_json(const gw_manifest *manifest)
{
    json_t *tensors = encode_list(manifest, manifest->tensor_count, encode_tensor);
    json_t *parts = encode_list(manifest, manifest->part_count, encode_part);
    json_t *attached = encode_list(manifest, manifest->attached_count, encode_attached);
    json_t *root = json_pack(
        "{s:o, s:o, s:o, s:b, s:I, s:I, s:I, s:o, s:o, s:o}", "id", encode_id(manifest->id),
        "parent", encode_id(manifest->parent), "job", encode_id(manifest->job), "mid_iteration",
        manifest->mid_iteration, "step", (json_int_t)manifest->step, "chunk_elements",
        (json_int_t)manifest->chunk_elements, "trainers", (json_int_t)manifest->trainers, "tensors",
        tensors, "parts", parts, "attached", attached);
    bool failed =
        (manifest->alias_count &&
         json_object_set_new(root, "aliases",
                             encode_list(manifest, manifest->alias_count, encode_alias))) ||
        (manifest->lacks_local_state &&
         json_object_set_new(root, "lacks_local_state", json_true()));
    if (!failed)
        return root;
    json_decref(root);
    return NULL;
}

void gw_manifest_set_checksum(char *text, size_t bytes, int version)
{
    char start[GW_MANIFEST_HASHED_FROM + 1];
    uint64_t checksum =
        XXH3_64bits(text + GW_MANIFEST_HASHED_FROM, bytes - GW_MANIFEST_HASHED_FROM);
    snprintf(start, sizeof start,
             GW_MANIFEST_SIGNATURE "%d" GW_MANIFEST_AFTER_VERSION "%016" PRIx64, version, checksum);
    memcpy(text, start, GW_MANIFEST_HASHED_FROM);
}

/* Returns the file's whole text, which the caller frees, or NULL. */
static char *encode(const gw_manifest *manifest)
{
    json_t *root = gw_manifest_json(manifest);
    char *members = json_dumps(root, JSON_INDENT(2) | JSON_EMBED), *text = NULL;
    json_decref(root);
    if (members && asprintf(&text, "%*s\",%s}\n", GW_MANIFEST_HASHED_FROM, "", members) < 0)
        text = NULL;
    free(members);
    if (text)
        gw_manifest_set_checksum(text, strlen(text), GW_MANIFEST_VERSION);
    return text;
}

gw_status gw_manifest_write(const char *path, const gw_manifest *manifest, gw_error *err)
{
    char *text = encode(manifest);
    if (!text)
        return gw_fail(err, GW_ERR_STORAGE,
                       "cannot write %s: a tensor's name is not UTF-8, or memory ran out", path);
    size_t bytes = strlen(text);
    gw_file file;
    gw_status status = gw_file_create(&file, path, bytes, err);
    if (status == GW_OK)
        status = gw_file_finish(&file, gw_file_write(&file, 0, text, bytes, err), err);
    free(text);
    return status;
}
