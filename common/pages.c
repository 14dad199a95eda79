#include "common/pages.h"

#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

void *gw_pages_map(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), slack = bytes >= GW_HUGE_PAGE ? GW_HUGE_PAGE : 0;
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = (bytes + page - 1) / page * page;
    char *mapped =
        mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    if (!slack)
        return mapped;
    size_t before = -(uintptr_t)mapped % GW_HUGE_PAGE;
    if (before)
        munmap(mapped, before);
    munmap(mapped + before + bytes, slack - before);
    madvise(mapped + before, bytes, MADV_HUGEPAGE);
    return mapped + before;
}

void gw_pages_unmap(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, bytes);
}
