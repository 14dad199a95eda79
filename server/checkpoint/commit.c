#include "server/checkpoint/commit.h"

#include <errno.h>
#include <stdlib.h>

#include "server/checkpoint/directory.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/manifest_write.h"
#include "server/checkpoint/open.h"
#include "server/checkpoint/prune.h"

gw_status gw_ckpt_begin(const char *directory, char draft[PATH_MAX], gw_error *err)
{
    char absolute[PATH_MAX];
    gw_status status = gw_directory_make(directory, err);
    if (status == GW_OK)
        status = gw_path_absolute(directory, absolute, err);
    if (status == GW_OK)
        status = gw_path_fresh(absolute, GW_DRAFT_PREFIX, draft, err);
    if (status == GW_OK && mkdir(draft, 0777) != 0)
        return gw_io_failed(err, "save in", absolute, errno);
    return status;
}

/*
 * Adds the manifest, and opens the draft: one that cannot be read must not displace one that can.
 */
static gw_status complete(const char *draft, const gw_manifest *manifest, gw_error *err)
{
    char path[PATH_MAX];
    gw_status status = gw_path_join(draft, GW_MANIFEST_NAME, path, err);
    if (status == GW_OK)
        status = gw_manifest_write(path, manifest, err);
    if (status != GW_OK)
        return status;
    gw_ckpt *ckpt;
    if (gw_ckpt_open(draft, &ckpt, err) != GW_OK)
        return gw_fail(err, GW_ERR_STORAGE, "the new checkpoint does not read back: %s", err->text);
    gw_ckpt_close(ckpt);
    return gw_directory_sync(draft, err);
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

gw_status gw_ckpt_commit(const char *directory, const char *draft, const gw_manifest *manifest,
                         uint64_t keep, char path[PATH_MAX], gw_error *err)
{
    char absolute[PATH_MAX];
    gw_status status = gw_path_absolute(directory, absolute, err);
    if (status == GW_OK)
        status = complete(draft, manifest, err);
    if (status == GW_OK)
        status = choose_path(absolute, manifest->step, path, err);
    if (status != GW_OK)
        return status;
    if (rename(draft, path) != 0)
        return gw_io_failed(err, "commit", path, errno);
    /* Older checkpoints go only once the new name is on the disk. */
    status = gw_directory_sync(absolute, err);
    if (status == GW_OK)
        gw_ckpt_prune(absolute, manifest->mid_iteration ? 0 : keep);
    return status;
}
