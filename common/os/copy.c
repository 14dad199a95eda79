#include "common/os/copy.h"

#include <stdint.h>
#include <string.h>

void gw_copy_cached(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

#ifdef __SSE2__
#include <emmintrin.h>

enum { LINE = 64, LARGE = 64 << 10 };

void gw_copy_around_cache(void *to, const void *from, size_t bytes)
{
    char *out = to;
    const char *in = from;
    size_t at = bytes < LARGE ? bytes : -(uintptr_t)to % LINE;
    memcpy(out, in, at);
    for (; at + LINE <= bytes; at += LINE) {
        __m128i line[LINE / sizeof(__m128i)];
        memcpy(line, in + at, LINE);
        _Pragma("GCC unroll 4") for (size_t i = 0; i < LINE / sizeof *line; i++)
            _mm_stream_si128((__m128i *)(void *)(out + at) + i, line[i]);
    }
    memcpy(out + at, in + at, bytes - at);
    if (bytes >= LARGE)
        _mm_sfence(); /* or the store that completes the request could overtake them */
}
#else
void gw_copy_around_cache(void *to, const void *from, size_t bytes)
{
    memcpy(to, from, bytes);
}
#endif
