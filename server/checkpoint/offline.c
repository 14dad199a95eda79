#include "server/checkpoint/offline.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "server/checkpoint/buckets_export.h"
#include "server/checkpoint/buckets_read.h"
#include "server/checkpoint/packs.h"
#include "server/checkpoint/read.h"
#include "server/checkpoint/reader.h"
#include "server/checkpoint/safetensors_read.h"

enum { USUAL_WINDOW = 1 << 16, LARGEST_WINDOW = 1 << 24 }; /* elements */

/* Carries planes out of a checkpoint, and onto the end of `output` if there is one. */
typedef struct stream {
    const gw_ckpt *ckpt;
    void *buffer;
    uint64_t window;
    gw_file *output;
    uint64_t offset;
    uint64_t header_bytes;
    gw_table_export *tables; /* one for each tensor */
    gw_packs *packs;         /* in an export */
} stream;

/* The window is a number of whole chunks, so that no chunk is read twice. */
static gw_status stream_begin(stream *s, const gw_ckpt *ckpt, gw_error *err)
{
    uint64_t chunk = ckpt->manifest.chunk_elements;
    uint64_t window = chunk < USUAL_WINDOW ? USUAL_WINDOW / chunk * chunk : chunk;
    *s = (stream){.ckpt = ckpt, .window = window < LARGEST_WINDOW ? window : LARGEST_WINDOW};
    s->buffer = malloc(s->window * sizeof(int64_t));
    return s->buffer ? GW_OK : gw_io_failed(err, "read", ckpt->path, ENOMEM);
}

static gw_status stream_plane(stream *s, const gw_ckpt_tensor *tensor, gw_plane plane,
                              gw_error *err)
{
    uint64_t elements = gw_spec_elements(&tensor->spec);
    size_t size = gw_dtype_size(gw_plane_dtype(&tensor->spec, plane));
    /* bytes have longer chunks */
    uint64_t window = size == 1 ? s->window * sizeof(float) : s->window;
    gw_status status = GW_OK;
    for (uint64_t first = 0; first < elements && status == GW_OK; first += window) {
        uint64_t count = elements - first < window ? elements - first : window;
        if (!s->packs || !gw_packs_read(s->packs, tensor, first, count, s->buffer))
            status = gw_ckpt_read(s->ckpt, tensor, plane, first, count, s->buffer, NULL, err);
        if (status == GW_OK && s->output)
            status = gw_file_write(s->output, s->offset, s->buffer, count * size, err);
        s->offset += count * size;
    }
    return status;
}

gw_status gw_ckpt_verify(const gw_ckpt *ckpt, gw_error *err)
{
    stream s;
    gw_status status = stream_begin(&s, ckpt, err);
    for (size_t i = 0; i < ckpt->manifest.tensor_count; i++) {
        const gw_ckpt_tensor *tensor = &ckpt->manifest.tensors[i];
        if (tensor->spec.sparse && status == GW_OK)
            status = gw_ckpt_read_table(ckpt, tensor, &(gw_bucket_reader){0}, err);
        for (gw_plane plane = 0; plane < GW_PLANE_COUNT && status == GW_OK; plane++)
            if (gw_plane_name(&tensor->spec, plane))
                status = stream_plane(&s, tensor, plane, err);
    }
    free(s.buffer);
    return status;
}

static bool has_name(const gw_ckpt *ckpt, const char *name)
{
    for (size_t i = 0; i < ckpt->manifest.alias_count; i++)
        if (strcmp(ckpt->manifest.aliases[i].name, name) == 0)
            return true;
    return gw_ckpt_find(ckpt, name);
}

const char *gw_ckpt_export_name(const gw_ckpt *ckpt, const char *name, char buffer[GW_MAX_NAME + 2])
{
    if (strcmp(name, GW_ST_METADATA) != 0)
        return name;
    snprintf(buffer, GW_MAX_NAME + 2, "%s", name);
    do
        gw_append(buffer, GW_MAX_NAME + 2, "_");
    while (has_name(ckpt, buffer));
    return buffer;
}

static bool is_exported_table(const gw_ckpt_tensor *tensor)
{
    return tensor->spec.sparse && !gw_spec_is_bookkeeping(&tensor->spec);
}

static size_t name_count(const gw_ckpt *ckpt)
{
    return ckpt->manifest.tensor_count + ckpt->manifest.alias_count;
}

/* The tensors' names come first, and then the aliases. NULL if that one is not exported. */
static const gw_ckpt_tensor *exported(const gw_ckpt *ckpt, size_t index, const char **name)
{
    const gw_manifest *manifest = &ckpt->manifest;
    const gw_ckpt_alias *alias =
        index < manifest->tensor_count ? NULL : &manifest->aliases[index - manifest->tensor_count];
    const gw_ckpt_tensor *tensor =
        alias ? gw_ckpt_find(ckpt, alias->target) : &manifest->tensors[index];
    *name = alias ? alias->name : tensor->spec.name;
    return gw_spec_is_bookkeeping(&(gw_spec){.name = *name}) ? NULL : tensor;
}

size_t gw_ckpt_export_count(const gw_ckpt *ckpt)
{
    size_t count = 0;
    for (size_t i = 0; i < name_count(ckpt); i++) {
        const char *name;
        const gw_ckpt_tensor *tensor = exported(ckpt, i, &name);
        count += tensor ? 1U + tensor->spec.sparse : 0;
    }
    return count;
}

