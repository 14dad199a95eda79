#include "server/checkpoint/read.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/math/recast.h"
#include "server/checkpoint/model.h"
#include "server/checkpoint/part.h"

enum { SCRATCH_BYTES = 1 << 18 };

/* The wanted bytes of one plane of one stored chunk. */
typedef struct piece {
    const gw_spec *spec;
    gw_plane plane;
    uint64_t chunk;
    uint64_t offset, bytes; /* of the whole chunk's plane in its file */
    uint64_t skip, wanted;
    void *out;
} piece;

static gw_status hash_unwanted(const gw_file *file, uint64_t offset, uint64_t bytes,
                               XXH3_state_t *hash, gw_error *err)
{
    if (bytes == 0)
        return GW_OK;
    size_t capacity = bytes < SCRATCH_BYTES ? bytes : SCRATCH_BYTES;
    void *scratch = malloc(capacity);
    gw_status status = scratch ? GW_OK : gw_io_failed(err, "read", file->path, ENOMEM);
    for (uint64_t done = 0; done < bytes && status == GW_OK; done += capacity) {
        size_t size = bytes - done < capacity ? bytes - done : capacity;
        status = gw_file_read(file, offset + done, scratch, size, err);
        if (status == GW_OK)
            XXH3_64bits_update(hash, scratch, size);
    }
    free(scratch);
    return status;
}

/* The checksum of the whole chunk, whose wanted bytes are already in `out`. */
static gw_status hash_piece(const gw_file *file, const piece *p, uint64_t *checksum, gw_error *err)
{
    if (p->wanted == p->bytes) {
        *checksum = XXH3_64bits(p->out, p->bytes);
        return GW_OK;
    }
    XXH3_state_t *hash = XXH3_createState();
    if (!hash)
        return gw_io_failed(err, "read", file->path, ENOMEM);
    XXH3_64bits_reset(hash);
    uint64_t end = p->skip + p->wanted;
    gw_status status = hash_unwanted(file, p->offset, p->skip, hash, err);
    XXH3_64bits_update(hash, p->out, p->wanted);
    if (status == GW_OK)
        status = hash_unwanted(file, p->offset + end, p->bytes - end, hash, err);
    *checksum = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    return status;
}

static gw_status read_piece(const gw_file *file, const piece *p, const uint64_t *row, gw_error *err)
{
    uint64_t checksum = 0;
    gw_status status = gw_file_read(file, p->offset + p->skip, p->out, p->wanted, err);
    if (status == GW_OK)
        status = hash_piece(file, p, &checksum, err);
    if (status == GW_OK &&
        (row[GW_ROW_CHUNK] != p->chunk || row[gw_part_column(p->spec, p->plane)] != checksum))
        return gw_io_damaged(err, file->path,
                             "the checksum is wrong for chunk %" PRIu64 " of '%s' (%s)", p->chunk,
                             gw_shown(p->spec->name).text, gw_plane_name(p->spec, p->plane));
    return status;
}

static gw_status read_chunk(const gw_ckpt *ckpt, const gw_stored_tensor *stored, piece *p,
                            uint64_t *updates, gw_error *err)
{
    gw_stored_chunk place = stored->chunks[p->chunk];
    const gw_stored_slice *slice = &stored->slices[place.slice - 1];
    uint32_t full = gw_spec_chunk(p->spec, ckpt->manifest.chunk_elements);
    size_t size = gw_dtype_size(gw_plane_dtype(p->spec, p->plane));
    p->offset = slice->planes[p->plane] + (uint64_t)place.row * full * size;
    p->bytes = gw_part_chunk_size(p->spec, ckpt->manifest.chunk_elements, p->chunk) * size;

    char path[PATH_MAX];
    gw_file file;
    gw_status status = gw_ckpt_reopen(ckpt, slice->part, path, &file, err);
    if (status != GW_OK)
        return status;
    uint64_t row[GW_ROW_MAX] = {0};
    size_t row_bytes = gw_part_column(p->spec, GW_PLANE_COUNT) * sizeof *row;
    status = gw_file_read(&file, slice->index + place.row * row_bytes, row, row_bytes, err);
    if (status == GW_OK && p->wanted > 0)
        status = read_piece(&file, p, row, err);
    gw_file_close(&file);
    if (updates)
        *updates = row[GW_ROW_UPDATES];
    return status;
}

