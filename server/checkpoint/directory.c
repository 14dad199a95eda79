#include "server/checkpoint/directory.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/checkpoint/io.h"
#include "server/checkpoint/json.h"
#include "server/checkpoint/manifest_read.h"

#define PREFIX "step-"

enum { NAME_BYTES = 48 };

static void format_id(gw_ckpt_id id, char out[NAME_BYTES])
{
    int length = snprintf(out, NAME_BYTES, PREFIX "%010" PRIu64, id.step);
    if (id.run > 0)
        snprintf(out + length, NAME_BYTES - (size_t)length, ".%" PRIu64, id.run);
}

static bool parse_id(const char *name, gw_ckpt_id *id)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return false;
    char *end, canonical[NAME_BYTES];
    id->step = strtoull(name + strlen(PREFIX), &end, 10);
    id->run = *end == '.' ? strtoull(end + 1, NULL, 10) : 0;
    format_id(*id, canonical);
    return id->run <= INT64_MAX && strcmp(name, canonical) == 0;
}

gw_status gw_ckpt_id_path(const char *directory, gw_ckpt_id id, char out[PATH_MAX], gw_error *err)
{
    char name[NAME_BYTES];
    format_id(id, name);
    return gw_path_join(directory, name, out, err);
}

static int newest_first(const void *left, const void *right)
{
    const gw_ckpt_id *a = left, *b = right;
    if (a->run != b->run)
        return a->run > b->run ? -1 : 1;
    return (a->step < b->step) - (a->step > b->step);
}

/* Returns an errno value. */
static int collect(DIR *entries, gw_ckpt_list *list)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(entries);
        gw_ckpt_id id;
        if (!entry)
            return errno;
        if (!parse_id(entry->d_name, &id))
            continue;
        gw_ckpt_id *ids = gw_list_grow(list->ids, list->count, sizeof *ids);
        if (!ids)
            return ENOMEM;
        list->ids = ids;
        ids[list->count++] = id;
    }
}

gw_status gw_ckpt_list_read(const char *directory, gw_ckpt_list *list, gw_error *err)
{
    *list = (gw_ckpt_list){0};
    DIR *entries = opendir(directory);
    if (!entries)
        return gw_io_failed(err, "list", directory, errno);
    int code = collect(entries, list);
    closedir(entries);
    if (code != 0) {
        free(list->ids);
        *list = (gw_ckpt_list){0};
        return gw_io_failed(err, "list", directory, code);
    }
    if (list->count > 0)
        qsort(list->ids, list->count, sizeof *list->ids, newest_first);
    return GW_OK;
}

/* A checkpoint may have been renamed, and one that keeps its name may have lost its manifest. */
static bool is_checkpoint(const char *directory)
{
    char manifest[PATH_MAX];
    struct stat info;
    gw_error ignored;
    gw_ckpt_id id;
    return parse_id(basename(directory), &id) ||
           (gw_path_join(directory, GW_MANIFEST_NAME, manifest, &ignored) == GW_OK &&
            lstat(manifest, &info) == 0);
}

bool gw_ckpt_peek(const char *path, gw_manifest *head)
{
    char manifest[PATH_MAX];
    gw_error ignored;
    return gw_path_join(path, GW_MANIFEST_NAME, manifest, &ignored) == GW_OK &&
           gw_manifest_peek(manifest, head);
}

/* A checkpoint with an unreadable manifest counts as resumable, so that opening it reports that. */
gw_status gw_ckpt_find_latest(const char *directory, gw_ckpt_latest *latest, gw_error *err)
{
    gw_ckpt_list list;
    gw_manifest head;
    *latest->committed = *latest->resumable = '\0';
    if (access(directory, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR))
        return GW_OK;
    gw_status status = gw_ckpt_list_read(directory, &list, err);
    if (status == GW_OK && list.count == 0 && gw_ckpt_peek(directory, &head)) {
        snprintf(latest->committed, PATH_MAX, "%s", directory);
        snprintf(latest->resumable, PATH_MAX, "%s", directory);
    }
    for (size_t i = 0; status == GW_OK && i < list.count && !*latest->resumable; i++) {
        char path[PATH_MAX];
        status = gw_ckpt_id_path(directory, list.ids[i], path, err);
        if (status == GW_OK && i == 0)
            memcpy(latest->committed, path, sizeof path);
        if (status == GW_OK && !(gw_ckpt_peek(path, &head) && head.mid_iteration))
            memcpy(latest->resumable, path, sizeof path);
    }
    free(list.ids);
    return status;
}

gw_status gw_ckpt_locate(const char *directory, char out[PATH_MAX], bool *found, gw_error *err)
{
    gw_ckpt_latest latest;
    gw_status status = gw_ckpt_find_latest(directory, &latest, err);
    if (status != GW_OK)
        return status;
    *found = *latest.committed || is_checkpoint(directory);
    snprintf(out, PATH_MAX, "%s", *latest.committed ? latest.resumable : directory);
    return *out
               ? GW_OK
               : gw_fail(err, GW_ERR_STORAGE,
                         "%s has only checkpoints that were saved in the middle of an iteration or "
                         "without a local optimizer's state; to use the last one anyway, name %s",
                         directory, latest.committed);
}

bool gw_ckpt_passes_over(const char *directory, gw_error *note)
{
    gw_ckpt_latest latest;
    if (gw_ckpt_find_latest(directory, &latest, note) != GW_OK ||
        strcmp(latest.committed, latest.resumable) == 0)
        return false;
    gw_error_set(
        note, GW_OK,
        "passing over %s, which was saved in the middle of an iteration or without a local "
        "optimizer's state, and is used only if it is named",
        latest.committed);
    return true;
}
