/* Memory straight from the kernel. */
#ifndef GW_COMMON_OS_PAGES_H
#define GW_COMMON_OS_PAGES_H

#include <stddef.h>

enum { GW_HUGE_PAGE = 2 << 20 };

/* Zeroed, or NULL. From GW_HUGE_PAGE up, aligned to huge pages and made of them if possible. */
void *gw_pages_map(size_t bytes);
/* Addresses for this many bytes of whole huge pages, with nothing behind them. */
void *gw_pages_reserve(size_t bytes);
void gw_pages_unmap(void *pages, size_t bytes);

/* The memory that this process has resident, or 0 if the kernel does not say. */
size_t gw_resident_bytes(void);

#endif
