/*
 * Vectors of LANES floats, as far as the compiler's vector extensions can express them. Each
 * vec_*.h sets LANES, includes this, and then defines the six operations that are only declared
 * here.
 */
#ifndef GW_COMMON_MATH_VEC_H
#define GW_COMMON_MATH_VEC_H

#include <stdbool.h>

#include "common/base/numbers.h"

#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef uint32_t vec_bits __attribute__((vector_size(4 * LANES)));

INLINE vec vec_sqrt(vec x);
INLINE bool vec_any(vec_bits x); /* is any bit set? */
INLINE vec vec_load_f16(const uint16_t *from);
INLINE void vec_store_f16(uint16_t *to, vec x);
INLINE vec_bits vec_load_u16(const uint16_t *from);
INLINE void vec_store_u16(uint16_t *to, vec_bits x); /* every lane is below 2^16 */

/* `mask` is the result of a comparison: all ones or all zeros in each lane. */
INLINE vec_bits vec_select(vec_bits mask, vec_bits yes, vec_bits no)
{
    return (mask & yes) | (~mask & no);
}

INLINE vec_bits vec_is_nan(vec x)
{
    return (vec_bits)(x != x); /* NOLINT(misc-redundant-expression) */
}

INLINE vec vec_max(vec a, vec b)
{
    return (vec)vec_select((vec_bits)(a > b) | vec_is_nan(a), (vec_bits)a, (vec_bits)b);
}

INLINE vec vec_canonical(vec x)
{
    return (vec)((vec_bits)x | vec_is_nan(x));
}

INLINE vec vec_load(gw_dtype dtype, const void *array, size_t at)
{
    if (dtype == GW_F16)
        return vec_load_f16((const uint16_t *)array + at);
    if (dtype == GW_BF16)
        return (vec)(vec_load_u16((const uint16_t *)array + at) << 16);
    vec x;
    memcpy(&x, (const float *)array + at, sizeof x);
    return x;
}

/* gw_float_to_bf16() in each lane. */
INLINE vec_bits vec_to_bf16(vec x)
{
    vec_bits bits = (vec_bits)x, nan = vec_is_nan(x);
    vec_bits half = 0x7fff + (bits >> 16 & 1);
    return ((bits | (nan & 0x00400000)) + (half & ~nan)) >> 16;
}

INLINE void vec_store(gw_dtype dtype, void *array, size_t at, vec x)
{
    if (dtype == GW_F16)
        vec_store_f16((uint16_t *)array + at, x);
    else if (dtype == GW_BF16)
        vec_store_u16((uint16_t *)array + at, vec_to_bf16(x));
    else
        memcpy((float *)array + at, &x, sizeof x);
}

#endif
