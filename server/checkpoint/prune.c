#include "server/checkpoint/prune.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/checkpoint/directory.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/part.h"

/* The save has succeeded or failed by now, so a failure to tidy up is only a warning. */
static gw_logger logger = {.level = GW_LOG_WARNING, .who = "checkpoint"};

void gw_ckpt_log_as(gw_log_format format)
{
    logger.format = format;
}

/* The manifest goes last, so that the next save recognizes and finishes an interrupted removal. */
static int remove_files(DIR *entries)
{
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (gw_part_is_name(entry->d_name) && unlinkat(dirfd(entries), entry->d_name, 0) != 0 &&
            errno != ENOENT)
            return errno;
    return unlinkat(dirfd(entries), GW_MANIFEST_NAME, 0) == 0 || errno == ENOENT ? 0 : errno;
}

static void remove_checkpoint(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    int code = entries ? remove_files(entries) : errno;
    if (entries)
        closedir(entries);
    else if (fd >= 0)
        close(fd);
    if (code == 0 && rmdir(path) != 0)
        code = errno;
    if (code != 0 && code != ENOENT && code != ENOTEMPTY)
        gw_log(&logger, GW_LOG_WARNING, "cannot remove %s: %s", path, gw_errno_text(code));
}

static bool is_real_directory(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static bool is_draft_name(const char *name)
{
    return strncmp(name, GW_DRAFT_PREFIX, strlen(GW_DRAFT_PREFIX)) == 0;
}

/* The rename stops a save that is still running from adding files or committing half of them. */
void gw_ckpt_discard(const char *draft)
{
    char directory[PATH_MAX], doomed[PATH_MAX];
    gw_error ignored;
    if (!is_draft_name(basename(draft)) || !is_real_directory(draft))
        return;
    gw_path_parent(draft, directory);
    bool renamed = gw_path_fresh(directory, GW_DRAFT_PREFIX, doomed, &ignored) == GW_OK &&
                   rename(draft, doomed) == 0;
    /* A full disk can refuse the rename, and that is when the space matters most. */
    remove_checkpoint(renamed ? doomed : draft);
}

static int select_draft(const struct dirent *entry)
{
    return is_draft_name(entry->d_name);
}

static void remove_drafts(const char *directory)
{
    struct dirent **entries;
    int count = scandir(directory, &entries, select_draft, NULL);
    if (count < 0) {
        gw_log(&logger, GW_LOG_WARNING, "cannot list %s: %s", directory, gw_errno_text(errno));
        return;
    }
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        gw_error ignored;
        if (gw_path_join(directory, entries[i]->d_name, path, &ignored) == GW_OK)
            gw_ckpt_discard(path);
        free(entries[i]);
    }
    free(entries);
}

/*
 * Whether `earlier` is an ancestor of `later`. A job's steps only rise, so all its earlier saves
 * count, which bridges the gap where a user has renamed or removed one. Checkpoints of versions 1
 * and 2 have no id, and are never ancestors.
 */
static bool descends_from(const gw_manifest *later, const gw_manifest *earlier)
{
    bool same_job = earlier->job && earlier->job == later->job;
    return earlier->id &&
           (earlier->id == later->parent || (same_job && earlier->step < later->step));
}

/* Cuts the list down to those of its first checkpoint's ancestors that are not to be kept. */
static void select_surplus(const char *directory, gw_ckpt_list *list, uint64_t keep)
{
    gw_manifest later = {0}, head;
    size_t surplus = 0;
    for (size_t i = 0; i < list->count; i++) {
        char path[PATH_MAX];
        gw_error ignored;
        if (gw_ckpt_id_path(directory, list->ids[i], path, &ignored) != GW_OK ||
            !is_real_directory(path) || !gw_ckpt_peek(path, &head) ||
            (i > 0 && !descends_from(&later, &head)))
            continue;
        later = head;
        if (keep == 0)
            list->ids[surplus++] = list->ids[i];
        else if (!head.mid_iteration)
            keep--;
    }
    list->count = surplus;
}

void gw_ckpt_prune(const char *directory, uint64_t keep)
{
    char path[PATH_MAX];
    gw_ckpt_list list;
    gw_error err;
    remove_drafts(directory);
    if (keep == 0)
        return;
    if (gw_ckpt_list_read(directory, &list, &err) != GW_OK) {
        gw_log(&logger, GW_LOG_WARNING, "%s", err.text);
        return;
    }
    select_surplus(directory, &list, keep);
    /* The oldest goes first, so that an interruption leaves no gap in the descent. */
    for (size_t i = list.count; i-- > 0;)
        if (gw_ckpt_id_path(directory, list.ids[i], path, &err) == GW_OK)
            remove_checkpoint(path);
    free(list.ids);
}
