#include "tools/launcher/rendezvous.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/os/identity.h"

#define PREFIX ".gradwire-run-"
#define FIX "give --rendezvous a directory of yours that every node shares"

enum { STALE_SECONDS = 3600, READ_FLAGS = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC };

gw_status gw_rendezvous_init(gw_rendezvous *place, const char *directory, const char *run,
                             gw_error *err)
{
    uint64_t hash = 0;
    place->addresses.fd = place->token.fd = -1;
    if (gw_absolute_path(*directory ? directory : ".", place->directory, sizeof place->directory,
                         err))
        return err->status;
    if (!*directory)
        *strrchr(place->directory, '.') = '\0';
    const char *slash = *directory ? "/" : "";
    for (; *run; run++)
        hash = gw_mix(hash ^ (uint8_t)*run);
    snprintf(place->addresses.path, PATH_MAX, "%s%s" PREFIX "%016" PRIx64, place->directory, slash,
             hash);
    snprintf(place->token.path, PATH_MAX, "%s%s" PREFIX "%016" PRIx64 ".token", place->directory,
             slash, hash);
    return GW_OK;
}

static bool is_private(int fd, struct stat *about)
{
    return fstat(fd, about) == 0 && S_ISREG(about->st_mode) && about->st_uid == geteuid() &&
           !(about->st_mode & (S_IRWXG | S_IRWXO));
}

static gw_status not_private(const char *path, gw_error *err)
{
    return gw_fail(err, GW_ERR_STORAGE,
                   "%s is not a file that only this user can read and write; " FIX, path);
}

/* ---- Writing ---- */

static gw_status write_private(gw_private_file *file, const char *line, gw_error *err)
{
    char draft[PATH_MAX + 8];
    struct stat about;
    snprintf(draft, sizeof draft, "%s.XXXXXX", file->path);
    file->fd = mkostemp(draft, O_CLOEXEC);
    if (file->fd >= 0 && !is_private(file->fd, &about))
        not_private(draft, err);
    else if (file->fd < 0 || dprintf(file->fd, "%s\n", line) < 0 || fsync(file->fd) ||
             rename(draft, file->path))
        gw_error_set(err, GW_ERR_STORAGE, "cannot write %s: %s; " FIX, file->path,
                     gw_errno_text(errno));
    else {
        flock(file->fd, LOCK_EX | LOCK_NB);
        return GW_OK;
    }
    if (file->fd >= 0)
        unlink(draft);
    return GW_ERR_STORAGE;
}

/*
 * Removes a file that is unlocked and old. Age counts too, since locks may not reach other nodes.
 */
static void remove_if_stale(int directory, const char *name, time_t now)
{
    struct stat about;
    int fd = openat(directory, name, READ_FLAGS);
    if (fd < 0)
        return;
    bool stale = is_private(fd, &about) && now - about.st_mtime > STALE_SECONDS &&
                 (flock(fd, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK);
    close(fd);
    if (stale)
        unlinkat(directory, name, 0);
}

static void sweep(const gw_rendezvous *place)
{
    struct stat fresh; /* for the file system's own clock */
    DIR *list = fstat(place->addresses.fd, &fresh) ? NULL : opendir(place->directory);
    if (!list)
        return;
    for (const struct dirent *entry; (entry = readdir(list));)
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0)
            remove_if_stale(dirfd(list), entry->d_name, fresh.st_mtime);
    closedir(list);
}

gw_status gw_rendezvous_publish(gw_rendezvous *place, const char *addresses, const char *token,
                                gw_error *err)
{
    if ((token && write_private(&place->token, token, err)) ||
        write_private(&place->addresses, addresses, err))
        return err->status;
    sweep(place);
    return GW_OK;
}

/* A later start of the job may have put its own file there already. */
static void withdraw(gw_private_file *file)
{
    struct stat mine, there;
    if (file->fd < 0)
        return;
    bool still_mine = fstat(file->fd, &mine) == 0 && lstat(file->path, &there) == 0 &&
                      mine.st_ino == there.st_ino;
    close(file->fd);
    file->fd = -1;
    if (still_mine)
        unlink(file->path);
}

void gw_rendezvous_withdraw(gw_rendezvous *place)
{
    withdraw(&place->addresses);
    withdraw(&place->token);
}

/* ---- Reading ---- */

static gw_status read_private(const char *path, char line[GW_SETTING_TEXT], gw_error *err)
{
    struct stat about;
    int fd = open(path, READ_FLAGS);
    if (fd < 0)
        return gw_fail(err, GW_ERR_STORAGE, "cannot read %s: %s; if task 0 is running, " FIX, path,
                       gw_errno_text(errno));
    bool trusted = is_private(fd, &about);
    ssize_t length = trusted ? read(fd, line, GW_SETTING_TEXT - 1) : 0;
    close(fd);
    line[length > 0 ? length : 0] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return trusted ? GW_OK : not_private(path, err);
}

gw_status gw_rendezvous_read(const gw_rendezvous *place, char addresses[GW_SETTING_TEXT],
                             char token[GW_SETTING_TEXT], gw_error *err)
{
    /* NFS remembers that a name was missing, until the directory is opened again. */
    int directory = open(place->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory >= 0)
        close(directory);
    if (read_private(place->addresses.path, addresses, err))
        return err->status;
    if (!token)
        return GW_OK;
    *token = '\0';
    if (access(place->token.path, F_OK) && errno == ENOENT)
        return GW_OK;
    return read_private(place->token.path, token, err);
}
