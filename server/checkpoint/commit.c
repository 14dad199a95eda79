/* The coordinator's two ends of a save. */
#include <errno.h>
#include <stdlib.h>

#include "server/checkpoint/directory.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/manifest.h"

gw_status gw_ckpt_begin(const char *directory, char staging[PATH_MAX], gw_error *err)
{
    char absolute[PATH_MAX];
    gw_status status = gw_directory_make(directory, err);
    if (status == GW_OK)
        status = gw_path_absolute(directory, absolute, err);
    if (status == GW_OK)
        status = gw_path_fresh(absolute, GW_STAGING_PREFIX, staging, err);
    if (status == GW_OK && mkdir(staging, 0777) != 0)
        return gw_io_failed(err, "save in", absolute, errno);
    return status;
}

/* What cannot be opened must never displace a checkpoint that can. */
static gw_status complete(const char *staging, const gw_manifest *manifest, gw_error *err)
{
    char path[PATH_MAX];
    gw_status status = gw_path_join(staging, GW_MANIFEST_NAME, path, err);
    if (status == GW_OK)
        status = gw_manifest_write(path, manifest, err);
    if (status != GW_OK)
        return status;
    gw_ckpt *ckpt;
    if (gw_ckpt_open(staging, &ckpt, err) != GW_OK)
        return gw_fail(err, GW_ERR_STORAGE, "the new checkpoint does not read back: %s", err->text);
    gw_ckpt_close(ckpt);
    return gw_directory_sync(staging, err);
}

static gw_status choose_path(const char *directory, uint64_t step, char path[PATH_MAX],
                             gw_error *err)
{
    gw_ckpt_list list;
    gw_status status = gw_ckpt_list_read(directory, &list, err);
    if (status != GW_OK)
        return status;
    gw_ckpt_id id = {.step = step};
    if (list.count > 0)
        id.run = list.ids[0].run + (step <= list.ids[0].step);
    free(list.ids);
    return gw_ckpt_id_path(directory, id, path, err);
}

gw_status gw_ckpt_commit(const char *directory, const char *staging, const gw_manifest *manifest,
                         uint64_t keep, char path[PATH_MAX], gw_error *err)
{
    char absolute[PATH_MAX];
    gw_status status = gw_path_absolute(directory, absolute, err);
    if (status == GW_OK)
        status = complete(staging, manifest, err);
    if (status == GW_OK)
        status = choose_path(absolute, manifest->step, path, err);
    if (status != GW_OK)
        return status;
    if (rename(staging, path) != 0)
        return gw_io_failed(err, "commit", path, errno);
    /* Older checkpoints go only once the new name is on the disk. */
    status = gw_directory_sync(absolute, err);
    if (status == GW_OK)
        gw_ckpt_prune(absolute, manifest->mid_iteration ? 0 : keep);
    return status;
}
