#include "common/os/pages.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *map(size_t bytes, size_t slack, int protection)
{
    char *mapped = mmap(NULL, bytes + slack, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    if (!slack)
        return mapped;
    size_t before = -(uintptr_t)mapped % GW_HUGE_PAGE;
    if (before)
        munmap(mapped, before);
    munmap(mapped + before + bytes, slack - before);
    return mapped + before;
}

void *gw_pages_map(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), slack = bytes >= GW_HUGE_PAGE ? GW_HUGE_PAGE : 0;
    if (bytes > SIZE_MAX / 2)
        return NULL;
    bytes = (bytes + page - 1) / page * page;
    void *pages = map(bytes, slack, PROT_READ | PROT_WRITE);
    if (pages && slack)
        madvise(pages, bytes, MADV_HUGEPAGE);
    return pages;
}

void *gw_pages_reserve(size_t bytes)
{
    return map(bytes, GW_HUGE_PAGE, PROT_NONE);
}

void gw_pages_unmap(void *pages, size_t bytes)
{
    if (pages)
        munmap(pages, bytes);
}

size_t gw_resident_bytes(void)
{
    char line[128];
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    const char *second = fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    fclose(file);
    return second ? strtoull(second, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE) : 0;
}
