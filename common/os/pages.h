/* Memory straight from the kernel. */
#ifndef GW_COMMON_OS_PAGES_H
#define GW_COMMON_OS_PAGES_H

#include <stddef.h>

enum { GW_HUGE_PAGE = 2 << 20 };

/*
 * Maps zeroed memory, or returns NULL. From GW_HUGE_PAGE up, it is aligned to huge pages and made
 * of them if possible.
 */
void *gw_pages_map(size_t bytes);
/* Reserves address space with no memory behind it. `bytes` is a multiple of GW_HUGE_PAGE. */
void *gw_pages_reserve(size_t bytes);
void gw_pages_unmap(void *pages, size_t bytes);

/* The memory that this process has resident, or 0 if the kernel does not say. */
size_t gw_resident_bytes(void);

#endif
