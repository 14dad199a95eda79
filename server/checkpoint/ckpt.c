#include "server/checkpoint/ckpt.h"

#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/reader.h"

const char *gw_ckpt_path(const gw_ckpt *ckpt)
{
    return ckpt->path;
}

bool gw_ckpt_is_model(const gw_ckpt *ckpt)
{
    return ckpt->files;
}

const gw_manifest *gw_ckpt_manifest(const gw_ckpt *ckpt)
{
    return &ckpt->manifest;
}

size_t gw_ckpt_left_out(const gw_ckpt *ckpt)
{
    return ckpt->left_out;
}

static int compare_to_tensor(const void *name, const void *item)
{
    const gw_ckpt_tensor *const *tensor = item;
    return strcmp(name, (*tensor)->spec.name);
}

const gw_ckpt_tensor *gw_ckpt_find(const gw_ckpt *ckpt, const char *name)
{
    const gw_ckpt_tensor **found = bsearch(name, ckpt->by_name, ckpt->manifest.tensor_count,
                                           sizeof *ckpt->by_name, compare_to_tensor);
    return found ? *found : NULL;
}
