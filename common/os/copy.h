/* Two ways to copy memory. */
#ifndef GW_COMMON_OS_COPY_H
#define GW_COMMON_OS_COPY_H

#include <stddef.h>

typedef void gw_copy_fn(void *to, const void *from, size_t bytes);

gw_copy_fn gw_copy_cached;

/* For a destination that is not read soon: a large copy then spares the reads that fill a cache. */
gw_copy_fn gw_copy_around_cache;

#endif
