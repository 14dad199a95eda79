/* The kernels in plain C, for any processor and for the ends of arrays. */
#include <math.h>
#include <stdbool.h>

#include "common/base/numbers.h"

#define INLINE static inline __attribute__((always_inline))

enum { LANES = 1, UNROLL = 1 };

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

#include "server/optim/body.h"

const gw_kernels gw_kernels_scalar = KERNELS("scalar");

void gw_pass_finish(const gw_sum *sum, const gw_pass *pass, const gw_factors *factors, size_t from)
{
    loops[pass->kind](sum, pass, factors, from);
}