static gw_status plan_tables(stream *s, gw_error *err)
{
    const gw_manifest *manifest = &s->ckpt->manifest;
    s->tables = calloc(manifest->tensor_count + 1, sizeof *s->tables);
    if (!s->tables)
        return gw_io_failed(err, "read", s->ckpt->path, ENOMEM);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        if (is_exported_table(&manifest->tensors[i]) &&
            gw_table_export_plan(s->ckpt, &manifest->tensors[i], &s->tables[i], err))
            return err->status;
    return GW_OK;
}

static gw_status stream_values(stream *s, const gw_ckpt_tensor *tensor, gw_error *err)
{
    const gw_table_export *plan = &s->tables[tensor - s->ckpt->manifest.tensors];
    if (!tensor->spec.sparse)
        return stream_plane(s, tensor, GW_PLANE_VALUES, err);
    s->offset += plan->count * gw_table_width(&tensor->spec) * sizeof(float);
    return gw_table_export_write(s->ckpt, tensor, plan, s->output, s->header_bytes, err);
}

enum { WIDTHS = 4 }; /* of elements: 8, 4, 2 and 1 bytes */

/*
 * Returns the tensor at `position` of an export, or NULL to skip that position. Positions run to
 * WIDTHS times the number of names, so that the widest types come first and all are aligned.
 */
static const gw_ckpt_tensor *in_export_order(const gw_ckpt *ckpt, size_t position,
                                             const char **name)
{
    size_t width = sizeof(int64_t) >> position / name_count(ckpt);
    const gw_ckpt_tensor *tensor = exported(ckpt, position % name_count(ckpt), name);
    return tensor && gw_dtype_size(tensor->spec.dtype) == width ? tensor : NULL;
}

static gw_status create_export(stream *s, const char *path, gw_error *err)
{
    const gw_manifest *manifest = &s->ckpt->manifest;
    /* Loaders of PyTorch models look for this format. */
    gw_st_builder builder = gw_st_begin("pt", "step", manifest->step);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        if (is_exported_table(&manifest->tensors[i]))
            gw_table_export_place(&manifest->tensors[i], true, &builder, &s->tables[i]);
    uint64_t id_bytes = builder.data_bytes;
    for (size_t position = 0; position < WIDTHS * name_count(s->ckpt); position++) {
        const char *name;
        const gw_ckpt_tensor *tensor = in_export_order(s->ckpt, position, &name);
        char buffer[GW_MAX_NAME + 2];
        if (tensor && tensor->spec.sparse)
            gw_table_export_place(tensor, false, &builder, &s->tables[tensor - manifest->tensors]);
        else if (tensor)
            gw_st_add(&builder, gw_ckpt_export_name(s->ckpt, name, buffer), tensor->spec.dtype,
                      tensor->spec.ndim, tensor->spec.shape);
    }
    gw_st_header header;
    gw_status status = gw_st_create(&builder, path, s->output, &header, err);
    s->header_bytes = header.bytes;
    s->offset = header.bytes + id_bytes;
    gw_st_free(&header);
    return status;
}

static gw_status write_export(const gw_ckpt *ckpt, const char *path, gw_error *err)
{
    stream s;
    gw_file file;
    gw_status status = stream_begin(&s, ckpt, err);
    s.output = &file;
    if (status == GW_OK)
        status = plan_tables(&s, err);
    if (status == GW_OK)
        status = gw_packs_open(ckpt, &s.packs, err);
    if (status == GW_OK)
        status = create_export(&s, path, err);
    if (status == GW_OK) {
        for (size_t position = 0; position < WIDTHS * name_count(ckpt) && status == GW_OK;
             position++) {
            const char *name;
            const gw_ckpt_tensor *tensor = in_export_order(ckpt, position, &name);
            if (tensor)
                status = stream_values(&s, tensor, err);
        }
        status = gw_file_finish(&file, status, err);
    }
    gw_packs_close(s.packs);
    free(s.tables);
    free(s.buffer);
    return status;
}

static bool same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_source(const gw_ckpt *ckpt, const struct stat *file)
{
    char manifest[PATH_MAX];
    gw_error ignored;
    struct stat own;
    if (gw_path_join(ckpt->path, GW_MANIFEST_NAME, manifest, &ignored) == GW_OK &&
        stat(ckpt->files ? ckpt->path : manifest, &own) == 0 && same_inode(&own, file))
        return true;
    for (size_t i = 0; i < (ckpt->files ? ckpt->file_count : ckpt->manifest.part_count); i++)
        if (same_inode(ckpt->files ? &ckpt->files[i].checked : &ckpt->checked[i], file))
            return true;
    return false;
}

static gw_status check_output(const gw_ckpt *ckpt, const char *output, gw_error *err)
{
    struct stat info;
    if (lstat(output, &info) != 0)
        return GW_OK;
    if (S_ISREG(info.st_mode) && !is_source(ckpt, &info))
        return GW_OK;
    return gw_fail(err, GW_ERR_STORAGE, "will not replace %s: it is %s; name another file", output,
                   S_ISREG(info.st_mode) ? "being exported" : "not a regular file");
}

gw_status gw_ckpt_export(const gw_ckpt *ckpt, const char *output, gw_error *err)
{
    char directory[PATH_MAX], temporary[PATH_MAX];
    gw_path_parent(output, directory);
    gw_status status = check_output(ckpt, output, err);
    if (status != GW_OK)
        return status;
    status = gw_path_fresh(directory, ".gradwire-export-", temporary, err);
    if (status == GW_OK)
        status = write_export(ckpt, temporary, err);
    if (status != GW_OK)
        return gw_fail(err, status, "%s was not written: %s", output, err->text);
    if (rename(temporary, output) != 0) {
        status = gw_io_failed(err, "write", output, errno);
        unlink(temporary);
        return status;
    }
    return gw_directory_sync(directory, err);
}
