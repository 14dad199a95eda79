/* Removes old checkpoints and unfinished ones. Files that gradwire did not write stay. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/checkpoint/directory.h"
#include "server/checkpoint/io.h"
#include "server/checkpoint/manifest.h"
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

static bool is_staging_name(const char *name)
{
    return strncmp(name, GW_STAGING_PREFIX, strlen(GW_STAGING_PREFIX)) == 0;
}

/* The rename stops a save that is still running from adding files or committing half of them. */
void gw_ckpt_discard(const char *staging)
{
    char directory[PATH_MAX], doomed[PATH_MAX];
    gw_error ignored;
    if (!is_staging_name(basename(staging)) || !is_real_directory(staging))
        return;
    gw_path_parent(staging, directory);
    bool renamed = gw_path_fresh(directory, GW_STAGING_PREFIX, doomed, &ignored) == GW_OK &&
                   rename(staging, doomed) == 0;
    /* A full disk can refuse the rename, and that is when the space matters most. */
    remove_checkpoint(renamed ? doomed : staging);
}

static int select_staging(const struct dirent *entry)
{
    return is_staging_name(entry->d_name);
}

static void remove_unfinished(const char *directory)
{
    struct dirent **entries;
    int count = scandir(directory, &entries, select_staging, NULL);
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

static bool is_ours(const char *path)
{
    char manifest[PATH_MAX];
    gw_manifest head;
    gw_error ignored;
    return is_real_directory(path) &&
           gw_path_join(path, GW_MANIFEST_NAME, manifest, &ignored) == GW_OK &&
           gw_manifest_peek(manifest, &head);
}

/* Counts the checkpoints from 1, newest first, and removes those from `first` to `last`. */
static uint64_t remove_range(const char *directory, uint64_t first, uint64_t last)
{
    gw_ckpt_list list;
    gw_error err;
    if (gw_ckpt_list_read(directory, &list, &err) != GW_OK) {
        gw_log(&logger, GW_LOG_WARNING, "%s", err.text);
        return 0;
    }
    uint64_t seen = 0;
    for (size_t i = 0; i < list.count; i++) {
        char path[PATH_MAX];
        if (gw_ckpt_id_path(directory, list.ids[i], path, &err) == GW_OK && is_ours(path) &&
            ++seen >= first && seen <= last)
            remove_checkpoint(path);
    }
    free(list.ids);
    return seen;
}

uint64_t gw_ckpt_count(const char *directory)
{
    return remove_range(directory, 1, 0);
}

void gw_ckpt_prune(const char *directory, gw_retention retention)
{
    uint64_t count = retention.keep ? gw_ckpt_count(directory) : 0;
    remove_unfinished(directory);
    if (count > retention.keep + retention.spare)
        remove_range(directory, retention.keep + 1, count - retention.spare);
}
