/* The operations of vec.h on a vector of one element, in plain C. */
#ifndef GW_COMMON_MATH_VEC_SCALAR_H
#define GW_COMMON_MATH_VEC_SCALAR_H

#include <math.h>
#include <stdbool.h>

#include "common/base/numbers.h"

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 1 };

typedef float vec;
typedef uint32_t vec_bits;

INLINE vec vec_sqrt(vec x)
{
    return sqrtf(x);
}

INLINE bool vec_any(vec_bits x)
{
    return x != 0;
}

INLINE vec vec_max(vec a, vec b)
{
    return a > b || isnan(a) ? a : b;
}

INLINE vec vec_canonical(vec x)
{
    return isnan(x) ? gw_bits_float(UINT32_MAX) : x;
}

INLINE vec vec_load(gw_dtype dtype, const void *array, size_t at)
{
    return gw_element_get(dtype, array, at);
}

INLINE void vec_store(gw_dtype dtype, void *array, size_t at, vec x)
{
    gw_element_set(dtype, array, at, x);
}

#endif
