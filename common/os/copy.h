/* memcpy() with and without the CPU's cache. */
#ifndef GW_COMMON_OS_COPY_H
#define GW_COMMON_OS_COPY_H

#include <stddef.h>

typedef void gw_copy_fn(void *to, const void *from, size_t bytes);

gw_copy_fn gw_copy_cached;

/*
 * For a destination that is not read soon. A large copy uses streaming stores, which saves reading
 * the destination into the cache first.
 */
gw_copy_fn gw_copy_around_cache;

#endif
