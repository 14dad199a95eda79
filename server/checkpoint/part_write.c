#include "server/checkpoint/part_write.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "server/checkpoint/buckets_write.h"
#include "server/checkpoint/part.h"
#include "server/checkpoint/safetensors_read.h"

/* Where one slice goes, counted from the end of the header. */
typedef struct placement {
    uint64_t elements;
    uint64_t index;
    uint64_t planes[GW_PLANE_COUNT];
    uint64_t sets[GW_SET_COUNT]; /* of a table's next bucket */
} placement;

typedef struct part_writer {
    const gw_ckpt_job *job;
    placement *places;
    gw_file file;
    gw_st_header header;
    /* All the indexes, which follow the header and are known last. */
    uint64_t *indexes;
    size_t index_bytes;
} part_writer;

static gw_status measure(const gw_ckpt_job *job, const gw_ckpt_slice *slice, uint64_t *elements,
                         gw_error *err)
{
    for (size_t i = 0; i < slice->chunk_count && !slice->spec->sparse; i++) {
        uint64_t chunk = slice->chunks[i].index;
        uint64_t size = gw_part_chunk_size(slice->spec, job->chunk_elements, chunk);
        /* An empty tensor may come with a chunk 0, which is not stored. */
        if ((size == 0 && chunk > 0) || (i > 0 && chunk <= slice->chunks[i - 1].index))
            return gw_fail(err, GW_ERR_INVALID,
                           "cannot save in %s: chunk %" PRIu64 " of '%s' is out of order or range",
                           job->draft, chunk, gw_shown(slice->spec->name).text);
        *elements += size;
    }
    return GW_OK;
}

/* Refuses to save a NaN or an infinity, since that checkpoint would displace a good one. */
static gw_status check_sound(const gw_ckpt_slice *slice, gw_error *err)
{
    for (size_t i = 0; i < slice->chunk_count; i++)
        if (slice->chunks[i].overflowed)
            return gw_fail(err, GW_ERR_OVERFLOW,
                           "an overflow has left a NaN or infinity in the values or optimizer "
                           "state of '%s'; restore an earlier checkpoint, or write sound ones",
                           gw_shown(slice->spec->name).text);
    return GW_OK;
}

static void place_indexes(part_writer *writer, gw_st_builder *builder)
{
    char key[GW_PART_KEY_BYTES];
    for (size_t i = 0; i < writer->job->slice_count; i++) {
        const gw_ckpt_slice *slice = &writer->job->slices[i];
        if (writer->places[i].elements == 0 && !slice->spec->sparse)
            continue;
        uint64_t shape[2] = {slice->chunk_count, slice->spec->sparse
                                                     ? GW_BUCKET_COLUMNS
                                                     : gw_part_column(slice->spec, GW_PLANE_COUNT)};
        gw_part_key(GW_PART_INDEX, slice->spec->name, key);
        writer->places[i].index = gw_st_add(builder, key, GW_U64, 2, shape);
    }
    writer->index_bytes = builder->data_bytes;
}

static void place_planes(part_writer *writer, gw_st_builder *builder, size_t element_size)
{
    char key[GW_PART_KEY_BYTES];
    for (size_t i = 0; i < writer->job->slice_count; i++) {
        const gw_spec *spec = writer->job->slices[i].spec;
        placement *place = &writer->places[i];
        if (spec->sparse && element_size == sizeof(float))
            gw_buckets_place(&writer->job->slices[i], builder, place->sets);
        for (gw_plane plane = 0; plane < GW_PLANE_COUNT && place->elements > 0; plane++) {
            gw_dtype dtype = gw_plane_dtype(spec, plane);
            if (!gw_plane_name(spec, plane) || gw_dtype_size(dtype) != element_size)
                continue;
            gw_part_key(gw_plane_name(spec, plane), spec->name, key);
            place->planes[plane] = gw_st_add(builder, key, dtype, 1, &place->elements);
        }
    }
}

/* Every chunk before the one at `position` is full, because only a tensor's last can be short. */
static gw_status write_chunk(part_writer *writer, const gw_ckpt_slice *slice,
                             const placement *place, size_t position, gw_error *err)
{
    const gw_spec *spec = slice->spec;
    const gw_ckpt_chunk *chunk = &slice->chunks[position];
    uint32_t full = gw_spec_chunk(spec, writer->job->chunk_elements);
    uint64_t elements = gw_part_chunk_size(spec, writer->job->chunk_elements, chunk->index);
    uint64_t *row = writer->indexes + place->index / sizeof *row +
                    position * gw_part_column(spec, GW_PLANE_COUNT);
    row[GW_ROW_CHUNK] = chunk->index;
    row[GW_ROW_UPDATES] = chunk->updates;
    for (gw_plane plane = 0; plane < GW_PLANE_COUNT; plane++) {
        if (!gw_plane_name(spec, plane))
            continue;
        size_t size = gw_dtype_size(gw_plane_dtype(spec, plane));
        uint64_t offset = writer->header.bytes + place->planes[plane] + position * full * size;
        /* Hashing brings the plane into cache for the kernel's copy. */
        row[gw_part_column(spec, plane)] = XXH3_64bits(chunk->planes[plane], elements * size);
        gw_status status =
            gw_file_write(&writer->file, offset, chunk->planes[plane], elements * size, err);
        if (status != GW_OK)
            return status;
    }
    return GW_OK;
}

