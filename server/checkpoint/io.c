#include "server/checkpoint/io.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/text.h"

/* At most two such windows of a file are waiting for the disk. */
enum { WRITEBACK_BYTES = 32 << 20 };

gw_shown_text gw_shown(const char *text)
{
    gw_shown_text shown;
    gw_escape(shown.text, sizeof shown.text, text);
    return shown;
}

static const char *fix_for(int code)
{
    switch (code) {
    case ENOSPC:
    case EDQUOT:
        return "; free some space, keep fewer checkpoints or use another file system";
    case EFBIG:
        return "; check 'ulimit -f' and the file system's largest file size";
    case EACCES:
    case EROFS:
        return "; check the permissions, or use another directory";
    case EMFILE:
        return "; raise the limit with 'ulimit -n'";
    default:
        return "";
    }
}

gw_status gw_io_failed(gw_error *err, const char *verb, const char *path, int code)
{
    return gw_fail(err, GW_ERR_STORAGE, "cannot %s %s: %s%s", verb, path, gw_errno_text(code),
                   fix_for(code));
}

gw_status gw_io_damaged(gw_error *err, const char *path, const char *format, ...)
{
    char cause[GW_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    return gw_fail(err, GW_ERR_STORAGE,
                   "%s is damaged: %s; replace it with a good copy, or use another checkpoint",
                   path, cause);
}

gw_status gw_path_join(const char *directory, const char *name, char out[PATH_MAX], gw_error *err)
{
    const char *slash = strcmp(directory, "/") == 0 ? "" : "/";
    if (snprintf(out, PATH_MAX, "%s%s%s", directory, slash, name) >= PATH_MAX)
        return gw_io_failed(err, "use", gw_shown(directory).text, ENAMETOOLONG);
    return GW_OK;
}

static void trim_slashes(char *path)
{
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/'; end--)
        path[end - 1] = '\0';
}

gw_status gw_path_absolute(const char *path, char out[PATH_MAX], gw_error *err)
{
    if (path[0] != '/')
        return realpath(path, out) ? GW_OK : gw_io_failed(err, "find", path, errno);
    if (snprintf(out, PATH_MAX, "%s", path) >= PATH_MAX)
        return gw_io_failed(err, "use", gw_shown(path).text, ENAMETOOLONG);
    trim_slashes(out);
    return GW_OK;
}

void gw_path_parent(const char *path, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s", path);
    trim_slashes(out);
    char *slash = strrchr(out, '/');
    if (slash)
        slash[slash == out] = '\0';
    else
        snprintf(out, PATH_MAX, ".");
}

gw_status gw_path_fresh(const char *directory, const char *prefix, char out[PATH_MAX],
                        gw_error *err)
{
    uint64_t random;
    if (getentropy(&random, sizeof random) != 0)
        return gw_io_failed(err, "choose a name in", directory, errno);
    char name[NAME_MAX + 1];
    snprintf(name, sizeof name, "%s%016" PRIx64, prefix, random);
    return gw_path_join(directory, name, out, err);
}

/* Whether errno says that the file system lacks an operation, rather than that it failed. */
static bool unsupported(int code)
{
    return code == EINVAL || code == ENOSYS || code == EOPNOTSUPP;
}

gw_status gw_directory_sync(const char *path, gw_error *err)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return gw_io_failed(err, "open", path, errno);
    int code = fsync(fd) == 0 || unsupported(errno) ? 0 : errno;
    close(fd);
    return code ? gw_io_failed(err, "sync", path, code) : GW_OK;
}

static gw_status make_one_directory(const char *path, gw_error *err)
{
    struct stat info;
    if (stat(path, &info) == 0)
        return S_ISDIR(info.st_mode) ? GW_OK : gw_io_failed(err, "save in", path, ENOTDIR);
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
        return gw_io_failed(err, "create", path, errno);
    char parent[PATH_MAX];
    gw_path_parent(path, parent);
    return gw_directory_sync(parent, err);
}

