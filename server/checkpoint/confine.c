#include "server/checkpoint/confine.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/checkpoint/io.h"

/* Adds one component to a path that has no links. Returns an errno value. */
static int descend(char path[PATH_MAX], const char *component)
{
    char next[PATH_MAX];
    struct stat info;
    gw_error ignored;
    if (gw_path_join(path, component, next, &ignored))
        return ENAMETOOLONG;
    if (lstat(next, &info) == 0)
        return realpath(next, path) ? 0 : errno;
    if (errno != ENOENT || strcmp(component, "..") == 0)
        return errno;
    if (strcmp(component, ".") != 0)
        memcpy(path, next, sizeof next);
    return 0;
}

/* As realpath(), for an absolute path whose last components may have yet to be made. */
static int resolve(const char *path, char out[PATH_MAX])
{
    char copy[PATH_MAX], *rest = copy;
    int code = snprintf(copy, sizeof copy, "%s", path) >= PATH_MAX ? ENAMETOOLONG : 0;
    snprintf(out, PATH_MAX, "/");
    for (const char *component; !code && (component = strsep(&rest, "/"));)
        code = *component ? descend(out, component) : 0;
    return code;
}

static bool lies_in(const char *path, const char *root)
{
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    return strncmp(path, root, length) == 0 && (!path[length] || path[length] == '/');
}

/* Every failure has the same message, so that none tells what lies outside the root. */
gw_status gw_ckpt_confine(const char *root, const char *directory, char out[PATH_MAX],
                          gw_error *err)
{
    char real_root[PATH_MAX];
    int code = resolve(root, real_root);
    if (code)
        return gw_io_failed(err, "use checkpoint_root", root, code);
    if (*directory == '/' && !resolve(directory, out) && lies_in(out, real_root))
        return GW_OK;
    return gw_fail(err, GW_ERR_INVALID,
                   "it does not lead to a place in checkpoint_root=%s; name a directory in there",
                   root);
}
