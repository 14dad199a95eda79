/* Finding numbers that are not finite, or that would not be in a narrower type. */
#ifndef GW_COMMON_MATH_FINITE_H
#define GW_COMMON_MATH_FINITE_H

#include "common/base/numbers.h"

/*
 * The bits of the least fp32 magnitude that rounds to infinity in `dtype`. Magnitudes are in the
 * order of their bits, and those of NaNs come last.
 */
static inline uint32_t gw_overflow_bits(gw_dtype dtype)
{
    return dtype == GW_F16 ? 0x477ff000 : dtype == GW_BF16 ? 0x7f7f8000 : 0x7f800000;
}

/*
 * The index of the first element that is a NaN or an infinity once it is rounded to `as`, or
 * `count`. `as` is `dtype` itself, unless that is fp32. It runs at the speed of memory.
 */
size_t gw_find_nonfinite(gw_dtype dtype, gw_dtype as, const void *data, size_t count);

#endif
