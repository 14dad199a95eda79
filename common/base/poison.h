/*
 * Tells AddressSanitizer which pooled memory is free. It knows only malloc() and free(), so without
 * this a use of a recycled buffer would pass unseen. In other builds these calls do nothing.
 */
#ifndef GW_COMMON_BASE_POISON_H
#define GW_COMMON_BASE_POISON_H

#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__) /* GCC */
#define GW_POISONS 1
#elif defined(__has_feature) /* Clang */
#define GW_POISONS __has_feature(address_sanitizer)
#else
#define GW_POISONS 0
#endif

#if GW_POISONS
#include <sanitizer/asan_interface.h>
#define GW_POISON(data, bytes) ASAN_POISON_MEMORY_REGION(data, bytes)
/* Poison outlasts munmap(), so a pool must also do this before it gives its memory up. */
#define GW_UNPOISON(data, bytes) ASAN_UNPOISON_MEMORY_REGION(data, bytes)
#else
#define GW_POISON(data, bytes) (0 ? (void)(data), (void)(bytes) : (void)0)
#define GW_UNPOISON(data, bytes) GW_POISON(data, bytes)
#endif

#endif
