/* For LD_PRELOAD. A process appends its allocations and its registrations to COUNT_CALLS_FILE. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

static atomic_ulong allocations, registrations;

#define COUNT(counter, type, name, parameters, arguments)                                          \
    type name parameters                                                                           \
    {                                                                                              \
        static type(*_Atomic real) parameters;                                                     \
        if (!real)                                                                                 \
            real = dlsym(RTLD_NEXT, #name);                                                        \
        counter++;                                                                                 \
        return real arguments;                                                                     \
    }

COUNT(allocations, void *, malloc, (size_t a), (a))
COUNT(allocations, void *, calloc, (size_t a, size_t b), (a, b))
COUNT(allocations, void *, realloc, (void *a, size_t b), (a, b))
COUNT(allocations, void *, aligned_alloc, (size_t a, size_t b), (a, b))
COUNT(allocations, int, posix_memalign, (void **a, size_t b, size_t c), (a, b, c))
COUNT(allocations, void *, mallocx, (size_t a, int b), (a, b))
COUNT(allocations, void *, mmap, (void *a, size_t b, int c, int d, int e, off_t f),
      (a, b, c, d, e, f))
COUNT(registrations, void *, ibv_reg_mr, (void *a, void *b, size_t c, int d), (a, b, c, d))
COUNT(registrations, void *, ibv_reg_mr_iova2, (void *a, void *b, size_t c, uint64_t d, unsigned e),
      (a, b, c, d, e))
COUNT(registrations, void *, ibv_reg_dmabuf_mr,
      (void *a, uint64_t b, size_t c, uint64_t d, int e, int f), (a, b, c, d, e, f))

__attribute__((destructor)) static void append_counts(void)
{
    const char *path = getenv("COUNT_CALLS_FILE");
    int fd = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0600) : -1;
    if (fd < 0)
        return;
    dprintf(fd, "%lu %lu\n", allocations + 0, registrations + 0);
    close(fd);
}
