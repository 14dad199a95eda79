/*
 * The backend for state_dir, with a file for each segment. The process that has locked the
 * directory is the coordinator.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/base/list.h"
#include "server/checkpoint/io.h"
#include "server/metastore/backend.h"

#define PREFIX "state-"
#define LOCK PREFIX "lock"
#define DRAFT PREFIX "draft"

typedef struct directory_backend {
    gw_state_backend backend;
    const char *path;
    int fd, lock;
    uint64_t term;
} directory_backend;

static directory_backend *directory_of(gw_state_backend *backend)
{
    return GW_OWNER(backend, directory_backend, backend);
}

static gw_status failed(const directory_backend *d, const char *verb, const char *name,
                        gw_error *err)
{
    return gw_fail(err, GW_ERR_STORAGE, "cannot %s %s/%s: %s", verb, d->path, name,
                   gw_errno_text(errno));
}

static bool number_of(const char *name, uint64_t *number)
{
    size_t skip = strlen(PREFIX);
    return strncmp(name, PREFIX, skip) == 0 &&
           gw_segment_number(name + skip, strlen(name + skip), number);
}

static int is_segment(const struct dirent *entry)
{
    uint64_t number;
    return number_of(entry->d_name, &number);
}

/* Visits the segments' files by rising number, up to the first failure. */
static gw_status each_segment(directory_backend *d,
                              gw_status (*visit)(directory_backend *, const char *, void *,
                                                 gw_error *),
                              void *context, gw_error *err)
{
    struct dirent **entries;
    int count = scandirat(d->fd, ".", &entries, is_segment, alphasort);
    gw_status status = GW_OK;
    if (count < 0)
        return failed(d, "list", "", err);
    for (int i = 0; i < count; i++) {
        status = status ? status : visit(d, entries[i]->d_name, context, err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static gw_status read_segment(directory_backend *d, const char *name, void *segments, gw_error *err)
{
    char path[PATH_MAX];
    uint64_t number = 0;
    gw_file file;
    if (gw_path_join(d->path, name, path, err) || gw_file_open(&file, path, err))
        return err->status;
    uint32_t size = (uint32_t)GW_MIN(file.stat.st_size, GW_MAX_SEGMENT);
    void *data = malloc(size + 1);
    gw_status status = data ? gw_file_read(&file, 0, data, size, err)
                            : gw_fail(err, GW_ERR_LIMIT, "out of memory");
    if (!status && number_of(name, &number))
        gw_segment_reader_add(segments, number, name, (gw_bytes){data, size});
    free(data);
    gw_file_close(&file);
    return status;
}

static gw_status load(gw_state_backend *backend, uint64_t term, gw_segment_reader *segments,
                      gw_error *err)
{
    (void)term;
    return each_segment(directory_of(backend), read_segment, segments, err);
}

static gw_status remove_below(directory_backend *d, const char *name, void *keep, gw_error *err)
{
    uint64_t number;
    if (number_of(name, &number) && number < *(uint64_t *)keep && unlinkat(d->fd, name, 0))
        return failed(d, "remove", name, err);
    return GW_OK;
}

static gw_status write_draft(directory_backend *d, gw_bytes segment, gw_error *err)
{
    int fd = openat(d->fd, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    bool written =
        file && fwrite(segment.data, segment.size, 1, file) && !fflush(file) && !fsync(fd);
    gw_status status = written ? GW_OK : failed(d, "write", DRAFT, err);
    if (file)
        fclose(file);
    else if (fd >= 0)
        close(fd);
    return status;
}

static gw_status put(gw_state_backend *backend, uint64_t term, uint64_t number, gw_bytes segment,
                     uint64_t keep, gw_error *err)
{
    directory_backend *d = directory_of(backend);
    char name[32];
    (void)term;
    snprintf(name, sizeof name, PREFIX "%016" PRIx64, number);
    if (write_draft(d, segment, err))
        return err->status;
    if (renameat(d->fd, DRAFT, d->fd, name) || (fsync(d->fd) && errno != EINVAL))
        return failed(d, "write", name, err);
    return keep ? each_segment(d, remove_below, &keep, err) : GW_OK;
}

static gw_status note_top(directory_backend *d, const char *name, void *top, gw_error *err)
{
    (void)d;
    (void)err;
    number_of(name, top);
    return GW_OK;
}

/* An empty state is written first, so that no crash can leave a part of the real one. */
static gw_status erase(gw_state_backend *backend, uint64_t term, gw_error *err)
{
    directory_backend *d = directory_of(backend);
    uint64_t top = 0;
    gw_buf segment = {0};
    gw_status status = each_segment(d, note_top, &top, err);
    gw_segment_make((gw_bytes){0}, true, top + 1, &(size_t){0}, &segment);
    status = status ? status : put(backend, term, top + 1, gw_buf_bytes(&segment), top + 2, err);
    gw_buf_free(&segment);
    return status;
}

static gw_status nothing_to_do(gw_state_backend *backend, gw_error *err)
{
    (void)backend;
    (void)err;
    return GW_OK;
}

static gw_status campaign(gw_state_backend *backend, bool take, gw_campaign *out, gw_error *err)
{
    (void)err;
    *out = (gw_campaign){.term = take ? ++directory_of(backend)->term : 0};
    return GW_OK;
}

static void close_backend(gw_state_backend *backend)
{
    directory_backend *d = directory_of(backend);
    if (d->lock >= 0) {
        unlinkat(d->fd, LOCK, 0);
        close(d->lock);
    }
    if (d->fd >= 0)
        close(d->fd);
    free(d);
}

/*
 * The lock is on a file, since NFS does not lock directories. A file with no links was removed by
 * its last holder after this process opened it, and locks nothing.
 */
static gw_status take_lock(directory_backend *d, gw_error *err)
{
    struct stat info;
    int fd = openat(d->fd, LOCK, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return failed(d, "create", LOCK, err);
    bool locked = !flock(fd, LOCK_EX | LOCK_NB);
    if (locked && !fstat(fd, &info) && info.st_nlink) {
        d->lock = fd;
        return GW_OK;
    }
    if (locked || errno == EWOULDBLOCK)
        gw_error_set(err, GW_ERR_BUSY,
                     "another coordinator is using %s; end it, or give this job another state_dir",
                     d->path);
    else
        failed(d, "lock", LOCK, err);
    close(fd);
    return err->status;
}

gw_status gw_directory_backend_open(const gw_settings *settings, gw_state_backend **out,
                                    gw_error *err)
{
    if (gw_directory_make(settings->server.state_dir, err))
        return gw_fail(err, GW_ERR_STORAGE, "cannot use state_dir: %s", err->text);
    directory_backend *d = malloc(sizeof *d);
    if (!d)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *d = (directory_backend){
        .backend = {.create_job = nothing_to_do,
                    .campaign = campaign,
                    .renew = nothing_to_do,
                    .load = load,
                    .put = put,
                    .erase = erase,
                    .close = close_backend},
        .path = settings->server.state_dir,
        .fd = open(settings->server.state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
        .lock = -1};
    if (d->fd < 0 ? failed(d, "open", "", err) : take_lock(d, err)) {
        close_backend(&d->backend);
        return err->status;
    }
    snprintf(d->backend.name, sizeof d->backend.name, "%s", d->path);
    *out = &d->backend;
    return GW_OK;
}
