#include "common/math/finite.h"

#include <stdbool.h>

/*
 * A core fetches several runs of memory at once faster than one, so each stretch of the array is
 * read as RUNS runs side by side.
 */
enum { RUNS = 4, STRETCH_BYTES = 256 << 10 };

typedef uint32_t words __attribute__((vector_size(32), aligned(1), may_alias));

/* For each element in a word: adding `bias` to its magnitude sets its sign bit if it is too large.
 */
typedef struct bound {
    uint32_t signs, bias;
} bound;

static bound bound_of(gw_dtype dtype, gw_dtype as)
{
    if (dtype == GW_F32)
        return (bound){0x80000000, 0x80000000 - gw_overflow_bits(as)};
    return (bound){0x80008000, dtype == GW_F16 ? 0x04000400 : 0x00800080};
}

/*
 * Whether every element is within the bound, in RUNS runs of `run` bytes. `run` is a whole number
 * of vectors.
 */
static inline __attribute__((always_inline)) bool within(bound b, const char *data, size_t run)
{
    words seen = {0};
    uint32_t any = 0;
    for (size_t at = 0; at < run; at += sizeof seen)
        _Pragma("GCC unroll 4") for (size_t i = 0; i < RUNS; i++) seen |=
            (*(const words *)(data + i * run + at) & ~b.signs) + b.bias;
    for (size_t i = 0; i < sizeof seen / sizeof any; i++)
        any |= seen[i];
    return !(any & b.signs);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static bool within_avx2(bound b, const char *data, size_t run)
{
    return within(b, data, run);
}

#define WITHIN(...)                                                                                \
    (__builtin_cpu_supports("avx2") ? within_avx2(__VA_ARGS__) : within(__VA_ARGS__))
#else
#define WITHIN within
#endif

/* Vectors skip the stretches that are all finite. The rest is searched one element at a time. */
size_t gw_find_nonfinite(gw_dtype dtype, gw_dtype as, const void *data, size_t count)
{
    size_t width = gw_dtype_size(dtype), at = 0;
    for (bound b = bound_of(dtype, as);;) {
        size_t left = (count - at) * width, stretch = left < STRETCH_BYTES ? left : STRETCH_BYTES;
        size_t run = stretch / RUNS / sizeof(words) * sizeof(words);
        if (!run || !WITHIN(b, (const char *)data + at * width, run))
            break;
        at += RUNS * run / width;
    }
    while (at < count &&
           (gw_float_bits(gw_element_get(dtype, data, at)) & 0x7fffffff) < gw_overflow_bits(as))
        at++;
    return at;
}
