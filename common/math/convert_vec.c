/* On x86-64 this file is compiled for AVX2, so it holds nothing that runs before the CPU is
 * checked. */
#include "common/math/convert_vec.h"

#if defined(__x86_64__)
#include "common/math/vec_avx2.h"
#elif defined(__aarch64__)
#include "common/math/vec_neon.h"
#else
#include "common/math/vec_scalar.h"
#endif

#include "common/math/vec_convert.h"

void gw_narrow_vec(gw_dtype dtype, const float *from, void *to, size_t count)
{
    vec_narrow(dtype, from, to, count);
}

void gw_widen_vec(gw_dtype dtype, const void *from, float *to, size_t count)
{
    vec_widen(dtype, from, to, count);
}
