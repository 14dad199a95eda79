#include "server/checkpoint/manifest_members.h"

#include <stdlib.h>
#include <string.h>

#include "common/config/options.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/json.h"

typedef enum {
    FORMAT,
    VERSION,
    CHECKSUM,
    ID,
    PARENT,
    JOB,
    MID_ITERATION,
    STEP,
    CHUNK_ELEMENTS,
    TRAINERS,
    TENSORS,
    PARTS,
    ATTACHED,
    ALIASES,           /* left out if there are none */
    LACKS_LOCAL_STATE, /* left out unless it is true */
    MEMBER_COUNT
} member;

static const char *const member_names[MEMBER_COUNT] = {
    "format",        "version", "checksum",         "id",       "parent",  "job",
    "mid_iteration", "step",    "chunk_elements",   "trainers", "tensors", "parts",
    "attached",      "aliases", "lacks_local_state"};

typedef struct parser {
    gw_manifest *manifest;
    int version;
    member current;
    bool seen[MEMBER_COUNT];
} parser;

static gw_status out_of_memory(gw_error *err)
{
    return gw_fail(err, GW_ERR_LIMIT, "out of memory");
}

static gw_status wrong(const char *what, gw_error *err)
{
    return gw_fail(err, GW_ERR_STORAGE, "%s is missing or not valid", what);
}

static const char *string_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static bool decode_hex(const char *hex, size_t bytes, unsigned char *out)
{
    for (size_t i = 0; i < 2 * bytes; i++) {
        bool digit = hex[i] >= '0' && hex[i] <= '9';
        if (!digit && (hex[i] < 'a' || hex[i] > 'f'))
            return false;
        int value = digit ? hex[i] - '0' : hex[i] - 'a' + 10;
        out[i / 2] = (unsigned char)(i % 2 ? out[i / 2] | value : value << 4);
    }
    return true;
}

bool gw_manifest_decode_hex(const char *hex, uint64_t *number)
{
    uint64_t big_endian;
    if (!decode_hex(hex, sizeof big_endian, (unsigned char *)&big_endian))
        return false;
    *number = __builtin_bswap64(big_endian);
    return true;
}

static bool decode_hex_string(const json_t *value, uint64_t *number)
{
    return json_string_length(value) == GW_CHECKSUM_DIGITS &&
           gw_manifest_decode_hex(json_string_value(value), number);
}

static bool decode_layout(const json_t *value, gw_spec *spec)
{
    const char *dtype = string_in(value, "dtype");
    const json_t *shape = json_object_get(value, "shape");
    if (!dtype || !json_is_array(shape) || json_array_size(shape) > GW_MAX_DIMS)
        return false;
    spec->sparse = json_is_true(json_object_get(value, "table"));
    spec->dtype = gw_dtype_parse(dtype);
    spec->ndim = (uint32_t)json_array_size(shape);
    for (size_t i = 0; i < spec->ndim; i++)
        if (!gw_json_number(json_array_get(shape, i), INT64_MAX, &spec->shape[i]))
            return false;
    return spec->dtype != GW_UNKNOWN_DTYPE;
}

static gw_status decode_training(const json_t *value, gw_ckpt_tensor *tensor, gw_error *err)
{
    const char *declared = string_in(value, "declared"), *current = string_in(value, "current");
    gw_options options;
    if (!declared || !current ||
        !gw_json_number(json_object_get(value, "step"), INT64_MAX, &tensor->step))
        return wrong("its step or settings", err);
    if (gw_options_parse(declared, &tensor->spec.options, err) != GW_OK ||
        gw_options_parse(current, &options, err) != GW_OK)
        return err->status;
    tensor->hyper = options.hyper;
    return GW_OK;
}