gw_status gw_directory_make(const char *path, gw_error *err)
{
    char prefix[PATH_MAX];
    if (!path[0])
        return gw_fail(err, GW_ERR_STORAGE, "the checkpoint directory's name is empty");
    if (snprintf(prefix, sizeof prefix, "%s", path) >= PATH_MAX)
        return gw_io_failed(err, "use", gw_shown(path).text, ENAMETOOLONG);
    for (char *slash = prefix; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        gw_status status = make_one_directory(prefix, err);
        if (status != GW_OK)
            return status;
        *slash = '/';
    }
    return make_one_directory(prefix, err);
}

gw_status gw_file_open(gw_file *file, const char *path, gw_error *err)
{
    *file = (gw_file){.path = path, .fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (file->fd < 0 && errno == ENOENT)
        return gw_fail(err, GW_ERR_STORAGE,
                       "%s is missing; put a copy there, or use another checkpoint", path);
    if (file->fd < 0)
        return gw_io_failed(err, "open", path, errno);
    gw_status status = GW_OK;
    if (fstat(file->fd, &file->stat) != 0)
        status = gw_io_failed(err, "examine", path, errno);
    else if (!S_ISREG(file->stat.st_mode))
        status = gw_fail(err, GW_ERR_STORAGE, "cannot read %s: it is not a regular file", path);
    if (status != GW_OK)
        gw_file_close(file);
    return status;
}

gw_status gw_file_read(const gw_file *file, uint64_t offset, void *out, size_t bytes, gw_error *err)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(file->fd, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return gw_io_damaged(err, file->path, "it ends before byte %" PRIu64, offset + bytes);
        if (got < 0 && errno != EINTR)
            return gw_io_failed(err, "read", file->path, errno);
        done += got > 0 ? (size_t)got : 0;
    }
    return GW_OK;
}

void gw_file_close(gw_file *file)
{
    close(file->fd);
    file->fd = -1;
}

gw_status gw_file_create(gw_file *file, const char *path, uint64_t bytes, gw_error *err)
{
    /* Passing this limit would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
        return gw_io_failed(err, "write", path, EFBIG);
    *file = (gw_file){.path = path};
    file->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->fd < 0)
        return gw_io_failed(err, "create", path, errno);
    if (fallocate(file->fd, 0, 0, (off_t)bytes) != 0 && errno != EINTR && !unsupported(errno))
        return gw_file_finish(file, gw_io_failed(err, "write", path, errno), err);
    return GW_OK;
}

/* Waits for the previous window, drops it from the page cache and starts on this one. */
static gw_status start_writeback(gw_file *file, gw_error *err)
{
    file->dirty = 0;
    /* The kernel reports a write error only once, so fsync() would not repeat this one. */
    if (sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) != 0 &&
        !unsupported(errno))
        return gw_io_failed(err, "write", file->path, errno);
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
    return GW_OK;
}

gw_status gw_file_write(gw_file *file, uint64_t offset, const void *data, size_t bytes,
                        gw_error *err)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t put =
            pwrite(file->fd, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (put == 0 || (put < 0 && errno != EINTR))
            return gw_io_failed(err, "write", file->path, put == 0 ? ENOSPC : errno);
        done += put > 0 ? (size_t)put : 0;
    }
    file->dirty += bytes;
    return file->dirty >= WRITEBACK_BYTES ? start_writeback(file, err) : GW_OK;
}

gw_status gw_file_finish(gw_file *file, gw_status status, gw_error *err)
{
    if (status == GW_OK && fsync(file->fd) != 0)
        status = gw_io_failed(err, "write", file->path, errno);
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
    if (close(file->fd) != 0 && status == GW_OK)
        status = gw_io_failed(err, "write", file->path, errno);
    file->fd = -1;
    if (status != GW_OK)
        unlink(file->path);
    return status;
}
