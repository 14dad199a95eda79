#include "server/checkpoint/reader.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/part.h"

static int compare_names(const void *left, const void *right)
{
    const gw_ckpt_tensor *const *a = left, *const *b = right;
    return strcmp((*a)->spec.name, (*b)->spec.name);
}

static gw_status check_aliases(const gw_ckpt *ckpt, const char *source, gw_error *err)
{
    const gw_manifest *manifest = &ckpt->manifest;
    json_t *names = json_object();
    gw_status status = GW_OK;
    for (size_t i = 0; i < manifest->alias_count && !status; i++) {
        const gw_ckpt_alias *alias = &manifest->aliases[i];
        const gw_ckpt_tensor *target = gw_ckpt_find(ckpt, alias->target);
        if (!target || target->spec.sparse || gw_ckpt_find(ckpt, alias->name) ||
            json_object_get(names, alias->name))
            status = gw_io_damaged(err, source, "its alias '%s' is repeated, or has no target",
                                   gw_shown(alias->name).text);
        else if (json_object_set_new(names, alias->name, json_null()))
            status = gw_io_failed(err, "read", source, ENOMEM);
    }
    json_decref(names);
    return status;
}

gw_status gw_ckpt_index_names(gw_ckpt *ckpt, const char *source, gw_error *err)
{
    size_t count = ckpt->manifest.tensor_count;
    ckpt->by_name = calloc(count + 1, sizeof *ckpt->by_name);
    ckpt->stored = calloc(count + 1, sizeof *ckpt->stored);
    ckpt->checked = calloc(ckpt->manifest.part_count + 1, sizeof *ckpt->checked);
    if (!ckpt->by_name || !ckpt->stored || !ckpt->checked)
        return gw_io_failed(err, "read", source, ENOMEM);
    for (size_t i = 0; i < count; i++)
        ckpt->by_name[i] = &ckpt->manifest.tensors[i];
    qsort(ckpt->by_name, count, sizeof *ckpt->by_name, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&ckpt->by_name[i - 1], &ckpt->by_name[i]) == 0)
            return gw_io_damaged(err, source, "it lists tensor '%s' twice",
                                 gw_shown(ckpt->by_name[i]->spec.name).text);
    return check_aliases(ckpt, source, err);
}

/* Compares size and time only, since some network file systems do not keep inode numbers. */
static bool same_file(const struct stat *a, const struct stat *b)
{
    return a->st_size == b->st_size && a->st_mtim.tv_sec == b->st_mtim.tv_sec &&
           a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

gw_status gw_ckpt_reopen(const gw_ckpt *ckpt, size_t part, char path[PATH_MAX], gw_file *file,
                         gw_error *err)
{
    gw_status status = GW_OK;
    const struct stat *checked = ckpt->files ? &ckpt->files[part].checked : &ckpt->checked[part];
    if (ckpt->files)
        snprintf(path, PATH_MAX, "%s", ckpt->files[part].path);
    else
        status = gw_part_path(ckpt->path, ckpt->manifest.parts[part].engine, path, err);
    if (status == GW_OK)
        status = gw_file_open(file, path, err);
    if (status != GW_OK || same_file(&file->stat, checked))
        return status;
    gw_file_close(file);
    return gw_fail(err, GW_ERR_STORAGE,
                   "%s changed while it was in use; try again once nothing writes to it", path);
}