static gw_status decode_tensor(const json_t *value, gw_ckpt_tensor *tensor, gw_error *err)
{
    gw_spec *spec = &tensor->spec;
    spec->name = string_in(value, "name");
    if (!spec->name || !decode_layout(value, spec))
        return wrong("a tensor's name, dtype or shape", err);
    if (json_is_true(json_object_get(value, "stored"))) {
        gw_spec_set_stored(spec);
        tensor->hyper = spec->options.hyper;
    }
    if ((!spec->stored && decode_training(value, tensor, err)) || gw_spec_check(spec, err))
        return gw_fail(err, GW_ERR_STORAGE, "tensor '%s' is not valid (%s)",
                       gw_shown(spec->name).text, gw_shown(err->text).text);
    return GW_OK;
}

static gw_status add_tensor(gw_manifest *manifest, const json_t *value, gw_error *err)
{
    gw_ckpt_tensor tensor = {0};
    if (manifest->tensor_count == GW_MAX_TENSORS)
        return gw_fail(err, GW_ERR_STORAGE, "it lists more than %d tensors", GW_MAX_TENSORS);
    gw_status status = decode_tensor(value, &tensor, err);
    if (status != GW_OK)
        return status;
    gw_ckpt_tensor *list = gw_list_grow(manifest->tensors, manifest->tensor_count, sizeof *list);
    if (list)
        manifest->tensors = list;
    if (!list || !(tensor.spec.name = strdup(tensor.spec.name)))
        return out_of_memory(err);
    list[manifest->tensor_count++] = tensor;
    return GW_OK;
}

static gw_status add_part(gw_manifest *manifest, const json_t *value, gw_error *err)
{
    gw_ckpt_part part;
    uint64_t engine;
    if (!gw_json_number(json_object_get(value, "engine"), UINT32_MAX, &engine) ||
        !gw_json_number(json_object_get(value, "bytes"), INT64_MAX, &part.bytes) ||
        !decode_hex_string(json_object_get(value, "checksum"), &part.checksum))
        return wrong("a part's engine, bytes or checksum", err);
    part.engine = (uint32_t)engine;
    gw_ckpt_part *list = gw_list_grow(manifest->parts, manifest->part_count, sizeof *list);
    if (!list)
        return out_of_memory(err);
    manifest->parts = list;
    list[manifest->part_count++] = part;
    return GW_OK;
}

static gw_status add_attached(gw_manifest *manifest, const json_t *value, gw_error *err)
{
    uint64_t rank;
    const char *hex = string_in(value, "hex");
    if (!gw_json_number(json_object_get(value, "rank"), UINT32_MAX, &rank) || !hex ||
        strlen(hex) % 2 != 0 || strlen(hex) / 2 > GW_MAX_ATTACHED)
        return wrong("a trainer's attached state", err);
    uint32_t bytes = (uint32_t)(strlen(hex) / 2);
    gw_ckpt_attached *list =
        gw_list_grow(manifest->attached, manifest->attached_count, sizeof *list);
    if (!list)
        return out_of_memory(err);
    manifest->attached = list;
    unsigned char *data = malloc(bytes + 1);
    if (!data)
        return out_of_memory(err);
    list[manifest->attached_count++] = (gw_ckpt_attached){(uint32_t)rank, bytes, data};
    return decode_hex(hex, bytes, data) ? GW_OK : wrong("a trainer's attached state", err);
}

static gw_status add_alias(gw_manifest *manifest, const json_t *value, gw_error *err)
{
    const char *name = string_in(value, "name"), *target = string_in(value, "target");
    if (gw_name_check(name, err) || gw_name_check(target, err) ||
        manifest->alias_count == GW_MAX_TENSORS)
        return wrong("an alias's name or target", err);
    gw_ckpt_alias *list = gw_list_grow(manifest->aliases, manifest->alias_count, sizeof *list);
    if (!list)
        return out_of_memory(err);
    manifest->aliases = list;
    gw_ckpt_alias *alias = &list[manifest->alias_count++];
    *alias = (gw_ckpt_alias){strdup(name), strdup(target)};
    return alias->name && alias->target ? GW_OK : out_of_memory(err);
}

