#include "common/os/fds.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/list.h"

enum { TRACKED = 1 << 20 }; /* the kernel's default ceiling; untouched pages cost nothing */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t open_bits[TRACKED / 64];
static int highest;
static unsigned depth;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

static void in_child(void)
{
    for (int word = 0; word <= highest / 64; word++)
        for (; open_bits[word]; open_bits[word] &= open_bits[word] - 1)
            close(word * 64 + __builtin_ctzll(open_bits[word]));
    depth++;
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

void gw_fds_lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
}

void gw_fds_note(int opened)
{
    if (opened >= 0 && opened < TRACKED) {
        open_bits[opened / 64] |= UINT64_C(1) << opened % 64;
        highest = GW_MAX(highest, opened);
    }
}

int gw_fds_unlock(int opened)
{
    gw_fds_note(opened);
    pthread_mutex_unlock(&lock);
    return opened;
}

static void clear(int fd)
{
    if (fd >= 0 && fd < TRACKED)
        open_bits[fd / 64] &= ~(UINT64_C(1) << fd % 64);
}

void gw_fd_forget(int fd)
{
    gw_fds_lock();
    clear(fd);
    gw_fds_unlock(-1);
}

void gw_fd_close(int fd)
{
    if (fd < 0)
        return;
    int code = errno;
    gw_fds_lock();
    clear(fd);
    close(fd);
    gw_fds_unlock(-1);
    errno = code;
}

unsigned gw_fork_depth(void)
{
    return depth;
}

static uint64_t files_open(void)
{
    uint64_t count = 0;
    DIR *directory = opendir("/proc/self/fd");
    while (directory && readdir(directory))
        count++;
    if (directory)
        closedir(directory);
    return count;
}

gw_status gw_fds_reserve(uint64_t count, const char *purpose, gw_error *err)
{
    struct rlimit limit;
    uint64_t needed = files_open() + count;
    if (getrlimit(RLIMIT_NOFILE, &limit) || needed <= limit.rlim_cur)
        return GW_OK;
    return gw_fail(err, GW_ERR_LIMIT,
                   "this process needs %" PRIu64 " open files for %s, and its limit is %" PRIu64
                   "; raise it with 'ulimit -n %" PRIu64 "'",
                   needed, purpose, (uint64_t)limit.rlim_cur, needed);
}
