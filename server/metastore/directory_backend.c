/* The state in state_dir, a file for each piece. Whoever has locked it is the coordinator. */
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

typedef struct folder {
    gw_state_backend backend;
    const char *path;
    int fd, lock;
    uint64_t term;
} folder;

static folder *folder_of(gw_state_backend *backend)
{
    return GW_OWNER(backend, folder, backend);
}

static gw_status failed(const folder *f, const char *verb, const char *name, gw_error *err)
{
    return gw_fail(err, GW_ERR_STORAGE, "cannot %s %s/%s: %s", verb, f->path, name,
                   gw_errno_text(errno));
}

static bool number_of(const char *name, uint64_t *number)
{
    size_t skip = strlen(PREFIX);
    return strncmp(name, PREFIX, skip) == 0 &&
           gw_piece_number(name + skip, strlen(name + skip), number);
}

static int is_piece(const struct dirent *entry)
{
    uint64_t number;
    return number_of(entry->d_name, &number);
}

/* By rising number. */
static gw_status each_piece(folder *f,
                            gw_status (*visit)(folder *, const char *, void *, gw_error *),
                            void *context, gw_error *err)
{
    struct dirent **entries;
    int count = scandirat(f->fd, ".", &entries, is_piece, alphasort);
    gw_status status = GW_OK;
    if (count < 0)
        return failed(f, "list", "", err);
    for (int i = 0; i < count; i++) {
        status = status ? status : visit(f, entries[i]->d_name, context, err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static gw_status read_piece(folder *f, const char *name, void *pieces, gw_error *err)
{
    char path[PATH_MAX];
    uint64_t number = 0;
    gw_file file;
    if (gw_path_join(f->path, name, path, err) || gw_file_open(&file, path, err))
        return err->status;
    uint32_t size = (uint32_t)GW_MIN(file.stat.st_size, GW_MAX_PIECE);
    void *data = malloc(size + 1);
    gw_status status = data ? gw_file_read(&file, 0, data, size, err)
                            : gw_fail(err, GW_ERR_LIMIT, "out of memory");
    if (!status && number_of(name, &number))
        gw_assembly_add(pieces, number, name, (gw_bytes){data, size});
    free(data);
    gw_file_close(&file);
    return status;
}

static gw_status load(gw_state_backend *backend, uint64_t term, gw_assembly *pieces, gw_error *err)
{
    (void)term;
    return each_piece(folder_of(backend), read_piece, pieces, err);
}

static gw_status remove_below(folder *f, const char *name, void *keep, gw_error *err)
{
    uint64_t number;
    if (number_of(name, &number) && number < *(uint64_t *)keep && unlinkat(f->fd, name, 0))
        return failed(f, "remove", name, err);
    return GW_OK;
}

static gw_status write_draft(folder *f, gw_bytes piece, gw_error *err)
{
    int fd = openat(f->fd, DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    bool written = file && fwrite(piece.data, piece.size, 1, file) && !fflush(file) && !fsync(fd);
    gw_status status = written ? GW_OK : failed(f, "write", DRAFT, err);
    if (file)
        fclose(file);
    else if (fd >= 0)
        close(fd);
    return status;
}

static gw_status put(gw_state_backend *backend, uint64_t term, uint64_t number, gw_bytes piece,
                     uint64_t keep, gw_error *err)
{
    folder *f = folder_of(backend);
    char name[32];
    (void)term;
    snprintf(name, sizeof name, PREFIX "%016" PRIx64, number);
    if (write_draft(f, piece, err))
        return err->status;
    if (renameat(f->fd, DRAFT, f->fd, name) || (fsync(f->fd) && errno != EINVAL))
        return failed(f, "write", name, err);
    return keep ? each_piece(f, remove_below, &keep, err) : GW_OK;
}

static gw_status note_top(folder *f, const char *name, void *top, gw_error *err)
{
    (void)f;
    (void)err;
    number_of(name, top);
    return GW_OK;
}

/* An empty state comes first, so that no crash can leave a part of the real one. */
static gw_status erase(gw_state_backend *backend, uint64_t term, gw_error *err)
{
    folder *f = folder_of(backend);
    uint64_t top = 0;
    gw_buf piece = {0};
    gw_status status = each_piece(f, note_top, &top, err);
    gw_piece_make((gw_bytes){0}, true, top + 1, &(size_t){0}, &piece);
    status = status ? status : put(backend, term, top + 1, gw_buf_bytes(&piece), top + 2, err);
    gw_buf_free(&piece);
    return status;
}

static gw_status nothing_to_do(gw_state_backend *backend, gw_error *err)
{
    (void)backend;
    (void)err;
    return GW_OK;
}

static gw_status claim(gw_state_backend *backend, bool take, gw_claim *out, gw_error *err)
{
    (void)err;
    *out = (gw_claim){.term = take ? ++folder_of(backend)->term : 0};
    return GW_OK;
}

static void close_folder(gw_state_backend *backend)
{
    folder *f = folder_of(backend);
    if (f->lock >= 0) {
        unlinkat(f->fd, LOCK, 0);
        close(f->lock);
    }
    if (f->fd >= 0)
        close(f->fd);
    free(f);
}

/* A file, since NFS does not lock directories. Its last holder may have just removed it. */
static gw_status take_lock(folder *f, gw_error *err)
{
    struct stat info;
    int fd = openat(f->fd, LOCK, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return failed(f, "create", LOCK, err);
    bool locked = !flock(fd, LOCK_EX | LOCK_NB);
    if (locked && !fstat(fd, &info) && info.st_nlink) {
        f->lock = fd;
        return GW_OK;
    }
    if (locked || errno == EWOULDBLOCK)
        gw_error_set(err, GW_ERR_BUSY,
                     "another coordinator is using %s; end it, or give this job another state_dir",
                     f->path);
    else
        failed(f, "lock", LOCK, err);
    close(fd);
    return err->status;
}

gw_status gw_directory_backend_open(const gw_settings *settings, gw_state_backend **out,
                                    gw_error *err)
{
    if (gw_directory_make(settings->state_dir, err))
        return gw_fail(err, GW_ERR_STORAGE, "cannot use state_dir: %s", err->text);
    folder *f = malloc(sizeof *f);
    if (!f)
        return gw_fail(err, GW_ERR_LIMIT, "out of memory");
    *f = (folder){.backend = {.found = nothing_to_do,
                              .claim = claim,
                              .renew = nothing_to_do,
                              .load = load,
                              .put = put,
                              .erase = erase,
                              .close = close_folder},
                  .path = settings->state_dir,
                  .fd = open(settings->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                  .lock = -1};
    if (f->fd < 0 ? failed(f, "open", "", err) : take_lock(f, err)) {
        close_folder(&f->backend);
        return err->status;
    }
    snprintf(f->backend.name, sizeof f->backend.name, "%s", f->path);
    *out = &f->backend;
    return GW_OK;
}