static gw_status set_number(gw_manifest *manifest, member which, const json_t *value, gw_error *err)
{
    uint64_t number;
    if (!gw_json_number(value, which == STEP ? INT64_MAX : UINT32_MAX, &number) ||
        (which == CHUNK_ELEMENTS && number == 0))
        return wrong(member_names[which], err);
    if (which == STEP)
        manifest->step = number;
    else if (which == CHUNK_ELEMENTS)
        manifest->chunk_elements = (uint32_t)number;
    else
        manifest->trainers = (uint32_t)number;
    return GW_OK;
}

static gw_status set_id(uint64_t *id, member which, const json_t *value, gw_error *err)
{
    return json_is_null(value) || decode_hex_string(value, id) ? GW_OK
                                                               : wrong(member_names[which], err);
}

static gw_status set_flag(bool *flag, member which, const json_t *value, gw_error *err)
{
    *flag = json_is_true(value);
    return json_is_boolean(value) ? GW_OK : wrong(member_names[which], err);
}

static gw_status store(gw_manifest *manifest, member which, const json_t *value, gw_error *err)
{
    switch (which) {
    case ID:
        return set_id(&manifest->id, which, value, err);
    case PARENT:
        return set_id(&manifest->parent, which, value, err);
    case JOB:
        return set_id(&manifest->job, which, value, err);
    case MID_ITERATION:
        return set_flag(&manifest->mid_iteration, which, value, err);
    case LACKS_LOCAL_STATE:
        return set_flag(&manifest->lacks_local_state, which, value, err);
    case TENSORS:
        return add_tensor(manifest, value, err);
    case PARTS:
        return add_part(manifest, value, err);
    case ATTACHED:
        return add_attached(manifest, value, err);
    case ALIASES:
        return add_alias(manifest, value, err);
    case STEP:
    case CHUNK_ELEMENTS:
    case TRAINERS:
        return set_number(manifest, which, value, err);
    default:
        return GW_OK; /* part of the prologue */
    }
}

static gw_status visit_value(void *context, const char *key, gw_json *json, gw_error *err)
{
    (void)key;
    parser *state = context;
    json_t *value;
    gw_status status = gw_json_value(json, &value, err);
    if (status == GW_OK)
        status = store(state->manifest, state->current, value, err);
    json_decref(value);
    return status;
}

static bool has_member(int version, member which)
{
    return version >= 3 || which < ID || (which > MID_ITERATION && which < ALIASES);
}

static gw_status visit_member(void *context, const char *key, gw_json *json, gw_error *err)
{
    parser *state = context;
    member which = 0;
    while (which < MEMBER_COUNT && strcmp(key, member_names[which]) != 0)
        which++;
    if (which == MEMBER_COUNT || !has_member(state->version, which) || state->seen[which])
        return gw_fail(err, GW_ERR_STORAGE, "'%s' is unknown or repeated", gw_shown(key).text);
    state->seen[which] = true;
    state->current = which;
    bool is_list = which >= TENSORS && which <= ALIASES;
    return is_list ? gw_json_array(json, visit_value, state, err)
                   : visit_value(state, key, json, err);
}

gw_status gw_manifest_decode(const char *text, size_t bytes, gw_manifest *manifest, gw_error *err)
{
    parser state = {.manifest = manifest, .version = text[strlen(GW_MANIFEST_SIGNATURE)] - '0'};
    gw_json json = {.text = text, .size = bytes};
    gw_status status = gw_json_object(&json, visit_member, &state, err);
    if (status != GW_OK)
        return status;
    for (member which = 0; which < ALIASES; which++)
        if (has_member(state.version, which) && !state.seen[which])
            return wrong(member_names[which], err);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        if ((state.version < 2 && manifest->tensors[i].spec.sparse) ||
            (state.version < 3 && manifest->tensors[i].spec.stored))
            return gw_fail(err, GW_ERR_STORAGE, "it holds what its version cannot");
    return gw_json_end(&json, err);
}
