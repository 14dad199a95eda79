#include "server/checkpoint/packs.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jansson.h>

#include "common/base/dtypes.h"
#include "common/math/convert.h"
#include "server/checkpoint/read.h"
#include "server/checkpoint/reader.h"

#define PACK ".gradwire.pack."
#define SPILL ".gradwire.spill."

/* Offsets in a pack's header, which keeps one byte in each float. */
enum { STAMP = 0, LAYOUT_BYTES = 16, HEADER = 24 };

typedef struct array {
    float *values; /* NULL if the checkpoint has no such array */
    uint64_t count;
} array;

struct gw_packs {
    const gw_ckpt *ckpt;
    /* By each tensor's place in the manifest: its values if it is a pack, and those in a pack. */
    struct {
        float *own;
        const float *packed;
    } tensors[];
};

static size_t index_of(const gw_packs *packs, const gw_ckpt_tensor *tensor)
{
    return (size_t)(tensor - packs->ckpt->manifest.tensors);
}

static gw_status malformed(const gw_packs *packs, const char *name, gw_error *err)
{
    return gw_fail(err, GW_ERR_STORAGE, "'%s' in %s is not a pack of buffers from gradwire.torch",
                   name, packs->ckpt->path);
}

static uint8_t byte_of(float value)
{
    return value >= 0 && value <= UINT8_MAX ? (uint8_t)value : 0;
}

static uint64_t header_field(const array *pack, size_t place)
{
    uint64_t number = 0;
    for (size_t i = sizeof number; i--;)
        number = number << 8 | byte_of(pack->values[place + i]);
    return number;
}

static bool takes_bytes(gw_dtype dtype)
{
    return dtype != GW_F32 && dtype != GW_F16 && dtype != GW_BF16;
}

static uint64_t elements_for(gw_dtype dtype, uint64_t count)
{
    return takes_bytes(dtype) ? count * gw_dtype_size(dtype) : count;
}

static gw_status load(gw_packs *packs, const gw_ckpt_tensor *tensor, array *pack, gw_error *err)
{
    *pack = (array){0};
    if (!tensor)
        return GW_OK;
    pack->count = gw_spec_elements(&tensor->spec);
    if (tensor->spec.sparse || tensor->spec.dtype != GW_F32 || pack->count < HEADER)
        return malformed(packs, tensor->spec.name, err);
    pack->values = packs->tensors[index_of(packs, tensor)].own = calloc(pack->count, sizeof(float));
    if (!pack->values)
        return gw_io_failed(err, "read", packs->ckpt->path, ENOMEM);
    return gw_ckpt_read(packs->ckpt, tensor, GW_PLANE_VALUES, 0, pack->count, pack->values, NULL,
                        err);
}

static bool has_shape(const gw_spec *spec, const json_t *shape)
{
    if (json_array_size(shape) != spec->ndim)
        return false;
    for (size_t i = 0; i < spec->ndim; i++)
        if ((uint64_t)json_integer_value(json_array_get(shape, i)) != spec->shape[i])
            return false;
    return true;
}

/*
 * Points one buffer of the layout at its values in the pack, unless its stored array has another
 * type or shape, which means it was put later. Returns false if `slot` is malformed.
 */
static bool place(gw_packs *packs, json_t *slot, const array *data)
{
    const char *name;
    int persistent;
    json_t *dtype, *shape, *offset;
    if (json_unpack(slot, "[sbooo]", &name, &persistent, &dtype, &shape, &offset))
        return false;
    const gw_ckpt_tensor *tensor = gw_ckpt_find(packs->ckpt, name);
    if (!tensor || !tensor->spec.stored || !persistent || !json_is_integer(offset) ||
        !json_is_string(dtype) || gw_dtype_parse(json_string_value(dtype)) != tensor->spec.dtype ||
        !has_shape(&tensor->spec, shape))
        return true;
    uint64_t first = (uint64_t)json_integer_value(offset);
    uint64_t count = elements_for(tensor->spec.dtype, gw_spec_elements(&tensor->spec));
    if (first > data->count || count > data->count - first)
        return false;
    packs->tensors[index_of(packs, tensor)].packed = data->values + first;
    return true;
}

static bool place_all(gw_packs *packs, const array *pack)
{
    uint64_t bytes = pack->values ? header_field(pack, LAYOUT_BYTES) : 0;
    char *text = bytes && bytes <= pack->count - HEADER ? malloc(bytes) : NULL;
    if (!text)
        return false;
    for (uint64_t i = 0; i < bytes; i++)
        text[i] = (char)byte_of(pack->values[HEADER + i]);
    json_t *layout = json_loadb(text, bytes, 0, NULL);
    array data = {pack->values + HEADER + bytes, pack->count - HEADER - bytes};
    bool sound = json_is_array(layout);
    for (size_t i = 0; sound && i < json_array_size(layout); i++)
        sound = place(packs, json_array_get(layout, i), &data);
    json_decref(layout);
    free(text);
    return sound;
}

/*
 * Uses one model's pack, or its spill: the array that holds a pack which outgrew its tensor or was
 * saved between steps. The spill counts if the pack has no layout, or if both have one stamp.
 */
static gw_status open_model(gw_packs *packs, const gw_ckpt_tensor *pack, gw_error *err)
{
    char name[GW_MAX_NAME + 2];
    array carried, spilled;
    snprintf(name, sizeof name, SPILL "%s", pack->spec.name + strlen(PACK));
    if (load(packs, pack, &carried, err) ||
        load(packs, gw_ckpt_find(packs->ckpt, name), &spilled, err))
        return err->status;
    bool spill_counts =
        !header_field(&carried, LAYOUT_BYTES) ||
        (spilled.values && header_field(&spilled, STAMP) == header_field(&carried, STAMP));
    if (!place_all(packs, spill_counts ? &spilled : &carried))
        return malformed(packs, spill_counts ? name : pack->spec.name, err);
    return GW_OK;
}

gw_status gw_packs_open(const gw_ckpt *ckpt, gw_packs **packs, gw_error *err)
{
    const gw_manifest *manifest = &ckpt->manifest;
    *packs = calloc(1, sizeof **packs + manifest->tensor_count * sizeof *(*packs)->tensors);
    if (!*packs)
        return gw_io_failed(err, "read", ckpt->path, ENOMEM);
    (*packs)->ckpt = ckpt;
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        const gw_ckpt_tensor *tensor = &manifest->tensors[i];
        if (strncmp(tensor->spec.name, PACK, strlen(PACK)) == 0 &&
            open_model(*packs, tensor, err)) {
            gw_packs_close(*packs);
            *packs = NULL;
            return err->status;
        }
    }
    return GW_OK;
}

void gw_packs_close(gw_packs *packs)
{
    for (size_t i = 0; packs && i < packs->ckpt->manifest.tensor_count; i++)
        free(packs->tensors[i].own);
    free(packs);
}

bool gw_packs_read(const gw_packs *packs, const gw_ckpt_tensor *tensor, uint64_t first,
                   uint64_t count, void *out)
{
    const float *packed = packs->tensors[index_of(packs, tensor)].packed;
    gw_dtype dtype = tensor->spec.dtype;
    if (!packed)
        return false;
    packed += elements_for(dtype, first);
    if (dtype == GW_F32)
        memcpy(out, packed, count * sizeof *packed);
    else if (!takes_bytes(dtype))
        gw_narrow(dtype, packed, out, count);
    else
        for (uint64_t i = 0; i < elements_for(dtype, count); i++)
            ((uint8_t *)out)[i] = byte_of(packed[i]);
    return true;
}
