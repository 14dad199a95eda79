/*
 * Conversion of arrays between fp32, fp16 and bf16, for the server's kernels and for convert.h.
 * Include it after the vec_*.h of an instruction set.
 */
#ifndef GW_COMMON_MATH_VEC_CONVERT_H
#define GW_COMMON_MATH_VEC_CONVERT_H

#include <math.h>

#include "common/math/finite.h"

INLINE vec_bits bits_of(vec x)
{
    vec_bits bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

#define TOP_BIT UINT32_C(0x80000000)

/* Sets the top bit of each lane that is a NaN or infinity once it is rounded to `dtype`. */
INLINE vec_bits exceeds(gw_dtype dtype, vec x)
{
    return (bits_of(x) & ~TOP_BIT) + (TOP_BIT - gw_overflow_bits(dtype));
}

/* Returns whether a finite number became infinite. */
INLINE bool vec_convert(gw_dtype from_type, const void *from, gw_dtype to_type, void *to,
                        size_t count)
{
    size_t at = 0;
    vec_bits seen = {0};
#pragma GCC unroll 2
    for (; at + LANES <= count; at += LANES) {
        vec x = vec_load(from_type, from, at);
        seen |= exceeds(to_type, x) & ~exceeds(GW_F32, x);
        vec_store(to_type, to, at, x);
    }
    bool overflowed = vec_any(seen & TOP_BIT);
    for (; at < count; at++) {
        float x = gw_element_get(from_type, from, at);
        gw_element_set(to_type, to, at, x);
        overflowed |= isfinite(x) && !isfinite(gw_element_get(to_type, to, at));
    }
    return overflowed;
}

static inline void vec_widen(gw_dtype dtype, const void *from, float *to, size_t count)
{
    if (dtype == GW_F32)
        vec_convert(GW_F32, from, GW_F32, to, count);
    else if (dtype == GW_F16)
        vec_convert(GW_F16, from, GW_F32, to, count);
    else
        vec_convert(GW_BF16, from, GW_F32, to, count);
}

/* Returns whether a finite number became infinite. A caller that ignores that does not pay for it.
 */
INLINE bool vec_narrow(gw_dtype dtype, const float *from, void *to, size_t count)
{
    if (dtype == GW_F32)
        return vec_convert(GW_F32, from, GW_F32, to, count);
    if (dtype == GW_F16)
        return vec_convert(GW_F32, from, GW_F16, to, count);
    return vec_convert(GW_F32, from, GW_BF16, to, count);
}

#endif
