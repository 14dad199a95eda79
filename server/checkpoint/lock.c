/*
 * The lock file has the job's id and then its processes' names. Every holder keeps a shared
 * flock(); a process writes a new id only under an exclusive one, which shows that it is alone.
 * Unlike a POSIX record lock, flock() survives the closing of another descriptor for the file.
 */
#include "server/checkpoint/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/os/fds.h"
#include "server/checkpoint/io.h"

#define LOCK_NAME ".gradwire-lock"

/* Another process keeps the exclusive lock only while it writes or removes the file. */
enum { TRIES = 200, PAUSE_MICROSECONDS = 5000, ID_BYTES = 17, TEXT_BYTES = 1024 };

/* Whether `path` still names the open file, which may have been removed or replaced. */
static bool is_at(int fd, const char *path)
{
    struct stat opened, named;
    return fstat(fd, &opened) == 0 && lstat(path, &named) == 0 && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

/* Opens for writing, as NFS needs for an exclusive lock, and so that a forked child closes it. */
static int open_file(const char *path)
{
    gw_fds_lock();
    return gw_fds_unlock(open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
}

/* Whoever may save in the directory must be able to take over a file that a killed job left. */
static int write_id(int fd, const char *directory, const char *id)
{
    struct stat info;
    if (stat(directory, &info) == 0)
        fchmod(fd, info.st_mode & 0666);
    return ftruncate(fd, 0) == 0 && dprintf(fd, "%s", id) > 0 ? 0 : errno;
}

/* Returns an errno value, which is EWOULDBLOCK if it is worth trying again. */
static int share(const gw_ckpt_lock *lock, const char *directory, const char *id,
                 char text[TEXT_BYTES])
{
    int code = flock(lock->fd, LOCK_EX | LOCK_NB) == 0 ? write_id(lock->fd, directory, id) : errno;
    if (code != 0 && code != EWOULDBLOCK)
        return code;
    /* Changing to a shared lock is not atomic, so only the file's text says which job has it. */
    if (flock(lock->fd, LOCK_SH | LOCK_NB) != 0)
        return errno;
    if (!is_at(lock->fd, lock->path))
        return EWOULDBLOCK;
    ssize_t bytes = pread(lock->fd, text, TEXT_BYTES - 1, 0);
    if (bytes < 0)
        return errno;
    text[bytes] = '\0';
    return bytes > ID_BYTES || strcmp(text, id) == 0 ? 0 : EWOULDBLOCK;
}

/* The names only go into messages, so a failure to add one is no error. */
static void add_holder(int fd, const char *text, const char *holder)
{
    if (!strstr(text, holder) && lseek(fd, 0, SEEK_END) >= 0 &&
        dprintf(fd, "%s%s", text[ID_BYTES] ? ", or " : "", holder) > 0)
        fdatasync(fd); /* for readers on other hosts */
}

/* Whether the file system has no flock(), like Lustre without that option or NFS without lockd. */
static bool lacks_locks(int code)
{
    return code == ENOSYS || code == ENOLCK || code == EOPNOTSUPP;
}

static gw_status acquire(gw_ckpt_lock *lock, const char *directory, const char *holder,
                         gw_error *err)
{
    char id[ID_BYTES + 1], text[TEXT_BYTES] = "";
    int code = EWOULDBLOCK;
    snprintf(id, sizeof id, "%016" PRIx64 "\n", lock->job);
    for (int tries = 0; code == EWOULDBLOCK && tries < TRIES; tries++) {
        if (tries)
            usleep(PAUSE_MICROSECONDS);
        lock->fd = open_file(lock->path);
        code = lock->fd < 0 ? errno : share(lock, directory, id, text);
        lock->held = code == 0 && strncmp(text, id, ID_BYTES) == 0;
        if (lock->held) {
            add_holder(lock->fd, text, holder);
            return GW_OK;
        }
        gw_fd_close(lock->fd);
    }
    if (lacks_locks(code)) {
        unlink(lock->path);
        return GW_OK;
    }
    if (code != 0 && code != EWOULDBLOCK)
        return gw_io_failed(err, "lock", lock->path, code);
    return gw_fail(err, GW_ERR_BUSY,
                   "another job is using %s (%s); end that job or name another directory, or if "
                   "its host is gone, remove %s",
                   directory, code ? "it has not said who it is" : gw_shown(text + ID_BYTES).text,
                   lock->path);
}

gw_status gw_ckpt_lock_take(gw_ckpt_lock *lock, const char *directory, uint64_t job,
                            const char *holder, gw_error *err)
{
    char path[PATH_MAX];
    if (gw_directory_make(directory, err) || gw_path_join(directory, LOCK_NAME, path, err))
        return err->status;
    if (lock->held && lock->job == job && is_at(lock->fd, path))
        return GW_OK;
    gw_ckpt_lock_release(lock);
    lock->job = job;
    memcpy(lock->path, path, sizeof path);
    return acquire(lock, directory, holder, err);
}

/* The last holder removes the file. */
void gw_ckpt_lock_release(gw_ckpt_lock *lock)
{
    if (!lock->held)
        return;
    if (flock(lock->fd, LOCK_EX | LOCK_NB) == 0 && is_at(lock->fd, lock->path))
        unlink(lock->path);
    gw_fd_close(lock->fd);
    lock->held = false;
}
