#include "common/os/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/os/fds.h"
#include "common/os/pages.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define FILE_BYTES (UINT64_C(1) << 44)

typedef struct extent {
    gw_link link;
    char *base;
    uint64_t offset, bytes;
} extent;

struct gw_shared {
    gw_link link;
    int fd;
    uint64_t size;
    bool detached;
    gw_link extents; /* by offset */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards every file */
static gw_link files = {&files, &files};

static uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

/* ---- Files ---- */

/* Making a file larger than RLIMIT_FSIZE would raise SIGXFSZ. */
static uint64_t largest_file(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) ? FILE_BYTES : GW_MIN(limit.rlim_cur, FILE_BYTES);
}

int gw_sealed_file(const char *name, uint64_t bytes)
{
    errno = EFBIG;
    if (bytes > largest_file())
        return -1;
    gw_fds_lock();
    int fd = gw_fds_unlock(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (fd >= 0 && !ftruncate(fd, (off_t)bytes) &&
        !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return fd;
    gw_fd_close(fd);
    return -1;
}

uint64_t gw_sealed_size(int fd)
{
    struct stat about;
    int seals = fcntl(fd, F_GET_SEALS);
    return seals > 0 && seals & F_SEAL_SHRINK && !fstat(fd, &about) ? (uint64_t)about.st_size : 0;
}

static void detach(gw_shared *shared)
{
    if (shared->detached)
        return;
    shared->detached = true;
    GW_LIST_EACH (e, &shared->extents, extent, link)
        (void)!mmap(e->base, e->bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, shared->fd, (off_t)e->offset);
}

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
    for (gw_link *link; (link = gw_list_pop(&files));) {
        gw_shared *shared = GW_OWNER(link, gw_shared, link);
        detach(shared);
        close(shared->fd);
    }
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

gw_shared *gw_shared_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint64_t size = largest_file() / GW_HUGE_PAGE * GW_HUGE_PAGE;
    int fd = size ? gw_sealed_file("gradwire", size) : -1;
    gw_shared *shared = fd < 0 ? NULL : malloc(sizeof *shared);
    if (!shared) {
        gw_fd_close(fd);
        return NULL;
    }
    *shared = (gw_shared){.fd = fd, .size = size};
    gw_list_init(&shared->extents);
    pthread_once(&once, watch_forks);
    gw_fd_forget(fd); /* in_child() needs it to detach, and closes it itself */
    pthread_mutex_lock(&lock);
    gw_list_add(&files, &shared->link);
    pthread_mutex_unlock(&lock);
    return shared;
}

void gw_shared_close(gw_shared *shared)
{
    if (!shared)
        return;
    pthread_mutex_lock(&lock);
    gw_list_remove(&shared->link);
    close(shared->fd);
    pthread_mutex_unlock(&lock);
    free(shared);
}

void gw_shared_detach(gw_shared *shared)
{
    if (!shared)
        return;
    pthread_mutex_lock(&lock);
    detach(shared);
    pthread_mutex_unlock(&lock);
}

int gw_shared_export(const gw_shared *shared)
{
    char path[32];
    if (!shared)
        return -1;
    snprintf(path, sizeof path, "/proc/self/fd/%d", shared->fd);
    gw_fds_lock();
    return gw_fds_unlock(open(path, O_RDONLY | O_CLOEXEC));
}

/* ---- Regions ---- */

/* Finds the first gap in the file that fits the extent, and maps it over the pages at e->base. */
static bool place(gw_shared *shared, extent *e)
{
    uint64_t unit = e->bytes >= GW_HUGE_PAGE ? GW_HUGE_PAGE : 1;
    gw_link *next = shared->extents.next;
    for (; next != &shared->extents; next = next->next) {
        const extent *after = GW_OWNER(next, const extent, link);
        if (e->offset + e->bytes <= after->offset)
            break;
        e->offset = round_up(after->offset + after->bytes, unit);
    }
    if (shared->detached || e->offset + e->bytes > shared->size ||
        mmap(e->base, e->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, shared->fd,
             (off_t)e->offset) == MAP_FAILED)
        return false;
    gw_list_add(next, &e->link);
    return true;
}

/* Most systems give a memory file huge pages only on this request, and only where it has a page. */
static void make_huge(const extent *e)
{
    for (char *at = e->base; at + GW_HUGE_PAGE <= e->base + e->bytes; at += GW_HUGE_PAGE) {
        *(volatile char *)at = 0;
        if (madvise(at, GW_HUGE_PAGE, MADV_COLLAPSE) && errno != EAGAIN)
            break;
    }
}

/*
 * A private mapping comes first. It finds an aligned address, lets the kernel refuse an absurd
 * size, and stays if the file has no room.
 */
bool gw_shared_map(gw_shared *shared, gw_region *region)
{
    region->base = gw_pages_map(region->bytes);
    extent *e = region->base && shared ? malloc(sizeof *e) : NULL;
    if (!e)
        return region->base;
    *e = (extent){.base = region->base,
                  .bytes = round_up(region->bytes, (uint64_t)sysconf(_SC_PAGESIZE))};
    pthread_mutex_lock(&lock);
    bool placed = place(shared, e);
    pthread_mutex_unlock(&lock);
    if (!placed) {
        free(e);
        return true;
    }
    make_huge(e);
    region->shared = e;
    region->offset = e->offset;
    return true;
}

/*
 * After a detach a reader may still use the file's pages, so they are left until the file closes.
 */
void gw_shared_forget(gw_shared *shared, gw_region *region)
{
    extent *e = region->shared;
    if (e) {
        pthread_mutex_lock(&lock);
        gw_list_remove(&e->link);
        if (!shared->detached)
            fallocate(shared->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)e->offset,
                      (off_t)e->bytes);
        pthread_mutex_unlock(&lock);
        free(e);
    }
}

void gw_shared_unmap(gw_shared *shared, gw_region *region)
{
    gw_shared_forget(shared, region);
    gw_pages_unmap(region->base, region->bytes);
}

/* ---- Windows ---- */

bool gw_window_open(gw_window *window, int fd)
{
    uint64_t size = gw_sealed_size(fd) / GW_HUGE_PAGE * GW_HUGE_PAGE;
    errno = EINVAL;
    char *base = size ? gw_pages_reserve(GW_HUGE_PAGE) : NULL;
    if (!base)
        return false;
    *window = (gw_window){base, GW_HUGE_PAGE, size};
    if (mmap(base, GW_HUGE_PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        gw_window_close(window);
        return false;
    }
    madvise(base, GW_HUGE_PAGE, MADV_DONTFORK);
    madvise(base, GW_HUGE_PAGE, MADV_DONTDUMP); /* a core file would fill in every hole */
    return true;
}

void gw_window_close(gw_window *window)
{
    gw_pages_unmap((void *)window->base, window->mapped);
    *window = (gw_window){0};
}

const void *gw_window_at(gw_window *window, uint64_t offset, uint64_t bytes)
{
    if (!window->base || offset > window->size || bytes > window->size - offset) {
        errno = ERANGE;
        return NULL;
    }
    if (offset + bytes > window->mapped) {
        uint64_t wanted =
            GW_MIN(round_up((offset + bytes) / 4 * 5 + 4, GW_HUGE_PAGE), window->size);
        char *base = gw_pages_reserve(wanted);
        if (!base || mremap((void *)window->base, window->mapped, wanted,
                            MREMAP_MAYMOVE | MREMAP_FIXED, base) == MAP_FAILED) {
            gw_pages_unmap(base, wanted);
            return NULL;
        }
        window->base = base;
        window->mapped = wanted;
    }
    return window->base + offset;
}
