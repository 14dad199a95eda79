#include "server/checkpoint/open.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/directory.h"
#include "server/checkpoint/manifest_read.h"
#include "server/checkpoint/model.h"
#include "server/checkpoint/model_files.h"
#include "server/checkpoint/part.h"
#include "server/checkpoint/part_index.h"

static gw_status check_part(gw_ckpt *ckpt, size_t part, const gw_file *file, gw_error *err)
{
    const gw_ckpt_part *listed = &ckpt->manifest.parts[part];
    if ((uint64_t)file->stat.st_size != listed->bytes)
        return gw_io_damaged(err, file->path, "it has %jd bytes and the manifest says %" PRIu64,
                             (intmax_t)file->stat.st_size, listed->bytes);
    uint64_t checksum;
    gw_status status = gw_ckpt_load_part(ckpt, part, file, &checksum, err);
    if (status == GW_OK && checksum != listed->checksum)
        return gw_io_damaged(err, file->path,
                             "its checksum is not the one in the manifest, so it was changed or "
                             "swapped for another file");
    return status;
}

static gw_status open_part(gw_ckpt *ckpt, size_t part, gw_error *err)
{
    char path[PATH_MAX];
    gw_file file;
    gw_status status = gw_part_path(ckpt->path, ckpt->manifest.parts[part].engine, path, err);
    if (status == GW_OK)
        status = gw_file_open(&file, path, err);
    if (status != GW_OK)
        return status;
    ckpt->checked[part] = file.stat;
    status = check_part(ckpt, part, &file, err);
    gw_file_close(&file);
    return status;
}

static gw_status open_checkpoint(gw_ckpt *ckpt, gw_error *err)
{
    char path[PATH_MAX];
    gw_status status = gw_path_join(ckpt->path, GW_MANIFEST_NAME, path, err);
    if (status == GW_OK)
        status = gw_manifest_read(path, &ckpt->manifest, err);
    if (status == GW_OK)
        status = gw_ckpt_index_names(ckpt, path, err);
    for (size_t i = 0; i < ckpt->manifest.part_count && status == GW_OK; i++)
        status = open_part(ckpt, i, err);
    return status == GW_OK ? gw_ckpt_map_chunks(ckpt, err) : status;
}

/* The file's own name is kept, since an index that is a symbolic link has its shards beside it. */
static gw_status open_file(gw_ckpt *ckpt, const char *path, gw_error *err)
{
    char parent[PATH_MAX], folder[PATH_MAX];
    gw_path_parent(path, parent);
    if (gw_path_absolute(parent, folder, err) ||
        gw_path_join(folder, basename(path), ckpt->path, err))
        return err->status;
    return gw_model_load(ckpt, err);
}

static gw_status open_path(gw_ckpt *ckpt, const char *path, gw_error *err)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return gw_io_failed(err, "open", path, errno);
    if (!S_ISDIR(info.st_mode))
        return open_file(ckpt, path, err);
    char absolute[PATH_MAX];
    bool found;
    if (gw_path_absolute(path, absolute, err) || gw_ckpt_locate(absolute, ckpt->path, &found, err))
        return err->status;
    if (found)
        return open_checkpoint(ckpt, err);
    if (gw_model_locate(absolute, ckpt->path, &found, err))
        return err->status;
    if (found)
        return gw_model_load(ckpt, err);
    return gw_fail(err, GW_ERR_STORAGE,
                   "%s holds no checkpoint: it has no " GW_MANIFEST_NAME ", no step-* directory "
                   "and no model.safetensors; name one that does, or a safetensors file",
                   absolute);
}

gw_status gw_ckpt_open(const char *path, gw_ckpt **ckpt, gw_error *err)
{
    *ckpt = calloc(1, sizeof **ckpt);
    if (!*ckpt)
        return gw_io_failed(err, "open", path, ENOMEM);
    gw_status status = open_path(*ckpt, path, err);
    if (status != GW_OK) {
        gw_ckpt_close(*ckpt);
        *ckpt = NULL;
    }
    return status;
}

void gw_ckpt_close(gw_ckpt *ckpt)
{
    if (!ckpt)
        return;
    for (size_t i = 0; ckpt->stored && i < ckpt->manifest.tensor_count; i++) {
        free(ckpt->stored[i].slices);
        free(ckpt->stored[i].chunks);
        free(ckpt->stored[i].buckets);
    }
    for (size_t i = 0; i < ckpt->file_count; i++)
        free(ckpt->files[i].path);
    free(ckpt->files);
    free(ckpt->stored);
    free(ckpt->by_name);
    free(ckpt->checked);
    gw_manifest_free(&ckpt->manifest);
    free(ckpt);
}