static gw_status write_bucket(part_writer *writer, const gw_ckpt_slice *slice, placement *place,
                              size_t position, gw_error *err)
{
    gw_bucket_row *rows = (gw_bucket_row *)(writer->indexes + place->index / sizeof(uint64_t));
    return gw_bucket_save(&slice->chunks[position], &writer->file, writer->header.bytes,
                          place->sets, &rows[position], err);
}

static gw_status write_slice(part_writer *writer, const gw_ckpt_slice *slice, placement *place,
                             gw_error *err)
{
    const gw_ckpt_job *job = writer->job;
    for (size_t i = 0; i < slice->chunk_count; i++) {
        gw_status status = slice->spec->sparse ? write_bucket(writer, slice, place, i, err)
                           : place->elements   ? write_chunk(writer, slice, place, i, err)
                                               : GW_OK;
        if (status != GW_OK)
            return status;
        if (job->written && !job->written(job->context, &slice->chunks[i]))
            return gw_fail(err, GW_ERR_STORAGE, "the writing of %s was cancelled",
                           writer->file.path);
    }
    return GW_OK;
}

static gw_status write_indexes(part_writer *writer, uint64_t *checksum, gw_error *err)
{
    XXH3_state_t *hash = XXH3_createState();
    if (!hash)
        return gw_io_failed(err, "write", writer->file.path, ENOMEM);
    XXH3_64bits_reset(hash);
    XXH3_64bits_update(hash, writer->header.raw, writer->header.bytes);
    XXH3_64bits_update(hash, writer->indexes, writer->index_bytes);
    *checksum = XXH3_64bits_digest(hash);
    XXH3_freeState(hash);
    return gw_file_write(&writer->file, writer->header.bytes, writer->indexes, writer->index_bytes,
                         err);
}

static gw_status write_data(part_writer *writer, uint64_t *checksum, gw_error *err)
{
    uint64_t *indexes = writer->indexes = calloc(writer->index_bytes + 1, 1);
    if (!indexes)
        return gw_io_failed(err, "write", writer->file.path, ENOMEM);
    gw_status status = GW_OK;
    for (size_t i = 0; i < writer->job->slice_count && status == GW_OK; i++)
        status = write_slice(writer, &writer->job->slices[i], &writer->places[i], err);
    if (status == GW_OK)
        status = write_indexes(writer, checksum, err);
    free(indexes);
    return status;
}

static gw_status write_file(part_writer *writer, const char *path, gw_ckpt_part *part,
                            gw_error *err)
{
    gw_st_builder builder = gw_st_begin(GW_PART_FORMAT, "engine", writer->job->engine);
    place_indexes(writer, &builder);
    for (size_t size = sizeof(uint64_t); size; size /= 2)
        place_planes(writer, &builder, size);
    gw_status status = gw_st_create(&builder, path, &writer->file, &writer->header, err);
    if (status != GW_OK)
        return status;
    part->engine = writer->job->engine;
    part->bytes = writer->header.bytes + builder.data_bytes;
    status = gw_file_finish(&writer->file, write_data(writer, &part->checksum, err), err);
    gw_st_free(&writer->header);
    return status;
}

static gw_status check_draft(const char *draft, gw_error *err)
{
    struct stat info;
    if (stat(draft, &info) != 0 && errno == ENOENT)
        return gw_fail(err, GW_ERR_STORAGE,
                       "this server cannot find %s; all servers must share the checkpoint "
                       "directory, and no other job may save in it",
                       draft);
    return GW_OK;
}

gw_status gw_ckpt_write_part(const gw_ckpt_job *job, gw_ckpt_part *part, gw_error *err)
{
    char path[PATH_MAX];
    gw_status status = gw_part_path(job->draft, job->engine, path, err);
    if (status == GW_OK)
        status = check_draft(job->draft, err);
    for (size_t i = 0; i < job->slice_count && status == GW_OK; i++)
        status = check_sound(&job->slices[i], err);
    if (status != GW_OK)
        return status;
    part_writer writer = {.job = job, .places = calloc(job->slice_count + 1, sizeof(placement))};
    if (!writer.places)
        return gw_io_failed(err, "write", path, ENOMEM);
    for (size_t i = 0; i < job->slice_count && status == GW_OK; i++)
        status = measure(job, &job->slices[i], &writer.places[i].elements, err);
    if (status == GW_OK)
        status = write_file(&writer, path, part, err);
    free(writer.places);
    return status;
}