static gw_status read_chunks(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_plane plane,
                             uint64_t first, uint64_t count, char *out, uint64_t *updates,
                             gw_error *err)
{
    const gw_stored_tensor *stored = gw_ckpt_stored(ckpt, tensor);
    uint32_t full = gw_spec_chunk(&tensor->spec, ckpt->manifest.chunk_elements);
    size_t size = gw_dtype_size(gw_plane_dtype(&tensor->spec, plane));
    for (;;) {
        uint64_t skip = first % full, wanted = count < full - skip ? count : full - skip;
        piece p = {.spec = &tensor->spec,
                   .plane = plane,
                   .chunk = first / full,
                   .skip = skip * size,
                   .wanted = wanted * size,
                   .out = out};
        gw_status status = read_chunk(ckpt, stored, &p, updates, err);
        if (status != GW_OK || wanted == count)
            return status;
        first += wanted;
        count -= wanted;
        out += p.wanted;
        updates = NULL;
    }
}

static gw_status read_model(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, uint64_t first,
                            uint64_t count, void *out, gw_error *err)
{
    char path[PATH_MAX];
    gw_file file;
    size_t part = gw_ckpt_stored(ckpt, tensor)->slices[GW_SLICE_VALUES].part;
    if (gw_ckpt_reopen(ckpt, part, path, &file, err))
        return err->status;
    gw_status status = gw_model_read(ckpt, tensor, &file, first, count, out, err);
    gw_file_close(&file);
    return status;
}

gw_status gw_ckpt_read(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_plane plane,
                       uint64_t first, uint64_t count, void *out, uint64_t *updates, gw_error *err)
{
    const gw_spec *spec = &tensor->spec;
    uint64_t elements = gw_spec_elements(spec);
    if (plane >= GW_PLANE_COUNT || !gw_plane_name(spec, plane) || first > elements ||
        count > elements - first)
        return gw_fail(err, GW_ERR_INVALID,
                       "%s does not have %" PRIu64 " elements from %" PRIu64 " in plane %d of '%s'",
                       ckpt->path, count, first, plane, gw_shown(spec->name).text);
    if (updates)
        *updates = 0;
    if (first == elements)
        return GW_OK;
    return ckpt->files ? read_model(ckpt, tensor, first, count, out, err)
                       : read_chunks(ckpt, tensor, plane, first, count, out, updates, err);
}

gw_status gw_ckpt_read_as(const gw_ckpt *ckpt, const gw_ckpt_tensor *tensor, gw_dtype dtype,
                          gw_plane plane, uint64_t first, uint64_t count, void *out,
                          uint64_t *updates, gw_error *err)
{
    const gw_spec *spec = &tensor->spec;
    if (dtype == spec->dtype || plane > GW_PLANE_MASTER)
        return gw_plane_name(spec, plane)
                   ? gw_ckpt_read(ckpt, tensor, plane, first, count, out, updates, err)
                   : GW_ERR_NO_VALUES;
    gw_plane finest = gw_plane_name(spec, GW_PLANE_MASTER) ? GW_PLANE_MASTER : GW_PLANE_VALUES;
    gw_dtype type = gw_plane_dtype(spec, finest);
    void *stored = malloc(count * gw_dtype_size(type) + 1);
    gw_status status = stored
                           ? gw_ckpt_read(ckpt, tensor, finest, first, count, stored, updates, err)
                           : gw_io_failed(err, "read", ckpt->path, ENOMEM);
    if (status == GW_OK)
        status = gw_convert(&(gw_stored_floats){ckpt->path, spec->name, type, stored, first, count},
                            plane == GW_PLANE_MASTER ? GW_F32 : dtype, out, err);
    free(stored);
    return status;
}
