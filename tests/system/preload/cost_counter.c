/*
 * Preloaded, this counts a process's heap allocations and memory registrations, and passes them on.
 * The counts are in the file costs-PID, in the current directory, as the struct below. A block that
 * an engine takes from its own arena is not from the heap.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static struct {
    _Atomic uint64_t registrations, allocations;
    _Atomic uint64_t in_engines; /* of the allocations */
} * counts;

__attribute__((constructor)) static void open_counts(void)
{
    char path[32];
    snprintf(path, sizeof path, "costs-%d", getpid());
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof *counts))
        abort();
    counts = mmap(NULL, sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
}

static void count_allocation(void)
{
    char thread[16] = "";
    if (!counts)
        return;
    prctl(PR_GET_NAME, thread);
    counts->allocations++;
    counts->in_engines += strncmp(thread, "gw-engine", 9) == 0;
}

static void count_registration(void)
{
    counts->registrations++;
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
#define COUNTED(kind, type, name, parameters, arguments)                                           \
    type name parameters;                                                                          \
    type name parameters                                                                           \
    {                                                                                              \
        static type(*_Atomic real) parameters;                                                     \
        if (!real)                                                                                 \
            real = (type(*) parameters)dlsym(RTLD_NEXT, #name);                                    \
        count_##kind();                                                                            \
        return real arguments;                                                                     \
    }

COUNTED(allocation, void *, malloc, (size_t bytes), (bytes))
COUNTED(allocation, void *, calloc, (size_t count, size_t bytes), (count, bytes))
COUNTED(allocation, void *, realloc, (void *old, size_t bytes), (old, bytes))
COUNTED(allocation, void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
COUNTED(allocation, int, posix_memalign, (void **out, size_t alignment, size_t bytes),
        (out, alignment, bytes))
COUNTED(registration, void *, ibv_reg_mr_iova2,
        (void *pd, void *base, size_t bytes, uint64_t iova, unsigned access),
        (pd, base, bytes, iova, access))
/* NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name) */
